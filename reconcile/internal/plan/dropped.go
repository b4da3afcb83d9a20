package plan

import (
	"context"
	"os"
	"path/filepath"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// planDropped plans the targets that are in the record, and that no surface declares any more.
func planDropped(ctx context.Context, p *Plan, leftAlone []*manifest.Surface) error {
	v := p.Planning
	current := currentActions(p)
	var handedOver []record.Entry
	takenBack := unitSet{}
	for _, e := range v.Installed.Entries {
		path := txn.PathOf(e.Target)
		switch {
		case v.Claimed[e.Target] != "":
			dropServices(p, e, current)
		case path != "" && v.Release.Manifest.IsUnmanaged(path):
			// It is the operator's from now on, and is not even read.
			handedOver = append(handedOver, e)
		case p.Drivers[e.Driver] == nil, v.Skipped(e) && !cameLater(v, e):
			p.Next.Entries = append(p.Next.Entries, e)
		case e.Stays && !cameLater(v, e):
			// It is remembered, so that a later surface at this path neither shows it nor seeds it again.
			e.Actions = nil
			e.Dropped = true
			p.Next.Entries = append(p.Next.Entries, e)
			if v.Audit && e.Private {
				noteStayed(v, e)
			}
		default:
			if cameLater(v, e) {
				takenBack.addEnabledBy(e.Actions)
			}
			if err := drop(ctx, p, e, current); err != nil {
				return err
			}
		}
	}
	planEnables(p, handedOver, leftAlone, takenBack)
	return nil
}

// drop has an entry's driver take it back.
func drop(ctx context.Context, p *Plan, e record.Entry, current map[system.Action]bool) error {
	o, err := p.Drivers[e.Driver].Drop(ctx, e)
	if err != nil {
		return err
	}
	if o.Entry.Target != "" {
		p.Next.Entries = append(p.Next.Entries, o.Entry)
	}
	for _, st := range o.Steps {
		st.SurfaceID = e.Surface
		st.Actions = append(lastActions(e, current, p.Planning.Installed.Release), st.Actions...)
		p.Actions = append(p.Actions, st.Actions...)
		p.Steps = append(p.Steps, st)
	}
	return nil
}

// managedSince returns the release that first managed a target. Nothing can go back to before a host's
// first release, so its name is left out of the many entries that do not stay.
func managedSince(v *driver.Planning, target string, stays bool) string {
	if known := v.Known[target]; known != nil && !known.Dropped {
		return known.Since
	}
	if v.Installed.Release == "" && !stays {
		return ""
	}
	return v.Release.Dir
}

// cameLater reports whether an entry came with a release that the host is now going back from.
func cameLater(v *driver.Planning, e record.Entry) bool {
	return e.Since != "" && v.RollingBack() && v.IsNewer(e.Since)
}

// noteStayed reports a secret that is still on the host, though no surface keeps it up to date.
func noteStayed(v *driver.Planning, e record.Entry) {
	if _, err := os.Lstat(v.Sys.Host.Path(e.Target)); err == nil {
		const why = "%s is no longer managed, and stays because the dropped surface %s was a secret one"
		stays := report.Warnf("secret-stays", why, e.Target, e.Surface)
		v.Note(stays.Then("remove it by hand, or with a surface of kind absent"))
	}
}

// lastActions returns the actions that dropping an entry owes. Those that are not
// among the current ones run in the directory of the release that had them.
func lastActions(e record.Entry, current map[system.Action]bool, dir string) (actions []system.Action) {
	guard := ""
	for _, a := range e.Actions {
		if !current[a] {
			a.Dir = dir
			if a.Op == system.OpVerify {
				guard = a.Name
			} else {
				a.Guard = guard
			}
		}
		if a.Op != system.OpEnable {
			actions = append(actions, a)
		}
	}
	return actions
}

// dropServices repeats the earlier release's compose actions if their file
// changes, which stops the services that the file no longer has.
func dropServices(p *Plan, e record.Entry, current map[system.Action]bool) {
	for _, a := range e.Actions {
		if a.Op == system.OpCompose && !current[a] && a.File == e.Target && p.StagedFiles()[e.Target] != "" {
			a.Dir = p.Planning.Installed.Release
			p.Actions = append(p.Actions, a)
		}
	}
}

// skips returns a test of whether an entry belongs to a surface that is
// skipped, even if the surface's id has changed since the entry was written.
func skips(v *driver.Planning, leftAlone []*manifest.Surface) func(record.Entry) bool {
	ids := map[string]bool{}
	outs := map[string]*manifest.Surface{}
	for _, s := range leftAlone {
		ids[s.ID] = true
		if out, err := v.Places.Resolve(s.Out); err == nil && s.Out != "" {
			outs[out] = s
		}
	}
	moved := movedAmong(v, leftAlone)
	return func(e record.Entry) bool {
		for out := e.Target; len(out) > 1 && len(outs) > 0; out = filepath.Dir(out) {
			if s := outs[out]; s != nil && mayProvide(v.Release, s, e.Target[len(out):]) {
				return true
			}
		}
		return ids[e.Surface] || ids[manifest.DeclaredID(e.Surface)] || moved(e)
	}
}

// movedAmong returns a test of whether an entry's surface has moved into or out of a component, to be one of these.
func movedAmong(v *driver.Planning, surfaces []*manifest.Surface) func(record.Entry) bool {
	if len(surfaces) == 0 {
		return func(record.Entry) bool { return false }
	}
	successor := v.Release.Manifest.Successors()
	byID := map[string]*manifest.Surface{}
	for _, s := range surfaces {
		byID[s.ID] = s
	}
	return func(e record.Entry) bool {
		s := byID[manifest.DeclaredID(successor(e.Surface))]
		return s != nil && s.MayHave(e.Target)
	}
}

// mayProvide reports whether a surface would write the path below its out, which is "" for out itself.
func mayProvide(rel *release.Release, s *manifest.Surface, below string) bool {
	source := s.Synced().Source
	if below == "" || manifest.IsURL(source) {
		return true
	}
	_, err := os.Stat(rel.Path(filepath.Join(source, below)))
	return source != "" && err == nil
}
