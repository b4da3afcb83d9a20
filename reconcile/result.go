package reconcile

import (
	"cmp"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/txn"
)

// allDiffsLimit bounds the diffs of one plan together.
const allDiffsLimit = 16 << 20

// result reports the rounds that are committed, and the last plan, which may be nil.
func (s *session) result(p *plan.Plan, diffs bool) Result {
	r := Result{Changes: []Change{}, Actions: []string{}, Hashes: map[string]string{}}
	findings := s.sys.Findings
	rel := s.past.Release
	if rel != nil {
		r.Tag = cmp.Or(rel.Tag, "local")
		r.Settle = rel.Manifest.Health.Settle
		r.Timeout = rel.Manifest.Health.Timeout
	}
	if p != nil && p.Values != nil {
		findings = slices.Concat(findings, p.Values.Findings, p.Planning.Findings)
		r.Paths = p.Paths
		r.Changes = shown(slices.Concat(s.past.Made, p.Steps), diffs)
		r.Actions = shownActions(p)
		if rel != nil {
			r.Hashes = shownHashes(rel.Manifest, p.Values)
		}
	}
	if !s.sys.Host.Rooted() {
		reboot := s.past.Installed.Reboot
		r.Reboot = Reboot{Due: reboot.Due(), ForRelease: reboot.ForRelease, WasReachable: reboot.WasReachable}
	}
	if r.Reboot.Due {
		due := report.Warnf("reboot-due", "a reboot is due: a change takes effect only with one")
		findings = append(findings, due.Then("reboot the host, unless the supervisor is doing so"))
	}
	if waiting := s.sys.AwaitingReboot(); len(waiting) > 0 && !s.sys.Host.Rooted() {
		// The supervisor reboots only for what the record says, and not for an earlier release's reboot.
		r.Reboot.ForRelease = r.Reboot.ForRelease && r.Reboot.Due
		r.Reboot.Due = true
		const text = "a reboot is due: these still run code that a change of packages has replaced: %s"
		due := report.Warnf("reboot-due", text, release.List(waiting))
		findings = append(findings, due.Then("reboot the host, or give the manifest auto_reboot: true"))
	}
	r.Findings = distinct(findings)
	return r
}

// distinct returns each finding once, since planning again finds the same things again. It drops empty ones.
func distinct(findings []Finding) []Finding {
	list := []Finding{}
	seen := map[Finding]bool{{}: true}
	for _, f := range findings {
		if !seen[f] {
			seen[f] = true
			list = append(list, f)
		}
	}
	return list
}

func shownActions(p *plan.Plan) []string {
	actions := []string{}
	for _, s := range p.Unprepared {
		actions = append(actions, report.OneLine("prepare "+s.ID+": "+s.Prepare))
	}
	for _, a := range p.Actions {
		if p.Planning.Sys.Runs(a) {
			actions = append(actions, a.String())
		}
	}
	return actions
}

func shownHashes(m *manifest.Manifest, set *values.Set) map[string]string {
	hashes := map[string]string{}
	for _, s := range m.Surfaces {
		key := s.SHAKey()
		if key == "" {
			continue
		}
		if v, ok := set.Lookup(key); ok && !v.Private && !v.Secret {
			hashes[key] = v.Text
		}
	}
	return hashes
}

func shown(steps []*driver.Step, diffs bool) []Change {
	changes := []Change{}
	size := 0
	for _, st := range steps {
		for _, c := range changesOf(st, diffs && size <= allDiffsLimit) {
			if size > allDiffsLimit {
				c.Diff = "no diff: the diffs so far have reached the limit of 16 MiB\n"
			}
			changes = append(changes, c)
			size += len(c.Diff)
		}
	}
	return changes
}

// changesOf returns what a plan shows of one step.
func changesOf(st *driver.Step, diffs bool) []Change {
	if st.Parts != nil {
		return shown(st.Parts, diffs)
	}
	if st.Op == "" {
		return nil
	}
	c := Change{Surface: st.SurfaceID, Path: cmp.Or(txn.PathOf(st.Target), st.Target), Op: st.Op, Drift: st.Drift}
	if diffs && st.Diff != nil {
		c.Diff = st.Diff()
	}
	return []Change{c}
}
