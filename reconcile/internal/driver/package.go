package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/apt"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// packages makes one step of each run of apt or dpkg: one that rolls packages back,
// one for each surface, and one after the files for what is dropped. A step's Detail is an apt.Change.
type packages struct {
	Idle
	*View
	// release is nil until something asks for it.
	release *apt.Release
	// back and last are the first and the last step, if they have anything to do. They are planned once every surface is compared.
	back, last *Step
	planned    bool
}

func init() { register(manifest.Package, func(v *View) Driver { return &packages{View: v} }) }

// The targets of the steps that belong to no surface.
const backTarget, droppedTarget = "packages-back:all", "packages-dropped:all"

// partPrefix and a package's name are the target under which a plan shows that package.
const partPrefix = "package:"

func (p *packages) host() *apt.Host {
	return &apt.Host{Store: p.Sys.Host.State("packages"), Note: func(f report.Finding) {
		f.Message = p.Sys.Hider.Hide(f.Message)
		p.Sys.Note(f)
	}}
}

// hide takes secrets out of what apt and dpkg printed, such as a token in a mirror's address.
func (p *packages) hide(err error) error {
	if err == nil {
		return nil
	}
	return report.Reword(err, p.Sys.Hider.Hide(err.Error()))
}

func (p *packages) open() (err error) {
	if p.release == nil {
		// The record's cache has a key for each release that has run here and is still on the disk.
		earlier := slices.DeleteFunc(append(slices.Collect(maps.Keys(p.Installed.Cache)), p.Installed.Release), func(dir string) bool {
			return dir == "" || !p.Repairing() && p.IsNewer(dir)
		})
		p.release, err = p.host().Open(p.Release.Dir, earlier)
	}
	return err
}

func (p *packages) Compare(ctx context.Context, w *Want, _ *record.Entry) (Outcome, error) {
	s, spec := w.Surface, w.Surface.Spec.(*manifest.PackageSpec)
	if !p.Sys.Live() {
		return Outcome{}, Skipped("the packages of " + s.ID)
	}
	if err := p.open(); err != nil {
		return Outcome{}, Firm{err}
	}
	fulfilled, err := p.release.Add(ctx, apt.Surface{ID: s.ID, Packages: spec.Packages, Remove: spec.Remove, Debs: spec.Debs, Timeout: s.Timeout})
	if err != nil {
		return Outcome{}, Firm{err}
	}
	o := Outcome{Entry: record.Entry{Driver: w.Driver, Target: w.Target}, Watch: apt.StatusFile}
	if !fulfilled {
		// Complete fills it in, since apt must know what the other surfaces want.
		o.Steps = []*Step{{Change: txn.Change{Driver: w.Driver, Target: w.Target}, Stage: System, EndsRound: true, Op: "update"}}
	}
	return o, nil
}

// Drop returns a step that only collects the surface's actions, if any package of the surface is about to change.
func (p *packages) Drop(ctx context.Context, e record.Entry) (Outcome, error) {
	if !p.Sys.Live() {
		return Outcome{Entry: e}, nil
	}
	if err := p.planEnds(ctx); err != nil || !slices.Contains(slices.Concat(p.touched(p.back), p.touched(p.last)), e.Surface) {
		return Outcome{}, err
	}
	return Outcome{Steps: []*Step{{Change: txn.Change{Target: e.Target}}}}, nil
}

// planEnds plans the steps that belong to no surface.
func (p *packages) planEnds(ctx context.Context) (err error) {
	if err := p.open(); err != nil || p.planned {
		return err
	}
	p.planned = true
	for _, s := range p.Release.Manifest.Surfaces {
		if s.Kind == manifest.Package {
			p.release.Skip(s.ID)
		}
	}
	if round := p.release.Back(); round != nil {
		// What cannot be worked out now is reported by Fetch.
		p.back, _ = p.preview(ctx, round, &Step{Change: txn.Change{Target: backTarget}, Stage: System, EndsRound: true})
	}
	if round := p.release.Last(); round != nil {
		p.last, err = p.preview(ctx, round, &Step{Change: txn.Change{Target: droppedTarget}, Stage: Drops})
	}
	return err
}

