package waves

import "time"

// Baked returns when the bake time after the last pass is over.
func (r *Rollout) Baked() time.Time { return r.LastPass.Add(r.Plan.Bake()) }

// AwaitsReports reports whether all that the open wave lacks is a report from each of its hosts
// after the bake. Without that, a host that the release has killed would count as passed.
func (r *Rollout) AwaitsReports(now time.Time) bool {
	over := r.Total.Passed > 0 && !now.Before(r.Baked())
	return r.running() && over && !r.heard()
}

// heard reports whether each host of the open wave has reported after the bake. A plan with no bake waits for nobody.
func (r *Rollout) heard() bool { return r.Plan.Bake() == 0 || r.HeardAfter.Equal(r.Baked()) }

// baking reports whether the open wave's bake depends on this place.
func (r *Rollout) baking(p *Place) bool {
	return p.Stage == Passed && p.Wave >= r.Wave && r.State != Complete && r.Plan.Bake() > 0
}

// NextReport returns how soon a host must report again, so that it is not taken
// for silent and holds nothing up. It is 0 if the host's own interval will do.
func (r *Rollout) NextReport(p *Place, now time.Time) time.Duration {
	often := r.Plan.Deadline() / 4
	left := r.Baked().Sub(now)
	switch {
	case r.baking(p) && left > 0:
		// Hosts shorten a wait by up to a fifth.
		return left + min(left/4, often)
	case r.baking(p), p.Stage == OnTrial:
		return often
	}
	return 0
}
