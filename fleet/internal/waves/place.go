package waves

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/internal/fleet"
	"holdfast/internal/versions"
)

// Stage is how far one host has come in one rollout.
type Stage string

// The stages. Failed is final.
const (
	Downloading Stage = "downloading"
	// OnTrial begins when the host is told that it may, since the release may silence it before it can say so.
	OnTrial Stage = "trial"
	Passed  Stage = "passed"
	Failed  Stage = "failed"
	// Excused is neither a pass nor a failure, and holds no place.
	Excused Stage = "excused"
)

const reasonLimit = 500

// A host that was excused for one of these reasons may ask for a place again at once.
// The rules compare them with what the database holds, so a new wording needs a migration.
const (
	HaltedBefore = "the rollout halted before it began"
	slowReason   = "it was still downloading at the deadline"
)

// excusedStates are those in which a trial is held up by the host, and says nothing about the
// release. In any other state, also one that only a later program knows, the host keeps
// its place, so that it counts as failed if it is never heard from again.
var excusedStates = []string{fleet.StateBlocked, fleet.StatePaused, fleet.StateStopped}

// Place is one host's part in one rollout. The zero value is a host that was never admitted.
type Place struct {
	Stage Stage
	Wave  int
	// Sick is set if the host was unhealthy or failing when it was admitted, and has not passed since.
	Sick   bool
	Reason string
	// Since is when the stage began. Told is when the host was last told that it may go ahead.
	Since, Told time.Time
}

// Host is what the rules need to know of the host that reports.
type Host struct {
	*fleet.Report
	Canary bool
	// Cloned is set if two machines use its credential, and would share one place.
	Cloned bool
}

// move changes the stage of a place, and updates the counts.
func (r *Rollout) move(p *Place, to Stage, reason string, now time.Time) {
	if p.Stage == to {
		return
	}
	for len(r.ByWave) <= max(p.Wave, r.Wave) {
		r.ByWave = append(r.ByWave, Tally{})
	}
	r.Total.add(p.Stage, -1)
	r.ByWave[p.Wave].add(p.Stage, -1)
	if p.Stage == "" || p.Stage == Excused {
		p.Wave = r.Wave
	}
	r.Total.add(to, 1)
	r.ByWave[p.Wave].add(to, 1)
	p.Stage, p.Reason, p.Since = to, fleet.Clip(reason, reasonLimit), now
	switch to {
	case Passed:
		p.Sick, r.LastPass = false, now
	case Failed:
		r.judge(max(r.Total.Admitted(), min(r.Size(r.Wave), r.Census.Hosts)))
	}
}

// fail counts a failure against the release, unless the host was sick before it.
func (r *Rollout) fail(p *Place, reason string, now time.Time) {
	if p.Sick {
		r.move(p, Excused, "it was sick already: "+reason, now)
	} else {
		r.move(p, Failed, reason, now)
	}
}

// Observe judges an admitted host by its report.
func (r *Rollout) Observe(version string, p *Place, h Host, now time.Time) {
	if p.Stage == "" || p.Stage == Failed || r.Ended != nil {
		return
	}
	runs := h.Version == version
	switch reason, failed := failure(version, h.Report); {
	case failed && reason == versions.RevokedReason:
		// The host has read the index before this server has.
	case failed:
		r.fail(p, reason, now)
	case p.Stage == Passed:
		// A host that falls ill long after it passed says little about the release.
		if runs && h.Unhealthy != "" && (r.State != Complete || now.Before(p.Since.Add(r.Plan.Bake()))) {
			r.fail(p, "unhealthy after its trial: "+h.Unhealthy, now)
		}
	case !runs:
		arriving := h.Selected == version || h.OnTrial && h.State != fleet.StateBlocked
		if p.Stage == OnTrial && !arriving && now.Sub(p.Told) > r.Plan.Deadline() {
			r.move(p, Excused, "it did not begin its trial", now)
		}
	case h.State == fleet.StateFailed:
		r.fail(p, h.Reason, now)
	case h.State == fleet.StateUnproven:
		p.Sick = true
		r.move(p, Excused, "it was sick already: "+h.Unhealthy, now)
	case h.OnTrial && slices.Contains(excusedStates, h.State):
		r.move(p, Excused, strings.TrimSuffix("it is "+h.State+": "+h.Reason, ": "), now)
	case h.OnTrial || h.State == fleet.StateStarting || h.State == fleet.StateTrial:
		// A blocked host starts again and again, and takes its place back only once it has converged.
		if p.Stage != Excused || h.State != fleet.StateStarting && !p.Sick {
			r.move(p, OnTrial, "", now)
		}
	case h.Unhealthy != "":
		r.fail(p, "unhealthy after its trial: "+h.Unhealthy, now)
	default:
		r.move(p, Passed, "", now)
	}
}

