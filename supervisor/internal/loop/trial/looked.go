package trial

import (
	"cmp"
	"fmt"
	"time"

	"holdfast/internal/base/report"
)

// Looked is what the markers say.
type Looked struct {
	// Outcome is Good or Unproven, or empty while the version is on trial.
	Outcome              State
	Paused, ProgramFirst bool
	// Reboots is how many the trial has been through.
	Reboots int
}

func (e Looked) apply(t *Trial, now time.Time, r Rules) Effect {
	if t.ProgramFirst && !e.ProgramFirst {
		// The release's own trial begins.
		repeated := t.repeated
		*t = New()
		t.repeated = repeated
		e.Reboots = 0
	}
	t.outcome = e.Outcome
	t.ProgramFirst = e.ProgramFirst
	rebootLoop := e.Outcome == "" && e.Reboots >= rebootLimit
	switch {
	case e.Paused:
		t.State = Paused
	case t.State == Paused:
		t.restart()
	case t.State == Starting && rebootLoop && r.WayBack:
		err := fmt.Errorf("the host rebooted %d times, each time before the trial could end", e.Reboots)
		return t.fail(report.BlameRelease(err))
	case t.State == Starting, t.State == Rebooting:
		// Only a converge leads on from these.
	case e.Outcome != "":
		t.State = e.Outcome
	case t.State == Good || t.State == Unproven:
		t.restart() // the marker is gone, so the trial begins again
	}
	return t.housekeeping(now, r)
}

func (t *Trial) restart() {
	t.State = Starting
	t.Health.forgetFailures()
}

// housekeeping says whether the start counter can be reset, and old versions deleted.
func (t *Trial) housekeeping(now time.Time, r Rules) Effect {
	awaitsOperator := t.State == Rebooting && t.Reason != nil
	if t.State == Paused || t.State == Blocked || awaitsOperator {
		t.stuck = cmp.Or(t.stuck, now)
	} else {
		t.stuck = time.Time{}
	}
	if t.State == t.outcome && t.fault == nil {
		return Tidy
	}
	over := t.State != Starting && t.outcome != ""
	// A program that has stayed up this long starts well, whatever holds it back.
	stayedUp := !t.stuck.IsZero() && now.Sub(t.stuck) >= r.Settle
	if over || stayedUp {
		return ClearCount
	}
	return None
}

// Obstructed says that an effect could not be carried out.
type Obstructed struct{ Err error }

func (e Obstructed) apply(t *Trial, _ time.Time, _ Rules) Effect {
	switch t.State {
	case Settling:
		t.block(e.Err)
	case Rebooting:
		t.Reason = e.Err
	}
	return None
}
