// Package trial decides what becomes of the running version: whether it passes,
// stays unproven or is rolled back, and when its health checks run.
//
// It does no I/O and reads no clock. The loop tells it what has happened, and
// carries out the effect that it returns. ARCHITECTURE.md has the table of moves.
package trial

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/report"
)

const (
	// rebootLimit is how many reboots end a trial that none of them has let finish.
	rebootLimit = 5
	// FeedWait is the least time that the network gets, after a boot, to reach the feed again.
	FeedWait = 30 * time.Second
)

// State is where the running version stands.
type State string

// The states.
const (
	// Starting lasts until a converge ends, after a start or a pause.
	Starting State = "starting"
	// Rebooting has converged, and the change takes effect only with a reboot.
	Rebooting State = "rebooting"
	// Waiting has converged, and its health checks have yet to pass.
	Waiting State = "waiting"
	// Settling has passing health checks, which must hold for the settle time.
	Settling State = "settling"
	// Blocked cannot go on, and a rollback is impossible or would not help.
	Blocked State = "blocked"
	// Paused changes nothing and judges nothing.
	Paused State = "paused"
	// Failed must be rolled back. The supervisor exits.
	Failed State = "failed"
	// Unproven finished its trial while excused health checks still failed.
	Unproven State = "unproven"
	// Good is known-good.
	Good State = "good"
)

// Effect is what the loop must do after an event.
type Effect string

// The effects.
const (
	None Effect = ""
	// ClearCount resets the launcher's start counter.
	ClearCount Effect = "clear the count"
	// Tidy resets the start counter and deletes old versions.
	Tidy Effect = "tidy"
	// Pass records the version as known-good.
	Pass Effect = "pass"
	// PassProgram records the version's bridge as known-good.
	PassProgram Effect = "pass the program"
	// MarkUnproven records the version as unproven.
	MarkUnproven Effect = "mark unproven"
	// Reboot reboots the host.
	Reboot Effect = "reboot"
	// RollBack records the failure, so that the launcher rolls back.
	RollBack Effect = "roll back"
)

// Rules are the settings and facts that an event is judged by.
type Rules struct {
	// Settle is how long the health checks must hold, Timeout how long they may
	// take to begin passing, and Interval the time between rounds after the trial.
	Settle, Timeout, Interval time.Duration
	// WayBack is set if a rollback would bring back an earlier release.
	WayBack bool
	// WentBack is set if a rollback has led to this version. What fails is then only reported.
	WentBack bool
	// MayReboot is set unless only the operator may reboot the host.
	MayReboot bool
	// Polled is set once this program has polled the feed, if there is one.
	Polled bool
}

// Trial is the whole state. Begin with New.
type Trial struct {
	State State
	// Reason says why the version is Blocked or has Failed, or why it stays Rebooting.
	Reason error
	// Worked is set once a converge has. A later converge that fails was caused
	// by a change on the host, and not by the release.
	Worked bool
	// ProgramFirst is set while the new program is tried with the known-good release.
	ProgramFirst bool
	// Health is what the health checks have shown.
	Health Health

	// outcome is Good or Unproven if the markers say so, and otherwise empty.
	outcome State
	// fault is the last converge's error, and heldBack says that it is not tried again.
	fault    error
	heldBack bool
	// rebootDue is set while the version waits for a reboot, even if it is Blocked meanwhile.
	rebootDue bool
	// stuck is when the version last became unable to go on.
	stuck time.Time
}

// New returns the state of a supervisor that has just started.
func New() Trial { return Trial{State: Starting, Health: Health{lenient: true}} }

// Event is something that has happened: Looked, Converged, Checked or Obstructed.
type Event interface {
	apply(t *Trial, now time.Time, r Rules) Effect
}

