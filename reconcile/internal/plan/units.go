package plan

import (
	"maps"
	"path/filepath"
	"slices"

	"holdfast/internal/manifest"
	"holdfast/internal/units"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// unitSet holds the names of units.
type unitSet map[string]bool

func (set unitSet) addEnabledBy(actions []system.Action) {
	for _, a := range actions {
		if a.Op == system.OpEnable {
			set[a.Name] = true
		}
	}
}

// unitOf returns the unit that a step changes a file of, or "".
func unitOf(st *driver.Step) string {
	if st.Op == "" {
		return ""
	}
	return units.OfFile(txn.PathOf(st.Target))
}

// removes reports whether a step takes its file away. An update that only runs commands has no new state either.
func removes(st *driver.Step) bool { return !st.New.Exists && st.Op != "update" }

// planEnables enables what the release newly enables, and takes back what
// holdfast did for a unit that it no longer does. The units of entries that are
// handed over to the operator stay as they are. So do those of skipped surfaces, unless a rollback takes them back.
func planEnables(p *Plan, handedOver []record.Entry, leftAlone []*manifest.Surface, takenBack unitSet) {
	v, m := p.View, p.View.Release.Manifest
	needed, theirs, owed, changed, removed := unitSet{}, unitSet{}, unitSet{}, unitSet{}, unitSet{}
	for _, s := range leftAlone {
		needed.addEnabledBy(surface.Actions(m, s))
	}
	maps.DeleteFunc(needed, func(unit string, _ bool) bool { return takenBack[unit] })
	for _, e := range p.Next.Entries {
		needed.addEnabledBy(e.Actions)
	}
	for _, e := range handedOver {
		theirs.addEnabledBy(e.Actions)
	}
	p.Next.Enabled = maps.Clone(v.Installed.Enabled)
	maps.DeleteFunc(p.Next.Enabled, func(unit string, byHoldfast bool) bool {
		return !needed[unit] && (!byHoldfast || theirs[unit] || m.IsUnmanaged("/etc/systemd/system/"+unit))
	})
	if !v.Sys.Live() {
		return
	}
	for _, st := range p.Steps {
		if unit := unitOf(st); unit != "" {
			changed[unit], removed[filepath.Base(st.Target)] = true, removes(st)
		}
	}
	owed.addEnabledBy(p.Actions)
	v.Sys.Enabling = needed
	owe := func(a system.Action, surfaceID string) {
		if !owed[a.Name] {
			owed[a.Name], p.Actions = true, append(p.Actions, a)
			p.Steps = append(p.Steps, &driver.Step{Change: txn.Change{Target: a.Name}, SurfaceID: surfaceID, Op: "update"})
		}
	}
	// A file that was adopted, or built into an image, never changes, and its unit must still be enabled.
	for _, e := range p.Next.Entries {
		for _, a := range e.Actions {
			if _, dealtWith := v.Installed.Enabled[a.Name]; a.Op == system.OpEnable && !dealtWith && v.Claimed[e.Target] != "" {
				owe(a, e.Surface)
			}
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(v.Installed.Enabled)) {
		if _, kept := p.Next.Enabled[unit]; kept && !needed[unit] {
			owe(system.Action{Op: system.OpDisable, Name: unit, KeepRunning: slices.Contains(v.Installed.FoundRunning, unit) && !removed[unit]}, "")
			delete(p.Next.Enabled, unit)
		} else if !owed[unit] && !theirs[unit] && (changed[unit] || changed[units.TemplateOf(unit)]) {
			// A unit's links follow its [Install] section, whichever surface changes that.
			p.Actions = append(p.Actions, system.Action{Op: system.OpRelink, Name: unit})
		}
	}
	for _, unit := range orphans(p.Steps) {
		p.Actions = append(p.Actions, system.Action{Op: system.OpDisable, Name: unit})
	}
}

// orphans returns the units that lose their only file, and that nobody has enabled.
// One that was started as a dependency or on demand would otherwise run on for ever.
func orphans(steps []*driver.Step) (names []string) {
	written := unitSet{}
	for _, st := range steps {
		if unit := unitOf(st); !removes(st) && filepath.Base(st.Target) == unit {
			written[unit] = true
		}
	}
	for _, st := range steps {
		if unit := unitOf(st); unit != "" && removes(st) && !written[unit] && units.IsLastTrace(txn.PathOf(st.Target)) {
			names = append(names, unit)
		}
	}
	return names
}

// orderActions adds the actions of the steps that drivers added last, and a reload of systemd if one is due, and puts all in order.
func orderActions(p *Plan, past *Progress) {
	for _, st := range slices.Concat(past.Made, p.Steps) {
		if p.Actions = append(p.Actions, st.Actions...); unitOf(st) != "" {
			p.Actions = append(p.Actions, system.Action{Op: system.OpDaemonReload})
		}
	}
	if p.View.Release != nil {
		planReboot(p, past)
	}
	if len(p.Actions) > 0 && p.View.Release != nil {
		p.Actions = system.Order(p.Actions, surface.Declared(p.View.Release.Manifest))
	}
	for _, a := range p.Actions {
		if !p.View.Sys.Runs(a) {
			p.View.Sys.Skip(a.String())
		}
	}
}
