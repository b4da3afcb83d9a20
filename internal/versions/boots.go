package versions

import (
	"context"
	"fmt"

	"holdfast/internal/proc"
)

// CountBoot notes that the trial of name runs in this boot, and returns how many
// reboots it has been through. The start counter cannot show a reboot loop, since
// an orderly stop clears it.
func (s Store) CountBoot(ctx context.Context, name string) (reboots int, err error) {
	err = s.locked(ctx, func(st State) error {
		v, _ := st.Find(name)
		trial, boot := fmt.Sprint(name, "/", v.Arrival), proc.BootID()
		var notedTrial, notedBoot string
		if _, err := fmt.Sscan(readLine(s.host.State(bootsFile)), &notedTrial, &notedBoot, &reboots); err != nil || notedTrial != trial {
			reboots = 0
		} else if notedBoot == boot {
			return nil
		} else {
			reboots++
		}
		return s.write(bootsFile, fmt.Sprint(trial, " ", boot, " ", reboots))
	})
	return reboots, err
}

// ForgetBoots lets the count of reboots begin again.
func (s Store) ForgetBoots() error { return s.remove(bootsFile) }