// Next returns the state after an event, and what must be done about it.
func (t Trial) Next(now time.Time, r Rules, e Event) (Trial, Effect) {
	if t.State == Failed {
		return t, None
	}
	r.WayBack = r.WayBack && !r.WentBack
	effect := e.apply(&t, now, r)
	// A fault of the host that blocks the known-good release must not keep out the new release, which may be the fix.
	byHost := effect == ClearCount && t.State == Blocked && !report.ReleaseAtFault(t.Reason)
	if t.ProgramFirst && (effect == Pass || effect == MarkUnproven || byHost) {
		effect = PassProgram
	}
	if t.State != Settling {
		t.Health.holding = time.Time{}
	}
	if t.State != Blocked && t.State != Failed && t.State != Rebooting {
		t.Reason = nil
	}
	return t, effect
}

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
		*t, e.Reboots = New(), 0 // the release's own trial begins
	}
	switch t.outcome, t.ProgramFirst = e.Outcome, e.ProgramFirst; {
	case e.Paused:
		t.State = Paused
	case t.State == Paused:
		t.State, t.Health = Starting, t.Health.afresh()
	case t.State == Starting && e.Outcome == "" && e.Reboots >= rebootLimit && r.WayBack:
		t.State, t.Reason = Failed, report.BlameRelease(fmt.Errorf("the host rebooted %d times, each time before the trial could end", e.Reboots))
		return RollBack
	case t.State == Starting, t.State == Rebooting:
	case e.Outcome != "":
		t.State = e.Outcome
	case t.State == Good || t.State == Unproven:
		t.State, t.Health = Starting, t.Health.afresh() // the marker is gone, so the trial begins again
	}
	if t.State == Paused || t.State == Blocked || t.State == Rebooting && t.Reason != nil {
		t.stuck = cmp.Or(t.stuck, now)
	} else {
		t.stuck = time.Time{}
	}
	switch {
	case t.State == t.outcome && t.fault == nil:
		return Tidy
	case t.State != Starting && t.outcome != "", !t.stuck.IsZero() && now.Sub(t.stuck) >= r.Settle:
		// A program that has stayed up this long starts well, whatever holds it back.
		return ClearCount
	}
	return None
}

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
	mended := t.fault != nil && e.Err == nil
	t.fault, t.heldBack, t.Worked = e.Err, e.HeldBack, t.Worked || e.Err == nil
	t.Health.converged(now, e.Changed || mended)
	switch t.rebootDue = e.RebootDue; {
	case e.RebootDue && e.Err == nil && r.MayReboot:
		t.State, t.Reason = Rebooting, nil
		return Reboot
	case t.outcome != "":
		t.State = t.outcome
	case report.ReleaseAtFault(e.Err) && r.WayBack && !t.Worked && !e.HeldBack:
		t.State, t.Reason = Failed, e.Err
		return RollBack
	case e.Err != nil:
		t.State, t.Reason = Blocked, e.Err
	case e.RebootDue:
		t.State, t.Reason = Rebooting, report.Hint(errors.New("the trial waits for a reboot, since config.yaml has reboot: false"), "reboot the host when it suits you")
	case t.State == Starting || t.State == Rebooting || mended:
		t.State = Waiting
	}
	if !t.Judged() {
		t.Health = t.Health.afresh()
	}
	return None
}

// Judged reports whether failing health checks now count against the version.
// They still do when a repair had to be undone, or a service that dies and
// rewrites its file could keep its trial going for ever.
func (t Trial) Judged() bool {
	serving := t.fault == nil || (t.Worked || t.heldBack) && report.ReleaseAtFault(t.fault)
	return t.State == Waiting || t.State == Settling || t.State == Blocked && serving && !t.rebootDue
}

// Obstructed says that an effect could not be carried out.
type Obstructed struct{ Err error }

func (e Obstructed) apply(t *Trial, _ time.Time, _ Rules) Effect {
	switch t.State {
	case Settling:
		t.State, t.Reason = Blocked, e.Err
	case Rebooting:
		t.Reason = e.Err
	}
	return None
}

