package trial

import (
	"cmp"
	"fmt"
	"time"

	"holdfast/internal/base/report"
)

// Checked is one round of health checks. Its errors are those of reconcile.Checkup.
type Checked struct {
	Began                       time.Time
	Failing, Excused, Restarted error
	// Restarts counts the restarts of each service in Restarted.
	Restarts map[string]int
	// Unsettled is set if the failures say nothing about the release.
	Unsettled bool
	// Starting is set while a container's own health check has no verdict yet,
	// or the boot that the release asked for is under way.
	Starting bool
	// Disturbed is set if someone has changed an input or a managed file since the last converge.
	Disturbed bool
	// Handled is when someone last stopped, restarted or reloaded a service, if that was
	// after Health.Undisturbed. Stopped names the services that they have left stopped.
	Handled time.Time
	Stopped error
}

func (e Checked) apply(t *Trial, now time.Time, r Rules) Effect {
	h := &t.Health
	judged := t.Judged()
	failure := h.observe(now, e, judged && !r.WentBack)
	if e.Unsettled {
		h.holding = time.Time{}
		return None
	}
	if !judged {
		return t.monitor(now, r, e)
	}
	if r.WentBack {
		failure = nil
	}
	if failure != nil && e.Stopped != nil {
		failure = report.BlameHost(fmt.Errorf("%w, and %w", failure, e.Stopped))
	}
	h.excuse(failure, e.Began, e.Handled)
	if failure != nil {
		return t.checksFailed(now, r, e, failure)
	}
	h.recovered()
	if t.fault != nil {
		t.Reason = t.fault
		return None
	}
	return t.settle(now, r, e)
}

// monitor follows a round that cannot fail a trial, but may prove an unproven version.
func (t *Trial) monitor(now time.Time, r Rules, e Checked) Effect {
	t.Health.monitor(now, r.Timeout, r.Interval, t.State == Unproven)
	proving := t.State == Unproven && t.fault == nil && !e.Starting
	if proving && held(t.Health.clean, e.Began, r.Settle) {
		return Pass
	}
	return None
}

// checksFailed follows a round in which a check that judges the release has failed.
func (t *Trial) checksFailed(now time.Time, r Rules, e Checked, failure error) Effect {
	h := &t.Health
	h.failed(now, e.Disturbed)
	if h.tolerates(e.Began, r.Timeout) {
		if t.State == Settling {
			t.State = Waiting
		}
		return None
	}
	if report.ReleaseAtFault(failure) && r.WayBack {
		return t.fail(failure)
	}
	t.block(cmp.Or(t.fault, failure))
	h.Confirmed = true
	h.Due = now.Add(blockedEvery)
	return None
}

// settle follows a round in which every check that judges the release has passed.
func (t *Trial) settle(now time.Time, r Rules, e Checked) Effect {
	h := &t.Health
	t.State = Settling
	h.holding = cmp.Or(h.holding, now)
	if e.Starting {
		return None
	}
	ending := h.ending(e.Began, r)
	if ending == None || !r.Polled {
		h.Due = now.Add(min(roundEvery, max(t.Ends(r).Sub(now), roundGap)))
		return None
	}
	// The feed is asked last, when all that the boot starts has had its time.
	if r.HadFeed && r.WayBack && !t.ProgramFirst {
		t.question = question{asked: ProbeFeed, ending: ending, began: e.Began}
		return ProbeFeed
	}
	return ending
}

// Probed is the answer to ProbeFeed.
type Probed struct {
	// Err says why the feed, which answered before the release's reboot, no longer does.
	Err error
}

func (e Probed) apply(t *Trial, now time.Time, r Rules) Effect {
	if t.question.asked != ProbeFeed {
		return None
	}
	t.Health.Due = now.Add(roundEvery)
	if e.Err == nil || !r.WayBack {
		return t.question.ending
	}
	if !held(t.Health.holding, t.question.began, r.Settle+max(r.Timeout, FeedWait)) {
		return None
	}
	t.cutOff = true
	return t.fail(report.BlameRelease(e.Err))
}
