package versions

import (
	"context"
	"fmt"
	"strings"

	"holdfast/internal/proc"
)

// A host that cannot reach its feed after a release's reboot must roll back, though
// it cannot tell a bad firewall from an outage of the feed. It can tell afterwards:
// if the known-good version cannot reach the feed either, the release was not at
// fault. The release is then tried again, but only once, so that a network which is
// slow to come up after each boot cannot cause a reboot loop.

// CutOffReason begins what failed/V says of a version that lost the feed at its reboot.
const CutOffReason = "the release cut this host off after its reboot"

// Doubt is how far the host has come in finding out why a version lost the feed.
type Doubt string

const (
	// Suspected waits to see whether the known-good version reaches the feed.
	Suspected Doubt = "suspected"
	// Excused means that it did not, so the version is tried again once the feed answers.
	Excused Doubt = "excused"
	// Retried means that the version has been given that second try.
	Retried Doubt = "retried"
)

// suspect notes that name is being rolled back for this reason, unless this was its second try.
func (s Store) suspect(name, reason string) {
	// Without the marker, the failure is final until holdfast retry.
	if noted, doubt, _ := s.readDoubt(); strings.HasPrefix(reason, CutOffReason) && (noted != name || doubt != Retried) {
		_ = s.SetDoubt(name, Suspected)
	} else if noted == name {
		_ = s.SetDoubt(name, "")
	}
}

// Doubted returns the version whose failure is still in doubt, or "". In the boot of
// the rollback there is none, since what the release set up at boot is still in force.
func (s Store) Doubted(st State) (string, Doubt) {
	name, doubt, boot := s.readDoubt()
	newest := len(st.Versions) > 0 && st.Versions[0].Name == name
	if newest && strings.HasPrefix(st.Failed[name], CutOffReason) && (doubt == Excused || doubt == Suspected && boot != proc.BootID()) {
		return name, doubt
	}
	return "", ""
}

// SetDoubt records what is now known of name. With no doubt, its failure stands.
func (s Store) SetDoubt(name string, doubt Doubt) error {
	if doubt == "" {
		return s.remove(doubtFile)
	}
	return s.write(doubtFile, fmt.Sprint(name, " ", doubt, " ", proc.BootID()))
}

// RetryExcused gives an excused version its second try, and returns its name. It
// does nothing during a pause or a hold, or once a later version has arrived.
func (s Store) RetryExcused(ctx context.Context) (name string, err error) {
	err = s.locked(ctx, func(st State) error {
		doubted, doubt := s.Doubted(st)
		if doubt != Excused || st.Paused() || st.Held() {
			return nil
		}
		// The try is used up first, so that no kill can grant a third.
		if err := s.SetDoubt(doubted, Retried); err != nil {
			return err
		}
		name = doubted
		return s.forget(st, name)
	})
	return name, err
}

func (s Store) readDoubt() (name string, doubt Doubt, boot string) {
	_, _ = fmt.Sscan(readLine(s.host.State(doubtFile)), &name, &doubt, &boot) // a garbled marker names no version
	return name, doubt, boot
}