// Checked is one round of health checks. Its errors are those of reconcile.Checkup.
type Checked struct {
	Began                       time.Time
	Failing, Excused, Restarted error
	// CutOff says that the feed, which answered before the release's reboot, no longer does.
	CutOff error
	// Unsettled is set if the failures say nothing about the release.
	Unsettled bool
	// Starting is set while a container's own health check has no verdict yet, or the boot that the release asked for is under way.
	Starting bool
	// Disturbed is set if someone has changed an input or a managed file since the last converge.
	Disturbed bool
	// Handled is when someone last stopped, restarted or reloaded a service, if that was
	// after Health.Undisturbed. Stopped names the services that they have left stopped.
	Handled time.Time
	Stopped error
}

func (e Checked) apply(t *Trial, now time.Time, r Rules) Effect {
	h, judged := &t.Health, t.Judged()
	failure := h.observe(now, e.Failing, e.Excused, e.Restarted, judged && !r.WentBack)
	if r.WentBack {
		failure = nil
	}
	if failure != nil && e.Stopped != nil {
		failure = report.BlameHost(fmt.Errorf("%w, and %w", failure, e.Stopped))
	}
	if judged && !e.Unsettled {
		h.excuse(failure, e.Began, e.Handled)
	}
	switch {
	case e.Unsettled:
		h.holding = time.Time{}
	case !judged:
		h.monitor(now, r.Timeout, r.Interval, t.State == Unproven)
		if t.State == Unproven && t.fault == nil && !e.Starting && held(h.clean, e.Began, r.Settle) {
			return Pass
		}
	case failure == nil && t.fault != nil:
		h.recovered()
		t.Reason = t.fault
	case failure == nil:
		return t.settle(now, r, e)
	case h.tolerates(now, e.Began, r.Timeout, e.Disturbed):
		if t.State == Settling {
			t.State = Waiting
		}
	case report.ReleaseAtFault(failure) && r.WayBack:
		t.State, t.Reason = Failed, failure
		return RollBack
	default:
		t.State, t.Reason = Blocked, cmp.Or(t.fault, failure)
		h.Confirmed, h.Due = true, now.Add(blockedEvery)
	}
	return None
}

// settle follows a round in which every check that judges the release has passed.
func (t *Trial) settle(now time.Time, r Rules, e Checked) Effect {
	h := &t.Health
	h.recovered()
	t.State, h.holding = Settling, cmp.Or(h.holding, now)
	switch {
	case !r.Polled || e.Starting:
	case e.CutOff != nil && r.WayBack:
		if held(h.holding, e.Began, r.Settle+max(r.Timeout, FeedWait)) {
			t.State, t.Reason = Failed, report.BlameRelease(e.CutOff)
			return RollBack
		}
		return None
	case held(h.clean, e.Began, r.Settle):
		return Pass
	case h.Err != nil && held(h.holding, e.Began, max(r.Settle, r.Timeout)):
		// The release may have been the fix, so the excused checks got their time to pass.
		return MarkUnproven
	}
	if !e.Starting {
		h.Due = now.Add(min(roundEvery, max(t.Ends(r).Sub(now), roundGap)))
	}
	return None
}

// Ends returns when the trial ends if the health checks go on as they are, or the zero time.
func (t Trial) Ends(r Rules) time.Time {
	switch h := t.Health; {
	case h.holding.IsZero():
		return time.Time{}
	case h.clean.IsZero():
		return h.holding.Add(max(r.Settle, r.Timeout))
	default:
		return h.clean.Add(r.Settle)
	}
}

// Wake returns when the loop must next look at the markers or run the checks.
func (t Trial) Wake(now time.Time, r Rules) time.Time {
	if clears := t.stuck.Add(r.Settle); clears.After(now) && clears.Before(t.Health.Due) {
		return clears
	}
	return t.Health.Due
}
