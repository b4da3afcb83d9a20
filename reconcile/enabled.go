package reconcile

import (
	"maps"
	"path/filepath"
	"slices"

	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// unitSet holds the names of units.
type unitSet map[string]bool

func (units unitSet) addEnabledBy(actions []system.Action) {
	for _, a := range actions {
		if a.Op == system.OpEnable {
			units[a.Name] = true
		}
	}
}

// planEnables enables what the release newly enables, and takes back what
// holdfast did for a unit that it no longer does. The units of entries that are
// handed over to the operator stay as they are.
func (p *plan) planEnables(handedOver []entry) {
	needed, theirs, owed := unitSet{}, unitSet{}, unitSet{}
	for _, e := range p.next.Entries {
		needed.addEnabledBy(e.Actions)
	}
	for _, e := range handedOver {
		theirs.addEnabledBy(e.Actions)
	}
	for _, s := range p.leftAlone {
		needed.addEnabledBy(surface.Actions(p.manifest, s))
	}
	p.next.Enabled = maps.Clone(p.installed.Enabled)
	maps.DeleteFunc(p.next.Enabled, func(unit string, byHoldfast bool) bool {
		return !needed[unit] && (!byHoldfast || theirs[unit] || p.manifest.IsUnmanaged("/etc/systemd/system/"+unit))
	})
	if !p.sys.Live() {
		return
	}
	owed.addEnabledBy(p.actions)
	owe := func(a system.Action, surfaceID string) {
		if !owed[a.Name] {
			owed[a.Name], p.actions = true, append(p.actions, a)
			p.shown = append(p.shown, Change{Surface: surfaceID, Path: a.Name, Op: "update"})
		}
	}
	// A file that was adopted, or built into an image, never changes, and its unit must still be enabled.
	for _, e := range p.next.Entries {
		for _, a := range e.Actions {
			if _, dealtWith := p.installed.Enabled[a.Name]; a.Op == system.OpEnable && !dealtWith && p.claimed[e.Target] != "" {
				owe(a, e.Surface)
			}
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(p.next.Enabled)) {
		if !needed[unit] {
			keep := slices.Contains(p.installed.FoundRunning, unit) && !p.removesUnitFile(unit)
			owe(system.Action{Op: system.OpDisable, Name: unit, KeepRunning: keep}, "")
			delete(p.next.Enabled, unit)
		}
	}
}

func (p *plan) removesUnitFile(unit string) bool {
	return slices.ContainsFunc(p.steps, func(st *step) bool {
		return st.Driver == txn.File && !st.New.Exists && isUnitFile(st.Target) && filepath.Base(st.Target) == unit
	})
}

// recordEnables notes how each unit stood when holdfast came to enable it.
func (p *plan) recordEnables(before survey) {
	next := &p.next
	next.FoundRunning = slices.DeleteFunc(slices.Clone(p.installed.FoundRunning), func(unit string) bool { return !next.Enabled[unit] })
	for _, a := range p.actions {
		if a.Op != system.OpEnable || !p.sys.Live() || next.Enabled[a.Name] {
			continue
		}
		if next.Enabled == nil {
			next.Enabled = map[string]bool{}
		}
		was := before.units[a.Name]
		if next.Enabled[a.Name] = !was.Enabled; was.Running && !was.Enabled {
			next.FoundRunning = append(next.FoundRunning, a.Name)
		}
	}
}
