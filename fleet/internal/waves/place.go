package waves

import (
	"fmt"
	"slices"
	"time"

	"holdfast/internal/feed/fleet"
)

// Stage is how far one host has come in one rollout.
type Stage string

// The stages. Only a retry ends Failed, by an order or on the host.
const (
	Downloading Stage = "downloading"
	// OnTrial begins when the host is told that it may, since the release may silence it before it can say so.
	OnTrial Stage = "trial"
	Passed  Stage = "passed"
	Failed  Stage = "failed"
	// Excused is neither a pass nor a failure, and holds no place.
	Excused Stage = "excused"
	// Unproven is neither a pass nor a failure, but holds a place:
	// the release has changed a host that was sick already.
	Unproven Stage = "unproven"
)

const reasonLimit = 500

// A host that was excused for one of these reasons may ask for a place again at once.
// The rules compare them with what the database holds, so a new wording needs a migration.
const (
	HaltedBefore   = "the rollout halted before it began"
	WindowClosed   = "its window closed before it began"
	LeftOut        = "its labels no longer matched before it began"
	KeptBackBefore = "it was kept apart from another host before it began"
	slowReason     = "it was still downloading at the deadline"
)

// Blameless are the reasons after which a wave still waits for the host.
var Blameless = []string{HaltedBefore, WindowClosed, LeftOut, KeptBackBefore, Retried, OnHold, askedAgain}

// Place is one host's part in one rollout. The zero value is a host that was never admitted.
type Place struct {
	// Host is the host's id.
	Host  int64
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
	Labels map[string]string
	// Neighbours are needed only for a request, and only if the plan keeps hosts apart.
	Neighbours []Neighbour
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
	p.Stage = to
	p.Reason = fleet.ClipMessage(reason, reasonLimit)
	p.Since = now
	switch to {
	case Passed:
		p.Sick = false
		r.LastPass = now
		r.Excuses = Excuses{}
	case Failed:
		planned := min(r.Size(r.Wave), r.Census.Hosts)
		r.judge(max(r.Total.Admitted(), planned))
	}
}

// fail counts a failure against the release, unless the host was sick before it.
func (r *Rollout) fail(p *Place, reason string, now time.Time) {
	switch {
	case !p.Sick:
		r.move(p, Failed, reason, now)
	case p.Stage == OnTrial || p.Stage == Unproven:
		r.leaveUnproven(p, reason, now)
	default:
		r.excuse(p, sickAlready+reason, now)
	}
}

// Ask decides on a host's request to take the release. It returns the reason for a refusal, or "" if the host may.
func (r *Rollout) Ask(p *Place, h Host, now time.Time) (whyNot string) {
	if r.Ended != nil {
		return r.Ended.Reason
	}
	// A host that runs the version has begun, and may spend longer than the deadline on its packages and images.
	overdue := h.Version != h.Ask.Version && now.Sub(p.Since) > r.Plan.Deadline()
	cannotBegin := p.Stage == OnTrial && (h.Ask.Undelivered || overdue)
	if r.State != Halted && cannotBegin {
		r.excuse(p, "it could not begin its trial", now)
	}
	if r.State == Halted {
		r.withdraw(p, HaltedBefore, now)
		return "the rollout is halted"
	}
	if !r.Plan.Includes(h.Labels) {
		r.withdraw(p, LeftOut, now)
		return "the release is only for hosts with " + r.Plan.Only
	}
	if p.Stage == Failed {
		if _, stillFailed := failure(h.Ask.Version, h.Report); stillFailed {
			return "this host has failed the release"
		}
		// The new try needs a place like any other, and its outcome must count.
		r.endFailure(p, askedAgain, now)
	}
	// This is asked each time, since a neighbour may fall ill while the host downloads.
	if why := r.keptBack(p, h); why != "" {
		r.withdraw(p, KeptBackBefore, now)
		return why
	}
	if p.Stage == "" || p.Stage == Excused {
		whyNot = r.refuses(p, h, now)
		if whyNot != "" {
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

// withdraw takes the place from a host that is refused. One that still asks has changed nothing.
func (r *Rollout) withdraw(p *Place, reason string, now time.Time) {
	if p.Stage == Downloading || p.Stage == OnTrial {
		r.move(p, Excused, reason, now)
	}
}

// refuses returns why a host that has no place gets none.
func (r *Rollout) refuses(p *Place, h Host, now time.Time) string {
	switch {
	case h.Cloned && r.State != Complete:
		return "another machine has this host's credential, so it waits until the rollout is complete"
	case p.Stage == Excused && r.tooSoon(p, h, now):
		return "this host's place was given to another"
	case r.CanariesOnly() && !h.Canary:
		return "the first wave admits only canaries"
	case !r.hasRoom():
		return fmt.Sprintf("wave %d of %d is full", r.Wave+1, len(r.Plan.Sizes))
	}
	return ""
}

// tooSoon reports whether an excused host must wait before it is admitted again. The wait
// gives other hosts their turn, and keeps a blocked host from trying without a break.
func (r *Rollout) tooSoon(p *Place, h Host, now time.Time) bool {
	runs := h.Version == h.Ask.Version
	waited := now.Sub(p.Since)
	switch {
	case runs && h.State == fleet.StateBlocked:
		return true
	case slices.Contains(Blameless, p.Reason), p.Reason == slowReason && h.Ask.Downloaded:
		return false
	case h.Ask.ByHand, r.Resumed.After(p.Since):
		return false
	case r.everyone():
		// Polls come up to a fifth early, and the next one is to be admitted.
		return !runs && waited.Seconds() < h.Interval/2 && waited < r.Plan.Deadline()
	}
	return waited < r.Plan.Deadline()
}

// Expire applies the deadline to a place. seen is when the host last reported, and listening
// is since when the server has been able to take reports.
func (r *Rollout) Expire(p *Place, seen, listening, now time.Time) {
	if r.Ended != nil {
		return
	}
	deadline := r.Plan.Deadline()
	silent := now.Sub(seen) > deadline && now.Sub(listening) > deadline
	missedBake := r.baking(p) && now.Sub(r.Baked()) > deadline
	switch {
	case p.Stage == Downloading && now.Sub(p.Since) > deadline:
		r.excuse(p, slowReason, now)
	case p.Stage == OnTrial && silent:
		r.move(p, Failed, fmt.Sprintf("silent for %s after it began its trial", deadline), now)
	case missedBake && silent:
		r.move(p, Failed, fmt.Sprintf("it passed its trial, but was silent for %s after the bake", deadline), now)
	}
}

// Forget gives up the place of a host that has left the fleet. A pass or a failure still counts.
func (r *Rollout) Forget(p *Place, now time.Time) {
	r.withdraw(p, "it was forgotten", now)
}