// preview makes st the step for a round. It returns nil if the round has nothing to do.
func (p *packages) preview(ctx context.Context, round *apt.Round, st *Step) (*Step, error) {
	change, err := round.Preview(ctx)
	if err = p.hide(err); change == nil {
		return nil, err
	}
	st.Driver = manifest.Package
	if p.fill(st, change); len(change.Moves) > 0 || change.Back || err != nil {
		st.Fetch = func(ctx context.Context) error {
			change, err := round.Fetch(report.During(ctx, "fetching packages"))
			if err == nil {
				p.fill(st, change)
			}
			return p.hide(err)
		}
	}
	return st, err
}

// fill has a step make a change, which may be nil, and show each package in it.
func (p *packages) fill(st *Step, change *apt.Change) {
	st.Op, st.Parts = "", nil
	st.Detail, _ = json.Marshal(change) // it holds only strings, numbers and lists
	surfaces := p.release.Surfaces()
	for _, m := range cmp.Or(change, &apt.Change{}).Moves {
		part := newStep("", partPrefix+m.Name, txn.State{Exists: m.Old.Version != ""}, txn.State{Exists: m.New.Version != ""})
		part.SurfaceID, part.Drift = st.SurfaceID, p.release.Drifted(m.Name)
		if named := surfaces[m.Name]; len(named) > 0 && st.Surface == nil {
			part.SurfaceID = named[0]
		}
		part.Diff = func() string { return m.String() + "\n" }
		st.Op, st.Parts = "update", append(st.Parts, part)
	}
}

// touched returns the surfaces that name a package which the step changes.
func (p *packages) touched(st *Step) (ids []string) {
	if st != nil {
		surfaces := p.release.Surfaces()
		for _, part := range st.Parts {
			ids = append(ids, surfaces[strings.TrimPrefix(part.Target, partPrefix)]...)
		}
	}
	return ids
}

func (p *packages) Complete(ctx context.Context, d *Draft) error {
	if !p.Sys.Live() {
		return nil
	}
	if d.Next.Cache[d.Next.Release] == nil {
		d.Next.Cache[d.Next.Release] = []string{}
	}
	if p.release == nil && !p.host().InUse() {
		return nil
	}
	if err := p.planEnds(ctx); err != nil {
		return err
	}
	if err := p.planSurfaces(ctx, d); err != nil {
		return err
	}
	if p.back != nil {
		d.Steps = slices.Insert(d.Steps, 0, p.back)
		p.oweActions(d, p.back)
	}
	pending := slices.ContainsFunc(d.Steps, isPackageStep)
	if pending {
		placeSourcesFirst(d.Steps)
		p.showAbsences(d)
	}
	if p.last != nil {
		if pending {
			p.last.Fetch = nil // it depends on what the steps before it do
		}
		// A package's scripts may need its account, so packages are dropped first.
		d.Steps = slices.Insert(d.Steps, 0, p.last)
		p.oweActions(d, p.last)
	}
	return aroundPackages(ctx, p.View, d, pending)
}

// planSurfaces fills in the steps of the surfaces. Only the first can be worked out for
// certain. The others are previewed, and their downloads made, before anything changes.
func (p *packages) planSurfaces(ctx context.Context, d *Draft) error {
	begun, shown := slices.ContainsFunc(p.Made, isPackageStep), map[string]bool{}
	var pending []string
	for _, st := range d.Steps {
		if !isPackageStep(st) {
			continue
		}
		if p.back != nil { // that step fulfils every surface
			st.Driver, st.Op = "", ""
			continue
		}
		first := len(pending) == 0
		if pending = append(pending, st.SurfaceID); begun && !first {
			continue
		}
		round := p.release.For(pending...)
		step, err := p.preview(ctx, round, st)
		switch {
		case step == nil:
			st.Driver, st.Op, pending = "", "", pending[:len(pending)-1]
		case first && report.ReleaseAtFault(err) && !st.Surface.FailSoft && !slices.ContainsFunc(d.Steps, isSource):
			return fmt.Errorf("%s: %w", st.SurfaceID, err)
		case err != nil:
			p.Note(report.Warnf("packages-unresolved", "%s: the plan lacks versions and dependencies, since as the host is now, %v", st.SurfaceID, err).
				Then("a converge tries again, and refreshes apt's lists if they lack a package"))
		}
		if !first {
			st.Fetch = func(ctx context.Context) error {
				return p.hide(round.Prefetch(report.During(ctx, "fetching packages")))
			}
		}
		st.Parts = slices.DeleteFunc(st.Parts, func(part *Step) bool { return shown[part.Target] })
		for _, part := range st.Parts {
			shown[part.Target] = true
		}
	}
	return nil
}

