package trial

import (
	"errors"
	"time"

	"holdfast/internal/base/report"
)

var errAwaitsReboot = report.Hint(
	errors.New("the trial waits for a reboot, since config.yaml has reboot: false"),
	"reboot the host when it suits you")

// Converged is the end of a converge.
type Converged struct {
	Err error
	// HeldBack is set if Err is from an earlier try, and the change was not tried again.
	HeldBack bool
	// Changed is set if something changed, so that a service may need time to start.
	Changed bool
	// RebootDue is set if the change of version needs a reboot, which has yet to come.
	RebootDue bool
}

func (e Converged) apply(t *Trial, now time.Time, r Rules) Effect {
	if t.State == Paused {
		return None
	}
	// Only a first try at the release can fail the trial.
	firstTry := t.outcome == "" && !t.Worked && !e.HeldBack
	if firstTry && report.ReleaseAtFault(e.Err) && r.WayBack {
		t.question = question{asked: Diagnose, converge: e}
		return Diagnose
	}
	return t.converged(now, r, e)
}

// converged takes in a converge that causes no rollback.
func (t *Trial) converged(now time.Time, r Rules, e Converged) Effect {
	mended := t.fault != nil && e.Err == nil
	t.fault = e.Err
	t.heldBack = e.HeldBack
	t.Worked = t.Worked || e.Err == nil
	t.rebootDue = e.RebootDue
	t.Health.converged(now, e.Changed || mended)
	switch {
	case e.RebootDue && e.Err == nil && r.MayReboot:
		t.State = Rebooting
		t.Reason = nil
		return Reboot
	case t.outcome != "":
		t.State = t.outcome
	case e.Err != nil:
		t.block(e.Err)
	case e.RebootDue:
		t.State = Rebooting
		t.Reason = errAwaitsReboot
	case t.State == Starting || t.State == Rebooting || mended:
		t.State = Waiting
	}
	if !t.Judged() {
		t.Health.forgetFailures()
	}
	return None
}

// Diagnosed is the answer to Diagnose.
type Diagnosed struct {
	// Err is the converge's error. It blames the host if the version to roll back to fails here too.
	Err error
	// InputsChanged is set if someone has changed an input since the converge began.
	InputsChanged bool
}

func (e Diagnosed) apply(t *Trial, now time.Time, r Rules) Effect {
	if t.question.asked != Diagnose {
		return None
	}
	if !report.ReleaseAtFault(e.Err) || !r.WayBack {
		converge := t.question.converge
		converge.Err = e.Err
		return t.converged(now, r, converge)
	}
	if e.InputsChanged && !t.repeated {
		// The fault may have been in a value that the operator has mended since.
		t.repeated = true
		return ConvergeAgain
	}
	return t.fail(e.Err)
}
