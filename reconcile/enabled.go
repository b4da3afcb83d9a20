package reconcile

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"holdfast/internal/manifest"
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
	p.sys.Enabling = needed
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
	// A unit's links follow its [Install] section, whichever surface changes that.
	changed := unitSet{}
	for path := range p.stagedFiles() {
		changed[system.UnitOfFile(path)] = true
	}
	for _, unit := range slices.Sorted(maps.Keys(p.installed.Enabled)) {
		if !owed[unit] && !theirs[unit] && (changed[unit] || changed[system.TemplateOf(unit)]) {
			p.actions = append(p.actions, system.Action{Op: system.OpRelink, Name: unit})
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

// stagedFiles maps each file that the plan changes to where its new bytes are staged.
func (p *plan) stagedFiles() map[string]string {
	staged := map[string]string{}
	for _, st := range p.steps {
		if st.Driver == txn.File || st.Driver == txn.InPlace {
			staged[st.Target] = txn.Candidate(p.host, &st.Change)
		}
	}
	return staged
}

// declaredActions returns every action of the release in the order that they run
// in: those under actions, and then those written on surfaces.
func (p *plan) declaredActions() []system.Action {
	if len(p.actions)+len(p.steps) == 0 && p.installed.Release == p.sys.Dir {
		return nil
	}
	declared := surface.Actions(p.manifest, &manifest.Surface{Notify: p.manifest.ActionOrder})
	named := map[string]bool{}
	for _, a := range declared {
		named[a.String()] = true
	}
	for _, s := range p.manifest.Surfaces {
		own := surface.Actions(p.manifest, &manifest.Surface{Forms: s.Forms})
		declared = append(declared, slices.DeleteFunc(own, func(a system.Action) bool { return named[a.String()] })...)
	}
	return declared
}

// surveyServices decides which services will judge the change, and excuses those that fail already.
func (p *plan) surveyServices(ctx context.Context, s *survey) {
	watch, failing := p.sys.NewWatch(ctx, system.Arrival{
		Owed: p.actions, Declared: p.declaredActions(), Checks: p.next.Checks, ComposeFile: p.manifest.ComposeFile,
		Changed: slices.Collect(maps.Keys(p.stagedFiles())), Before: s.units, Previous: p.installed.Baseline.Watch,
	})
	s.watch, s.failing = watch, append(s.failing, failing...)
}