// oweActions gives a step that has no surface the actions of the surfaces whose packages it changes.
func (p *packages) oweActions(d *Draft, st *Step) {
	touched := p.touched(st)
	for _, e := range d.Next.Entries {
		if e.Driver == manifest.Package && slices.Contains(touched, e.Surface) {
			st.Actions = append(st.Actions, e.Actions...)
		}
	}
	for _, dropped := range d.Steps {
		if dropped.Surface == nil && dropped.Driver == "" && slices.Contains(touched, dropped.SurfaceID) {
			st.Actions = append(st.Actions, dropped.Actions...)
		}
	}
}

// showAbsences shows the removal of each path that is newly declared absent, and that
// a package which is yet to be installed may bring. The plan after that round knows.
func (p *packages) showAbsences(d *Draft) {
	planned, installs := map[string]bool{}, false
	for _, st := range d.Steps {
		planned[st.Target] = true
		installs = installs || isPackageStep(st) && slices.ContainsFunc(st.Parts, func(part *Step) bool { return part.New.Exists })
	}
	for _, s := range p.Release.Manifest.Surfaces {
		if s.Kind != manifest.Absent || !installs {
			continue
		}
		if target, err := p.Places.Resolve(s.Out); err == nil && p.Claimed[target] == s.ID && p.Known[target] == nil && !planned[target] {
			d.Steps = append(d.Steps, &Step{
				Change: txn.Change{Target: target}, SurfaceID: s.ID, Op: "remove",
				Diff: func() string { return "it is not there now, and is removed if a package brings it\n" },
			})
		}
	}
}

// isSource reports whether a step changes, or shows a block that changes, where packages come from, or which keys apt trusts.
func isSource(st *Step) bool {
	path := txn.PathOf(st.Target)
	return path != "" && (layout.Within(path, "/etc/apt") || layout.Within(path, "/usr/share/keyrings"))
}

// placeSourcesFirst has apt's own files set before any package. Their directories get a round before them.
func placeSourcesFirst(steps []*Step) {
	dirs := slices.ContainsFunc(steps, func(st *Step) bool { return isSource(st) && st.New.IsDir() && !st.Old.IsDir() })
	for _, st := range steps {
		if isSource(st) && st.Postponed == nil && (st.Stage == Ways || !dirs) {
			st.Stage = Sources
		}
	}
}

// withChange calls do with the change that the journal holds, unless there is none.
func withChange(ctx context.Context, c *txn.Change, do func(context.Context, *apt.Change) error) error {
	var change *apt.Change
	if err := json.Unmarshal(c.Detail, &change); err != nil || change == nil {
		return err
	}
	return do(ctx, change)
}

func (p *packages) Set(ctx context.Context, c *txn.Change) error {
	defer p.Sys.FreeDaemons(ctx)
	return p.hide(withChange(report.During(ctx, "changing packages"), c, p.host().Apply))
}

func (p *packages) Restore(ctx context.Context, c *txn.Change) error {
	defer p.Sys.FreeDaemons(ctx)
	return p.hide(withChange(report.During(ctx, "putting packages back"), c, p.host().Undo))
}

// Clean prunes the cache after an undo. It must not do so while an earlier round may still be undone, which needs the cached packages.
func (p *packages) Clean(c *txn.Change, stands bool) error {
	if !stands && !c.Staged && c.Target != droppedTarget {
		p.tidy(true)
	}
	return nil
}

func (p *packages) Finish(context.Context) {
	if p.release != nil {
		p.tidy(false)
	}
}

func (p *packages) tidy(undone bool) {
	if err := p.host().Tidy(undone); err != nil {
		p.Sys.Note(report.Warnf("leftovers", "tidying up after the packages failed, and is left to the next converge: %v", err))
	}
}
