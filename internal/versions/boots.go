package versions

import (
	"context"
	"fmt"

	"holdfast/internal/base/proc"
)

// CountBoot notes that the trial of name runs in this boot, and returns how many
// reboots it has been through. The start counter cannot show a reboot loop, since
// an orderly stop clears it.
func (s Store) CountBoot(ctx context.Context, name string) (reboots int, err error) {
	err = s.locked(ctx, func(st State) error {
		v, _ := st.Find(name)
		trial := fmt.Sprint(name, "/", v.Arrival)
		boot := proc.BootID()
		var notedTrial, notedBoot string
		_, err := fmt.Sscan(readLine(s.host.State(bootsFile)), &notedTrial, &notedBoot, &reboots)
		switch {
		case err != nil || notedTrial != trial:
			reboots = 0
		case notedBoot == boot:
			return nil
		default:
			reboots++
		}
		return s.write(bootsFile, fmt.Sprint(trial, " ", boot, " ", reboots))
	})
	return reboots, err
}

// ForgetBoots lets the count of reboots begin again.
func (s Store) ForgetBoots() error { return s.remove(bootsFile) }
