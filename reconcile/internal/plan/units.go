package plan

import (
	"maps"
	"path/filepath"
	"slices"

	"holdfast/internal/host/units"
	"holdfast/internal/release/manifest"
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
	m := p.Planning.Release.Manifest
	needed := unitSet{}
	for _, s := range leftAlone {
		needed.addEnabledBy(surface.Actions(m, s))
	}
	for unit := range takenBack {
		delete(needed, unit)
	}
	for _, e := range p.Next.Entries {
		needed.addEnabledBy(e.Actions)
	}
	theirs := unitSet{}
	for _, e := range handedOver {
		theirs.addEnabledBy(e.Actions)
	}
	p.Next.Enabled = maps.Clone(p.Planning.Installed.Enabled)
	maps.DeleteFunc(p.Next.Enabled, func(unit string, byHoldfast bool) bool {
		return !needed[unit] && (!byHoldfast || theirs[unit] || m.IsUnmanaged("/etc/systemd/system/"+unit))
	})
	if p.Planning.Sys.Live() {
		p.Enabling = needed
		planLinks(p, theirs)
	}
}

// planLinks adds the actions that enable, disable and relink units.
func planLinks(p *Plan, theirs unitSet) {
	v := p.Planning
	changed := unitSet{}
	removed := unitSet{}
	for _, st := range p.Steps {
		if unit := unitOf(st); unit != "" {
			changed[unit] = true
			removed[filepath.Base(st.Target)] = removes(st)
		}
	}
	owed := unitSet{}
	owed.addEnabledBy(p.Actions)
	owe := func(a system.Action, surfaceID string) {
		if owed[a.Name] {
			return
		}
		owed[a.Name] = true
		p.Actions = append(p.Actions, a)
		p.Steps = append(p.Steps, &driver.Step{Change: txn.Change{Target: a.Name}, SurfaceID: surfaceID, Op: "update"})
	}
	// A file that was adopted, or built into an image, never changes, and its unit must still be enabled.
	for _, e := range p.Next.Entries {
		for _, a := range e.Actions {
			_, dealtWith := v.Installed.Enabled[a.Name]
			if a.Op == system.OpEnable && !dealtWith && v.Claimed[e.Target] != "" {
				owe(a, e.Surface)
			}
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(v.Installed.Enabled)) {
		if _, kept := p.Next.Enabled[unit]; kept && !p.Enabling[unit] {
			keepRunning := slices.Contains(v.Installed.FoundRunning, unit) && !removed[unit]
			owe(system.Action{Op: system.OpDisable, Name: unit, KeepRunning: keepRunning}, "")
			delete(p.Next.Enabled, unit)
			continue
		}
		// A unit's links follow its [Install] section, whichever surface changes that.
		hasNewFiles := changed[unit] || changed[units.TemplateOf(unit)]
		if hasNewFiles && !owed[unit] && !theirs[unit] {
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
		unit := unitOf(st)
		removed := unit != "" && removes(st) && !written[unit]
		if removed && units.IsLastTrace(txn.PathOf(st.Target)) {
			names = append(names, unit)
		}
	}
	return names
}

// orderActions adds the actions of the steps that drivers added last, and a reload
// of systemd if one is due, and puts all in order.
func orderActions(p *Plan, past *Progress) {
	for _, st := range slices.Concat(past.Made, p.Steps) {
		p.Actions = append(p.Actions, st.Actions...)
		if unitOf(st) != "" {
			p.Actions = append(p.Actions, system.Action{Op: system.OpDaemonReload})
		}
	}
	if p.Planning.Release != nil {
		planReboot(p, past)
	}
	if len(p.Actions) > 0 && p.Planning.Release != nil {
		p.Actions = system.Order(p.Actions, surface.Declared(p.Planning.Release.Manifest))
	}
	for _, a := range p.Actions {
		if !p.Planning.Sys.Runs(a) {
			p.Planning.Sys.Skip(a.String())
		}
	}
}
