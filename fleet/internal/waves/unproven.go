package waves

import (
	"fmt"
	"time"
)

const sickAlready = "it was sick already: "

// leaveUnproven ends the trial of a host whose checks failed before the release came, and still do.
// The release has changed its files, so giving its place to another would widen the wave.
func (r *Rollout) leaveUnproven(p *Place, reason string, now time.Time) {
	if p.Stage == Unproven {
		return
	}
	p.Sick = true
	r.move(p, Unproven, sickAlready+reason, now)
	r.countExcuse(p, now)
}

// lacksProof reports whether the release has changed sick hosts since the last resume, and no host
// has passed it or is about to. Only an operator may then let it reach more hosts than the wave holds.
func (r *Rollout) lacksProof() bool {
	return r.Total.Passed == 0 && r.Total.pending() == 0 && r.Total.Unproven > r.UnprovenAtResume
}

// judgeUnproven halts a rollout whose open wave can admit no host that might pass.
func (r *Rollout) judgeUnproven() {
	if !r.running() || !r.lacksProof() {
		return
	}
	if r.full() || r.Total.Admitted() >= r.candidates() {
		const why = "no host has passed, and the release has changed %s whose checks were failing already"
		r.Halt(fmt.Sprintf(why, Hosts(r.Total.Unproven)))
	}
}
