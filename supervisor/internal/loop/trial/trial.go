// Package trial decides what becomes of the running version: whether it passes,
// stays unproven or is rolled back, and when its health checks run.
//
// It does no I/O and reads no clock. The loop tells it what has happened, and
// carries out the effect that it returns. What is costly to find out, the trial
// asks for with an effect, and the loop's next event is the answer.
// README.md has the table of moves.
package trial

import (
	"time"

	"holdfast/internal/base/report"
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
	// ConvergeAgain repeats a converge that failed, as if it had not happened.
	ConvergeAgain Effect = "converge again"

	// Diagnose asks whether a failed converge is really the release's fault. The answer is Diagnosed.
	Diagnose Effect = "diagnose"
	// ProbeFeed asks whether the feed still answers. The answer is Probed.
	ProbeFeed Effect = "probe the feed"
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
	// HadFeed is set if the feed answered before the release's reboot, and so must answer after it.
	HadFeed bool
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
	// repeated is set once a converge that would have failed the trial has been given a second try.
	repeated bool
	// cutOff is set if the version has Failed because it lost the feed.
	cutOff bool
	// question is the effect that waits for its answer, if one does.
	question question
}

// question is an effect that asks something, with what the trial needs when the answer comes.
type question struct {
	asked Effect
	// converge is the one to diagnose.
	converge Converged
	// ending is what follows if the feed answers, and began is when the round that earned it began.
	ending Effect
	began  time.Time
}

// New returns the state of a supervisor that has just started.
func New() Trial { return Trial{State: Starting, Health: Health{lenient: true}} }

// Event is something that has happened: Looked, Converged, Diagnosed, Checked, Probed or Obstructed.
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
	if effect != t.question.asked {
		t.question = question{} // it is answered, or overtaken
	}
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

// Judged reports whether failing health checks now count against the version.
// They still do when a repair had to be undone, or a service that dies and
// rewrites its file could keep its trial going for ever.
func (t Trial) Judged() bool {
	if t.State != Blocked {
		return t.State == Waiting || t.State == Settling
	}
	repairUndone := (t.Worked || t.heldBack) && report.ReleaseAtFault(t.fault)
	serving := t.fault == nil || repairUndone
	return serving && !t.rebootDue
}

// CutOff reports whether the version has Failed because it lost the feed at its reboot.
func (t Trial) CutOff() bool { return t.cutOff }

// Overrule fails a trial that was about to pass. Only a rehearsal does that.
func (t Trial) Overrule(reason error) (Trial, Effect) {
	effect := t.fail(reason)
	return t, effect
}

func (t *Trial) block(reason error) {
	t.State = Blocked
	t.Reason = reason
}

func (t *Trial) fail(reason error) Effect {
	t.State = Failed
	t.Reason = reason
	return RollBack
}

// Ends returns when the trial ends if the health checks go on as they are, or the zero time.
func (t Trial) Ends(r Rules) time.Time {
	h := t.Health
	if h.holding.IsZero() {
		return time.Time{}
	}
	if h.clean.IsZero() {
		return h.holding.Add(max(r.Settle, r.Timeout))
	}
	return h.clean.Add(r.Settle)
}

// Wake returns when the loop must next look at the markers or run the checks.
func (t Trial) Wake(now time.Time, r Rules) time.Time {
	if clears := t.stuck.Add(r.Settle); clears.After(now) && clears.Before(t.Health.Due) {
		return clears
	}
	return t.Health.Due
}
