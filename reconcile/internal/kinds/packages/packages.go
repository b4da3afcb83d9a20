// Package packages holds the driver of Debian packages, and the one that guards managed paths while dpkg runs.
package packages

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"holdfast/internal/apt"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// packages makes one step of each run of apt or dpkg: one that rolls packages back, one for
// the surfaces of each round, and one after the files for what is dropped. A step's Detail is an apt.Change.
type packages struct {
	driver.Idle
	driver.View
	// release is nil until something asks for it.
	release *apt.Release
	// back and last are the first and the last step, if they have anything to do. They are planned once every surface is compared.
	back, last *driver.Step
	planned    bool
	// unfulfilled has a step for each surface that the host does not fulfil.
	unfulfilled []*driver.Step
	// marksOnly holds the parts of the last step that change only apt's mark, for which no action is owed.
	marksOnly map[string]bool
}

// New returns the driver of packages.
func New(v driver.View) driver.Driver { return &packages{View: v, marksOnly: map[string]bool{}} }

// The targets of the steps that belong to no surface.
const backTarget, droppedTarget = "packages-back:all", "packages-dropped:all"

// partPrefix and a package's name are the target under which a plan shows that package.
const partPrefix = "package:"

func (p *packages) host() *apt.Host {
	return &apt.Host{
		Store: p.Sys.Host.State("packages"), Versions: p.Sys.Host.Versions(),
		Note: p.note, Save: p.save, Managed: p.managed,
	}
}

// note passes on a finding once, since each plan of a converge may come to it again.
func (p *packages) note(f report.Finding) {
	f.Message = p.Sys.Hider.Hide(f.Message)
	if !slices.Contains(p.Sys.Findings, f) {
		p.Sys.Note(f)
	}
}

// save keeps what a package's scripts have made at a path.
func (p *packages) save(ctx context.Context, path string) error {
	state, err := driver.ReadPath(ctx, p.Sys.Host.Path(path))
	if err == nil && state.Exists {
		_, err = driver.Save(ctx, p.Sys.Host, path, state, driver.SavedEdit)
	}
	return err
}

// managed returns the paths that the release claims, and whether it claims each as a whole.
func (p *packages) managed() map[string]bool {
	paths := map[string]bool{}
	for target := range p.Claims() {
		if path := txn.PathOf(target); path != "" {
			paths[path] = paths[path] || path == target
		}
	}
	return paths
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
		earlier := slices.DeleteFunc(p.ReleasesRun(), func(dir string) bool {
			return dir == "" || !p.Repairing() && p.IsNewer(dir)
		})
		if p.release, err = p.host().Open(p.Release().Dir, earlier); err != nil {
			return err
		}
		p.release.Repairing = p.Repairing()
		p.release.RollingBack = p.RollingBack()
	}
	return err
}

func (p *packages) Compare(ctx context.Context, w *driver.Want, _ *record.Entry) (driver.Outcome, error) {
	s, spec := w.Surface, w.Surface.Spec.(*manifest.PackageSpec)
	if !p.Sys.Live() {
		return driver.Outcome{}, driver.Skipped("the packages of " + s.ID)
	}
	if err := p.open(); err != nil {
		return driver.Outcome{}, driver.Firm{Err: err}
	}
	fulfilled, err := p.release.Add(ctx, apt.Surface{ID: s.ID, Packages: spec.Packages, Remove: spec.Remove, Debs: spec.Debs, Timeout: s.Timeout})
	if err != nil {
		return driver.Outcome{}, driver.Firm{Err: err}
	}
	o := driver.Outcome{Entry: record.Entry{Driver: w.Driver, Target: w.Target}, Watch: apt.StatusFile}
	if !fulfilled {
		// Complete fills it in, since apt must know what the other surfaces want.
		st := runStep(w.Target, order.System)
		st.Driver, st.Op = w.Driver, "update"
		o.Steps, p.unfulfilled = []*driver.Step{st}, append(p.unfulfilled, st)
	}
	return o, nil
}

// runStep returns a step that is to become a run of apt or dpkg.
func runStep(target string, stage order.Stage) *driver.Step {
	return &driver.Step{
		Change:   txn.Change{Target: target},
		Stage:    stage,
		Needs:    []order.Thing{{Sort: order.PackageSource}, {Sort: order.StoppedUsers}, {Sort: order.Guard}},
		Provides: []order.Thing{{Sort: order.Packages}},
	}
}

// Drop returns a step that only collects the surface's actions, if any package of the surface is about to change.
func (p *packages) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	if !p.Sys.Live() {
		return driver.Outcome{Entry: e}, nil
	}
	if err := p.planEnds(ctx); err != nil || !slices.Contains(slices.Concat(p.touched(p.back), p.touched(p.last)), e.Surface) {
		return driver.Outcome{}, err
	}
	return driver.Outcome{Steps: []*driver.Step{{Change: txn.Change{Target: e.Target}}}}, nil
}

// planEnds plans the steps that belong to no surface.
func (p *packages) planEnds(ctx context.Context) (err error) {
	if err := p.open(); err != nil || p.planned {
		return err
	}
	p.planned = true
	for _, s := range p.Release().Manifest.Surfaces {
		if s.Kind == manifest.Package {
			p.release.Skip(s.ID)
		}
	}
	// One round goes back as far as it can.
	wentBack := p.Made().Any(func(st driver.Step) bool { return st.Target == backTarget })
	if round := p.release.Back(); round != nil && !wentBack {
		// What cannot be worked out now is reported by Fetch.
		p.back, _ = p.preview(ctx, round, runStep(backTarget, order.System))
	}
	if round := p.release.Last(); round != nil {
		p.last, err = p.preview(ctx, round, runStep(droppedTarget, order.Drops))
	}
	return err
}

// preview makes st the step for a round. It returns nil if the round has nothing to do.
func (p *packages) preview(ctx context.Context, round *apt.Round, st *driver.Step) (*driver.Step, error) {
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
func (p *packages) fill(st *driver.Step, change *apt.Change) {
	st.Op, st.Parts = "", nil
	st.Detail, _ = json.Marshal(change) // it holds only strings, numbers and lists
	surfaces := p.release.Surfaces()
	for _, m := range cmp.Or(change, &apt.Change{}).Moves {
		part := driver.NewStep("", partPrefix+m.Name, txn.State{Exists: m.Old.Version != ""}, txn.State{Exists: m.New.Version != ""})
		part.SurfaceID, part.Drift = st.SurfaceID, p.release.Drifted(m.Name)
		if named := surfaces[m.Name]; len(named) > 0 && !slices.Contains(named, st.SurfaceID) {
			part.SurfaceID = named[0]
		}
		p.marksOnly[part.Target] = m.MarksOnly()
		part.Diff = func() string { return m.String() + "\n" }
		st.Op, st.Parts = "update", append(st.Parts, part)
	}
}

// touched returns the surfaces that name a package which the step changes.
func (p *packages) touched(st *driver.Step) (ids []string) {
	if st != nil {
		surfaces := p.release.Surfaces()
		for _, part := range st.Parts {
			if !p.marksOnly[part.Target] || st != p.last {
				ids = append(ids, surfaces[strings.TrimPrefix(part.Target, partPrefix)]...)
			}
		}
	}
	return ids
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

func (p *packages) Look(ctx context.Context, c *txn.Change) (differs string) {
	// Restore reports a change that cannot be read.
	_ = withChange(ctx, c, func(_ context.Context, change *apt.Change) error {
		differs = p.host().Look(change)
		return nil
	})
	return differs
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
