package waves

import (
	"slices"
	"strings"
	"time"

	"holdfast/internal/feed"
	"holdfast/internal/feed/fleet"
)

// heldUpStates are those in which a trial is held up by the host, and says nothing about the
// release. In any other state, also one that only a later program knows, the host keeps
// its place, so that it counts as failed if it is never heard from again.
var heldUpStates = []string{fleet.StateBlocked, fleet.StatePaused, fleet.StateStopped}

// Observe judges a host by its report. Of a host that has no place, only a failure counts:
// it may have been admitted after the backup that the database was restored from.
func (r *Rollout) Observe(version string, p *Place, h Host, now time.Time) {
	outsider := p.Stage == "" && !r.Plan.Includes(h.Labels)
	if p.Stage == Failed || r.Ended != nil || outsider {
		return
	}
	fault, failed := failure(version, h.Report)
	if failed && fault.Revoked() {
		return // the host has read the index before this server has
	}
	runs := h.Version == version
	hasPlace := p.Stage != ""
	failing := runs && h.State == fleet.StateFailed
	switch {
	case failed:
		r.fail(p, fault.Reason, now)
	case p.Stage == Passed:
		r.observePassed(version, p, h, now)
	case failing && (h.OnTrial || hasPlace):
		r.fail(p, h.Reason, now)
	case hasPlace && runs:
		r.observeTrial(version, p, h, now)
	case hasPlace:
		r.observeWaiting(version, p, h, now)
	}
}

// observePassed judges a host after its trial. One that falls ill long after it passed says little about the release.
func (r *Rollout) observePassed(version string, p *Place, h Host, now time.Time) {
	recent := r.State != Complete || now.Before(p.Since.Add(r.Plan.Bake()))
	if h.Version == version && h.Unhealthy != "" && recent {
		r.fail(p, "unhealthy after its trial: "+h.Unhealthy, now)
	}
}

// observeWaiting judges a host that was admitted, and runs another version.
func (r *Rollout) observeWaiting(version string, p *Place, h Host, now time.Time) {
	arriving := h.Selected == version || (h.OnTrial && h.State != fleet.StateBlocked)
	switch {
	case p.Stage == Downloading && waitsForWindow(version, h):
		r.move(p, Excused, WindowClosed, now)
	case p.Stage == OnTrial && !arriving && now.Sub(p.Told) > r.Plan.Deadline():
		r.excuse(p, "it did not begin its trial", now)
	}
}

// observeTrial judges a host that was admitted, runs the version, and has not passed so far.
func (r *Rollout) observeTrial(version string, p *Place, h Host, now time.Time) {
	heldUp := h.OnTrial && slices.Contains(heldUpStates, h.State)
	heldUpBy := strings.TrimSuffix("it is "+h.State+": "+h.Reason, ": ")
	trying := h.OnTrial || h.State == fleet.StateStarting || h.State == fleet.StateTrial
	if h.State == fleet.StateUnproven {
		r.leaveUnproven(p, h.Unhealthy, now)
		return
	}
	if p.Stage == Unproven && trying {
		return // only a pass changes what is known of this host
	}
	switch {
	case heldUp && h.Applied:
		// The release is on this host, so giving its place to another would widen the wave.
		r.move(p, OnTrial, "", now)
		p.Reason = fleet.ClipMessage(heldUpBy, reasonLimit)
	case heldUp && waitsForWindow(version, h):
		r.move(p, Excused, WindowClosed, now)
	case heldUp:
		r.excuse(p, heldUpBy, now)
	case trying:
		// An excused host that has converged counts again, whether or not it asked first.
		converged := h.State != fleet.StateStarting && !p.Sick
		if p.Stage != Excused || converged {
			r.move(p, OnTrial, "", now)
			p.Reason = ""
		}
	case h.Unhealthy != "":
		r.fail(p, "unhealthy after its trial: "+h.Unhealthy, now)
	default:
		r.move(p, Passed, "", now)
	}
}

func waitsForWindow(version string, h Host) bool {
	return h.Ask == nil && h.Feed.Waiting == version && h.Feed.Why == string(feed.OutsideWindow)
}

// failure returns why the host failed a version, or rolled back from it.
func failure(version string, r *fleet.Report) (_ fleet.Failure, failed bool) {
	if i := slices.IndexFunc(r.Failed, func(f fleet.Failure) bool { return f.Version == version }); i >= 0 {
		return r.Failed[i], true
	}
	// An operator who pins an older version leaves no mark of failure, only an event.
	i := slices.IndexFunc(r.Events, func(e fleet.Event) bool { return e.Kind == "rollback" && e.Version == version })
	if i >= 0 && r.Version != version {
		return fleet.Failure{Version: version, Reason: r.Events[i].Message}, true
	}
	return fleet.Failure{}, false
}
