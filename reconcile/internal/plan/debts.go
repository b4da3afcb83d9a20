package plan

import (
	"maps"
	"slices"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// A surface's files can be in place while its commands have not run: --no-actions skips
// them all, and a rollback puts off a prepare that does not work. The record says so.

// owedStep returns the step that has the commands of a surface run although its target needs no change, or nil.
func owedStep(v *driver.Planning, past *Progress, w *driver.Want, o driver.Outcome, first bool) *driver.Step {
	s := w.Surface
	_, wasSkipped := slices.BinarySearch(past.Installed.Skipped.Surfaces, s.ID)
	if v.Sys.NoActions || (!wasSkipped && !past.CaughtUp[s.Whole().ID]) {
		return nil
	}
	path := txn.PathOf(w.Target)
	judged := wasSkipped && s.Validate != "" && path != "" && w.Actions == nil
	changes := slices.ContainsFunc(o.Steps, func(st *driver.Step) bool { return st.Op != "" })
	if changes || (!first && !judged) {
		return nil
	}
	st := &driver.Step{Change: txn.Change{Target: w.Target}, Op: "update", Override: w.Override}
	st.Diff = func() string { return "it is in place, and its commands have yet to run\n" }
	// A reboot that is still needed is among the skipped actions.
	st.Actions = slices.DeleteFunc(slices.Clone(o.Entry.Actions), isReboot)
	if judged {
		st.Judged = true
		st.Candidate = v.Sys.Host.Path(path)
	}
	return st
}

// addSkippedActions adds the actions that --no-actions has skipped.
func addSkippedActions(p *Plan, past *Progress) {
	skipped := past.Installed.Skipped
	if p.Planning.Release == nil || p.Planning.Sys.NoActions || len(skipped.Actions) == 0 {
		return
	}
	current := currentActions(p)
	for _, a := range skipped.Actions {
		if isReboot(a) && skipped.Boot != proc.BootID() {
			continue
		}
		ofASurface := a.Op != system.OpDaemonReload && !isReboot(a)
		if ofASurface && a.Dir == "" && !current[a] {
			a.Dir = past.Installed.Release // only that release has it, so its failure is only a warning
		}
		p.Actions = append(p.Actions, a)
	}
}

// currentActions returns the actions of all that the release manages.
func currentActions(p *Plan) map[system.Action]bool {
	current := map[system.Action]bool{}
	for _, e := range p.Next.Entries {
		for _, a := range e.Actions {
			current[a] = true
		}
	}
	return current
}

// noteDebts has the next record say which commands are still owed after this converge.
func noteDebts(p *Plan, past *Progress) {
	if p.Planning.Release == nil {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(past.PutOff)) {
		if past.PutOff[id] && !past.CaughtUp[id] {
			p.Next.PutOff = append(p.Next.PutOff, id)
			waits := report.Warnf("prepare-put-off", "the rollback has gone on without the prepare command of %s", id)
			p.Planning.Note(waits.Then("each converge tries it again, until it works"))
		}
	}
	if p.Planning.Sys.NoActions {
		p.Next.Skipped = withSkipped(past.Installed.Skipped, slices.Concat(past.Made, p.Steps), p.Actions)
		return
	}
	for _, id := range past.Installed.Skipped.Surfaces {
		if past.softened[id] != nil || past.softened[manifest.DeclaredID(id)] != nil {
			p.Next.Skipped.Surfaces = append(p.Next.Skipped.Surfaces, id)
		}
	}
}

// withSkipped adds the commands of a converge that runs none to those that were skipped before.
func withSkipped(was record.Skipped, steps []*driver.Step, actions []system.Action) record.Skipped {
	now := record.Skipped{Surfaces: slices.Clone(was.Surfaces), Actions: slices.Clone(was.Actions), Boot: was.Boot}
	for _, st := range steps {
		s := st.Surface
		if s == nil || st.Op == "" {
			continue
		}
		if s.Prepare != "" || s.Validate != "" || len(st.Actions) > 0 {
			now.Surfaces = append(now.Surfaces, s.ID)
		}
	}
	slices.Sort(now.Surfaces)
	now.Surfaces = slices.Compact(now.Surfaces)
	for _, a := range actions {
		if isReboot(a) {
			now.Boot = proc.BootID()
		}
		// Every converge runs the appliers, and enables the units that are not enabled yet.
		if a.Op != system.OpApply && a.Op != system.OpEnable && !slices.Contains(now.Actions, a) {
			now.Actions = append(now.Actions, a)
		}
	}
	return now
}
