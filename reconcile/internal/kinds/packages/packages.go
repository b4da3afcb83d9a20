// Package packages holds the driver of Debian packages, and the one that guards managed paths while dpkg runs.
package packages

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/apt"
	"holdfast/internal/host/boot"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// packages makes one step of each run of apt or dpkg: one that rolls packages back, one for the surfaces of
// each round or else for the lock alone, and one after the files for what is dropped.
// A step's Detail is an apt.Change.
type packages struct {
	driver.Idle
	driver.View
	// release is nil until something asks for it.
	release *apt.Release
	// openErr is why the release's packages cannot be known.
	openErr error
	// back and last are the first and the last step, if they have anything to do.
	// They are planned once every surface is compared.
	back, last *driver.Step
	planned    bool
	// unfulfilled has a step for each surface that the host does not fulfil.
	unfulfilled []*driver.Step
	// marksOnly holds the parts of the last step that change only apt's mark, for which no action is owed.
	marksOnly map[string]bool
	// waiting names the units whose files change only after the packages.
	waiting []string
}

// New returns the driver of packages.
func New(v driver.View) driver.Driver { return &packages{View: v, marksOnly: map[string]bool{}} }

// Describe names a surface of packages.
func Describe(w *driver.Want) string { return "the packages of " + w.Surface.ID }

// The targets of the steps that belong to no surface.
const (
	backTarget    = "packages-back:all"
	lockedTarget  = "packages-locked:all"
	droppedTarget = "packages-dropped:all"
)

// partPrefix and a package's name are the target under which a plan shows that package.
const partPrefix = "package:"

