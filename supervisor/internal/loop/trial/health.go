package trial

import (
	"cmp"
	"errors"
	"maps"
	"time"

	"holdfast/internal/base/report"
)

const (
	// roundEvery is the time between rounds of health checks while something depends on them.
	roundEvery = time.Second
	// roundGap is the least time between rounds.
	roundGap = 50 * time.Millisecond
	// blockedEvery is the time between rounds for a trial that failing checks have blocked.
	blockedEvery = 5 * time.Second
	// lapseLimit is how many times the checks may begin to fail in one trial. They fail
	// for at most the timeout each time, so the time spent unhealthy is bounded.
	lapseLimit = 10
	// sameRequest is the time within which a service's changes of state count as one restart.
	sameRequest = time.Second
)

// Health is what the rounds of health checks have shown so far.
type Health struct {
	// Err holds all that failed in the last round, excused or not.
	Err error
	// Confirmed is set if Err, or its absence, is sure enough to be an event.
	Confirmed bool
	// Last is when the last round ended, and Due is when the next should begin.
	Last, Due time.Time
	// Undisturbed is when the checks last passed, or holdfast itself last changed
	// the host. What is done to a service after that may be why they fail.
	Undisturbed time.Time

	// Every check has passed since clean, or some check has failed since sick.
	clean, sick time.Time
	// The checks that judge the release have passed since holding, or have failed since failing.
	holding, failing time.Time
	// lenient is set from a start or a change until the checks first pass.
	lenient bool
	// lapses counts the times that the checks began to fail, and tolerated is about the latest.
	lapses    int
	tolerated bool
	// restarts is the last round's Checked.Restarts.
	restarts map[string]int
	// handled is the last Checked.Handled, and byHost is set if the last round failed by the host's fault.
	handled time.Time
	byHost  bool
}

// forgetFailures forgets failures that did not count against the release, such as those during a pause.
func (h *Health) forgetFailures() {
	h.failing = time.Time{}
	h.lenient = true
}

// converged brings the next round forward, since the host may have changed.
func (h *Health) converged(now time.Time, changed bool) {
	if changed || h.Undisturbed.IsZero() {
		h.Undisturbed = now
	}
	if changed {
		h.lenient = true
		h.Due = now
	} else if soon := h.Last.Add(roundEvery); soon.Before(h.Due) {
		h.Due = soon
	}
}

// observe takes in a round, and returns what it holds against the release. In a
// trial every restart counts. Afterwards, only one since the last round does.
func (h *Health) observe(now time.Time, e Checked, judged bool) error {
	restartedAgain := !h.Last.IsZero() && !maps.Equal(e.Restarts, h.restarts)
	h.restarts = e.Restarts
	failing := e.Failing
	if judged || restartedAgain {
		failing = errors.Join(failing, e.Restarted)
	}
	h.Err = errors.Join(failing, e.Excused)
	h.Confirmed = h.Err == nil
	h.Last = now
	h.Due = now.Add(roundEvery)
	if h.Err == nil {
		h.clean = cmp.Or(h.clean, now)
		h.sick = time.Time{}
	} else {
		h.clean = time.Time{}
		h.sick = cmp.Or(h.sick, now)
	}
	return failing
}

// monitor follows a round that cannot fail a trial. A service that has just been
// started gets the timeout before its failure becomes an event. A version that is
// proving itself is checked as often as in a trial.
func (h *Health) monitor(now time.Time, timeout, interval time.Duration, proving bool) {
	if h.Err == nil {
		h.lenient = false
	} else {
		h.Confirmed = !h.lenient || now.Sub(h.sick) >= timeout
	}
	if h.Confirmed && (h.Err != nil || !proving) {
		h.Due = now.Add(interval)
	}
}

// excuse gives the checks the timeout again, if someone has just restarted a service or a
// fault of the host has just ended. failure is what the round holds against the release.
func (h *Health) excuse(failure error, began, handled time.Time) {
	wasByHost := h.byHost
	h.byHost = failure != nil && !report.ReleaseAtFault(failure)
	switch {
	case failure == nil:
		h.Undisturbed = began
	case h.byHost:
		// The fault goes on.
	case wasByHost:
		h.forgetFailures()
		h.lapses = 0
	case handled.Sub(h.handled) > sameRequest:
		h.forgetFailures()
	}
	if handled.After(h.handled) {
		h.handled = handled
	}
}

// recovered ends a period of failing checks.
func (h *Health) recovered() {
	h.failing = time.Time{}
	h.lenient = false
}

// failed begins a period of failing checks, unless one is under way.
func (h *Health) failed(now time.Time, disturbed bool) {
	if h.failing.IsZero() {
		h.lapses++
		h.failing = now
		h.tolerated = (h.lenient || disturbed) && h.lapses <= lapseLimit
	}
	h.Due = now.Add(roundEvery / 4)
}

// tolerates reports whether a failing round does not yet fail the trial. Checks may fail
// after a start or a change, for up to the timeout. A further change does not extend that.
func (h *Health) tolerates(began time.Time, timeout time.Duration) bool {
	return h.tolerated && began.Sub(h.failing) < timeout
}

// ending returns how the checks let the trial end, by the round that began then, or None.
func (h *Health) ending(began time.Time, r Rules) Effect {
	if held(h.clean, began, r.Settle) {
		return Pass
	}
	// The release may have been the fix, so the excused checks get their time to pass.
	if h.Err != nil && held(h.holding, began, max(r.Settle, r.Timeout)) {
		return MarkUnproven
	}
	return None
}

// held reports whether since is set, and lay at least long before the round that began then.
func held(since, began time.Time, long time.Duration) bool {
	return !since.IsZero() && (long == 0 || began.Sub(since) >= long)
}
