package trial

import (
	"cmp"
	"errors"
	"time"

	"holdfast/internal/report"
)

const (
	// roundEvery is the time between rounds of health checks while something depends on them.
	roundEvery = time.Second
	// roundGap is the least time between rounds.
	roundGap = 50 * time.Millisecond
	// blockedEvery is the time between rounds for a trial that failing checks have blocked.
	blockedEvery = 5 * time.Second
	// spellLimit is how many spells of failing checks one trial tolerates. Each
	// lasts at most the timeout, so the time spent unhealthy is bounded.
	spellLimit = 10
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
	// spells counts the times that the checks began to fail, and tolerated is about the latest.
	spells    int
	tolerated bool
	// restarts is the last round's report of restarted services.
	restarts string
	// handled is the last Checked.Handled, and byHost is set if the last round failed by the host's fault.
	handled time.Time
	byHost  bool
}

// afresh forgets failures that did not count against the release, such as those during a pause.
func (h Health) afresh() Health {
	h.failing, h.lenient = time.Time{}, true
	return h
}

// converged brings the next round forward, since the host may have changed.
func (h *Health) converged(now time.Time, changed bool) {
	if changed || h.Undisturbed.IsZero() {
		h.Undisturbed = now
	}
	if changed {
		h.lenient, h.Due = true, now
	} else if soon := h.Last.Add(roundEvery); soon.Before(h.Due) {
		h.Due = soon
	}
}

// observe takes in a round, and returns what it holds against the release. In a
// trial every restart counts. Afterwards, only one since the last round does.
func (h *Health) observe(now time.Time, failing, excused, restarted error, judged bool) error {
	before := h.restarts
	if h.restarts = ""; restarted != nil {
		h.restarts = restarted.Error()
	}
	if judged || h.restarts != before && !h.Last.IsZero() {
		failing = errors.Join(failing, restarted)
	}
	h.Err, h.Last, h.Due = errors.Join(failing, excused), now, now.Add(roundEvery)
	if h.Confirmed = h.Err == nil; h.Confirmed {
		h.clean, h.sick = cmp.Or(h.clean, now), time.Time{}
	} else {
		h.clean, h.sick = time.Time{}, cmp.Or(h.sick, now)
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
	case wasByHost:
		*h = h.afresh()
		h.spells = 0
	case handled.Sub(h.handled) > sameRequest:
		*h = h.afresh()
	}
	if handled.After(h.handled) {
		h.handled = handled
	}
}

// recovered ends a spell of failing checks.
func (h *Health) recovered() { h.failing, h.lenient = time.Time{}, false }

// tolerates reports whether a failing round does not yet fail the trial. Checks may fail
// after a start or a change, for up to the timeout. A further change does not extend that.
func (h *Health) tolerates(now, began time.Time, timeout time.Duration, disturbed bool) bool {
	if h.failing.IsZero() {
		h.spells++
		h.failing, h.tolerated = now, (h.lenient || disturbed) && h.spells <= spellLimit
	}
	h.Due = now.Add(roundEvery / 4)
	return h.tolerated && began.Sub(h.failing) < timeout
}

// held reports whether since is set, and lay at least long before the round that began then.
func held(since, began time.Time, long time.Duration) bool {
	return !since.IsZero() && (long == 0 || began.Sub(since) >= long)
}