func (p *packages) host() *apt.Host {
	return &apt.Host{
		Store:    p.Sys.Host.State("packages"),
		Versions: p.Sys.Host.Versions(),
		Note:     p.note,
		Save:     p.save,
		Managed:  p.managed,
		Waiting:  p.waiting,
		Spare:    p.spare,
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
	if err != nil || !state.Exists {
		return err
	}
	_, err = driver.Save(ctx, p.Sys.Host, path, state, driver.SavedEdit)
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

// open reads what the release and those before it have asked for, once.
func (p *packages) open() error {
	if p.release != nil {
		return p.openErr
	}
	opened, err := p.host().Open(p.Release().Dir, p.earlierReleases())
	p.release = opened
	if err != nil {
		return err
	}
	p.release.Repairing = p.Repairing()
	p.release.RollingBack = p.RollingBack()
	p.openErr = p.readLock()
	return p.openErr
}

// earlierReleases returns the releases that have run here, but for those that this one goes back from.
func (p *packages) earlierReleases() []string {
	var earlier []string
	for _, dir := range p.ReleasesRun() {
		if p.Repairing() || !p.IsNewer(dir) {
			earlier = append(earlier, dir)
		}
	}
	return earlier
}

func (p *packages) Compare(ctx context.Context, w *driver.Want, _ *record.Entry) (driver.Outcome, error) {
	s := w.Surface
	spec := s.Spec.(*manifest.PackageSpec)
	if err := p.open(); err != nil {
		return driver.Outcome{}, driver.Final{Err: err}
	}
	fulfilled, err := p.release.Add(ctx, apt.Surface{
		ID:       s.ID,
		Packages: spec.Packages,
		Remove:   spec.Remove,
		Debs:     p.Release().FromDir(spec.Debs),
		Timeout:  s.Timeout,
		Optional: s.FailSoft,
	})
	if err != nil {
		return driver.Outcome{}, driver.Final{Err: err}
	}
	o := driver.Outcome{Entry: record.Entry{Driver: w.Driver, Target: w.Target}, Watch: apt.StatusFile}
	if !fulfilled {
		// Complete fills it in, since apt must know what the other surfaces want.
		st := runStep(w.Target, order.System)
		st.Driver = w.Driver
		st.Op = "update"
		o.Steps = []*driver.Step{st}
		p.unfulfilled = append(p.unfulfilled, st)
	}
	return o, nil
}

// runStep returns a step that is to become a run of apt or dpkg.
func runStep(target string, stage order.Stage) *driver.Step {
	return &driver.Step{
		Change:   txn.Change{Target: target},
		Stage:    stage,
		Provides: []order.Thing{{Sort: order.Packages}},
	}
}

// Drop returns a step that only collects the surface's actions, if any package of the surface is about to change.
func (p *packages) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	if err := p.planEnds(ctx); err != nil {
		return driver.Outcome{}, err
	}
	touched := slices.Concat(p.touched(p.back), p.touched(p.last))
	if !slices.Contains(touched, e.Surface) {
		return driver.Outcome{}, nil
	}
	return driver.Outcome{Steps: []*driver.Step{{Change: txn.Change{Target: e.Target}}}}, nil
}

// planEnds plans the steps that belong to no surface.
func (p *packages) planEnds(ctx context.Context) error {
	if err := p.open(); err != nil {
		return err
	}
	if p.planned {
		return nil
	}
	p.planned = true
	for _, s := range p.Release().Manifest.Surfaces {
		if s.Kind == manifest.Package {
			p.release.Skip(s.ID)
		}
	}
	p.skipMoved()
	if round := p.release.Back(); round != nil && !p.wentBack() {
		// What cannot be worked out now is reported by Fetch.
		p.back, _ = p.preview(ctx, round, runStep(backTarget, order.System))
	}
	round := p.release.Last()
	if round == nil {
		return nil
	}
	last, err := p.preview(ctx, round, runStep(droppedTarget, order.Drops))
	p.last = last
	return err
}

// wentBack reports whether an earlier round was the one that goes back as far as it can.
func (p *packages) wentBack() bool {
	return p.Made().Any(func(st driver.Step) bool { return st.Target == backTarget })
}

// preview makes st the step for a round. It returns nil if the round has nothing to do.
func (p *packages) preview(ctx context.Context, round *apt.Round, st *driver.Step) (*driver.Step, error) {
	change, err := round.Preview(ctx)
	err = p.hide(err)
	if change == nil {
		return nil, err
	}
	st.Driver = manifest.Package
	p.fill(st, change)
	if len(change.Moves) > 0 || change.Back || err != nil {
		st.Fetch = func(ctx context.Context) error {
			change, err := round.Fetch(report.During(ctx, "fetching packages"))
			if err != nil {
				return p.hide(err)
			}
			p.fill(st, change)
			return nil
		}
	}
	return st, err
}

// fill has a step make a change, which may be nil, and show each package in it.
func (p *packages) fill(st *driver.Step, change *apt.Change) {
	st.Op = ""
	st.Parts = nil
	st.Boot = nil
	st.Detail, _ = json.Marshal(change) // it holds only strings, numbers and lists
	if change == nil {
		return
	}
	st.Boot = func(ctx context.Context, to *boot.Change) { p.addToBoot(ctx, to, change) }
	surfaces := p.release.Surfaces()
	for _, m := range change.Moves {
		from := txn.State{Exists: m.Old.Version != ""}
		to := txn.State{Exists: m.New.Version != ""}
		part := driver.NewStep("", partPrefix+m.Name, from, to)
		part.Drift = p.release.Drifted(m.Name)
		part.SurfaceID = st.SurfaceID
		if named := surfaces[m.Name]; len(named) > 0 && !slices.Contains(named, st.SurfaceID) {
			part.SurfaceID = named[0]
		}
		part.Optional = p.release.IsOptional(part.SurfaceID)
		part.Diff = func() string { return m.String() + "\n" }
		p.marksOnly[part.Target] = m.MarksOnly()
		st.Op = "update"
		st.Parts = append(st.Parts, part)
	}
}

// touched returns the surfaces that name a package which the step changes.
func (p *packages) touched(st *driver.Step) []string {
	if st == nil {
		return nil
	}
	var ids []string
	surfaces := p.release.Surfaces()
	for _, part := range st.Parts {
		if st == p.last && p.marksOnly[part.Target] {
			continue
		}
		ids = append(ids, surfaces[strings.TrimPrefix(part.Target, partPrefix)]...)
	}
	return ids
}
