package versions

import (
	"context"
	"fmt"

	"holdfast/internal/base/proc"
)

// A host that cannot reach its feed after a release's reboot must roll back, though
// it cannot tell a bad firewall from an outage of the feed. It can tell afterwards:
// if the known-good version cannot reach the feed either, the release was not at
// fault. The release is then tried again, but only once, so that a network which is
// slow to come up after each boot cannot cause a reboot loop.

// Outage is how far the host has come in finding out why a version lost the feed.
type Outage string

const (
	// Suspected waits to see whether the known-good version reaches the feed.
	Suspected Outage = "suspected"
	// Excused means that it did not, so the version is tried again once the feed answers.
	Excused Outage = "excused"
	// Retried means that the version has been given that second try.
	Retried Outage = "retried"
)

// suspectOutage notes that name is being rolled back for this cause, unless this was its second try.
func (s Store) suspectOutage(name string, cause Cause) {
	noted, stage, _ := s.readOutage()
	secondTry := noted == name && stage == Retried
	// Without the marker, the failure is final until holdfast retry.
	if cause == CutOff && !secondTry {
		_ = s.SetOutage(name, Suspected)
	} else if noted == name {
		_ = s.SetOutage(name, "")
	}
}

// Outage returns the version that may have failed only by an outage of the feed, or "". In the
// boot of the rollback there is none, since what the release set up at boot is still in force.
func (s Store) Outage(st State) (string, Outage) {
	name, stage, boot := s.readOutage()
	if !st.isNewest(name) || st.Cause(name) != CutOff {
		return "", ""
	}
	if stage == Excused || (stage == Suspected && boot != proc.BootID()) {
		return name, stage
	}
	return "", ""
}

// SetOutage records what is now known of name. With no stage, its failure stands.
func (s Store) SetOutage(name string, stage Outage) error {
	if stage == "" {
		return s.remove(outageFile)
	}
	return s.write(outageFile, fmt.Sprint(name, " ", stage, " ", proc.BootID()))
}

// RetryExcused gives an excused version its second try, and returns its name. It
// does nothing during a pause or a hold, or once a later version has arrived.
func (s Store) RetryExcused(ctx context.Context) (name string, err error) {
	err = s.locked(ctx, func(st State) error {
		excused, stage := s.Outage(st)
		if stage != Excused || st.Paused() || st.Held() {
			return nil
		}
		// The try is used up first, so that no kill can grant a third.
		if err := s.SetOutage(excused, Retried); err != nil {
			return err
		}
		name = excused
		return s.forget(st, name)
	})
	return name, err
}

func (s Store) readOutage() (name string, stage Outage, boot string) {
	_, _ = fmt.Sscan(readLine(s.host.State(outageFile)), &name, &stage, &boot) // a garbled marker names no version
	return name, stage, boot
}