// failure returns why the host failed a version, or rolled back from it.
func failure(version string, r *fleet.Report) (reason string, failed bool) {
	if i := slices.IndexFunc(r.Failed, func(f fleet.Failure) bool { return f.Version == version }); i >= 0 {
		return r.Failed[i].Reason, true
	}
	// An operator who pins an older version leaves no mark of failure, only an event.
	i := slices.IndexFunc(r.Events, func(e fleet.Event) bool { return e.Kind == "rollback" && e.Version == version })
	if i >= 0 && r.Version != version {
		return r.Events[i].Message, true
	}
	return "", false
}

// Ask decides on a host's request to take the release. It returns the reason for a refusal, or "" if the host may.
func (r *Rollout) Ask(p *Place, h Host, now time.Time) (whyNot string) {
	if r.Ended != nil {
		return r.Ended.Reason
	}
	if r.State == Halted {
		// A host that still asks has not begun its trial, so it gives up its place.
		if p.Stage == Downloading || p.Stage == OnTrial {
			r.move(p, Excused, HaltedBefore, now)
		}
		return "the rollout is halted"
	}
	if p.Stage == OnTrial && (h.Ask.Undelivered || now.Sub(p.Since) > r.Plan.Deadline()) {
		r.move(p, Excused, "it could not begin its trial", now)
	}
	if p.Stage == "" || p.Stage == Excused {
		if whyNot = r.refuses(p, h, now); whyNot != "" {
			return whyNot
		}
		r.move(p, Downloading, "", now)
	}
	if p.Stage == Downloading {
		p.Sick = h.Unhealthy != "" || h.State == fleet.StateFailed
		if h.Ask.Downloaded {
			r.move(p, OnTrial, "", now)
		}
	}
	p.Told = now
	return ""
}

// refuses returns why a host that has no place gets none.
func (r *Rollout) refuses(p *Place, h Host, now time.Time) string {
	ready := p.Reason == HaltedBefore || p.Reason == slowReason && h.Ask.Downloaded
	switch {
	case h.Cloned && r.State != Complete:
		return "another machine has this host's credential, so it waits until the rollout is complete"
	case p.Stage == Excused && !ready && !r.everyone() && now.Sub(p.Since) < r.Plan.Deadline():
		return "this host's place was given to another"
	case r.CanariesOnly() && !h.Canary:
		return "the first wave admits only canaries"
	case !r.hasRoom():
		return fmt.Sprintf("wave %d of %d is full", r.Wave+1, len(r.Plan.Sizes))
	}
	return ""
}

// Expire applies the deadline to a place. heard is when the host last reported
// or, if that is later, since when the server has been listening.
func (r *Rollout) Expire(p *Place, heard, now time.Time) {
	switch {
	case r.Ended != nil:
	case p.Stage == Downloading && now.Sub(p.Since) > r.Plan.Deadline():
		r.move(p, Excused, slowReason, now)
	case p.Stage == OnTrial && now.Sub(heard) > r.Plan.Deadline():
		r.move(p, Failed, fmt.Sprintf("silent for %s after it began its trial", r.Plan.Deadline()), now)
	}
}

// Forget gives up the place of a host that has left the fleet. A pass or a failure still counts.
func (r *Rollout) Forget(p *Place, now time.Time) {
	if p.Stage == Downloading || p.Stage == OnTrial {
		r.move(p, Excused, "it was forgotten", now)
	}
}
