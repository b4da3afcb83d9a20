package packages

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"holdfast/internal/base/report"
	"holdfast/internal/host/apt"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/txn"
)

// Complete plans the runs of apt and dpkg.
func (p *packages) Complete(ctx context.Context, d driver.Draft) (added driver.Addition, err error) {
	if p.Release() == nil {
		return added, nil
	}
	if p.release == nil && !p.host().InUse() && !apt.HasLocks(p.Release().Dir) {
		return added, nil
	}
	if err := p.planEnds(ctx); err != nil {
		return added, err
	}
	p.noteSpared()
	runs, err := p.planRuns(ctx, d)
	if err != nil {
		return added, err
	}
	if p.release.IsLocked() {
		if runs, err = p.withLock(ctx, d, runs, &added); err != nil {
			return added, err
		}
	}
	if p.back != nil {
		runs = append(runs, p.back)
		added.Steps = append(added.Steps, p.back)
		p.oweActions(d, p.back)
	}
	added.Steps = append(added.Steps, p.showAbsences(d, runs)...)
	if p.last != nil {
		if len(runs) > 0 {
			p.last.Fetch = nil // it depends on what the steps before it do
		}
		runs = append(runs, p.last)
		added.Steps = append(added.Steps, p.last)
		p.oweActions(d, p.last)
	}
	p.deferRestarts(d, runs)
	p.restartStale(ctx, runs)
	guards, err := aroundPackages(ctx, p.View, d, runs)
	added.Steps = append(added.Steps, guards...)
	return added, err
}

// planRuns makes one run of apt of the surfaces in each round, and returns the steps of those runs. Only the first
// can be worked out for certain. The others are previewed, and their downloads made, before anything changes.
func (p *packages) planRuns(ctx context.Context, d driver.Draft) ([]*driver.Step, error) {
	begun := p.Made().Any(func(st driver.Step) bool { return st.Driver == manifest.Package })
	shown := map[string]bool{}
	var runs, pending []*driver.Step
	for _, surfaces := range d.InRounds(d.Among(p.unfulfilled)) {
		// The first surface's step makes the run. The others stay for their actions.
		for _, st := range surfaces {
			st.Cancel()
		}
		if p.back != nil || p.RollingBack() { // that step fulfils every surface that it can
			continue
		}
		run := surfaces[0]
		first := len(runs) == 0
		if begun && !first {
			run.Driver = manifest.Package
			run.Op = "update"
			runs = append(runs, run)
			continue
		}
		soFar := slices.Concat(pending, surfaces)
		round := p.roundFor(soFar)
		step, err := p.preview(ctx, round, run)
		if step == nil {
			continue
		}
		if err := p.judgePreview(ctx, d, surfaces, first, err); err != nil {
			return nil, err
		}
		pending = soFar
		runs = append(runs, run)
		if !first {
			run.Fetch = p.prefetchFor(soFar, round)
		} else if run.Fetch != nil {
			run.Fetch = p.fetchFor(surfaces, run.Fetch)
		}
		// A later run's preview repeats the packages of those before it.
		run.Parts = slices.DeleteFunc(run.Parts, func(part *driver.Step) bool { return shown[part.Target] })
		for _, part := range run.Parts {
			shown[part.Target] = true
		}
	}
	return runs, nil
}

// fetchFor returns the Fetch of the first run, which says whose failure it is if fetch fails.
func (p *packages) fetchFor(surfaces []*driver.Step, fetch func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := p.awaitSources(ctx, surfaces); err != nil {
			return err
		}
		return p.attribute(ctx, surfaces, fetch(ctx))
	}
}

// prefetchFor returns the Fetch of a later run, which only downloads.
func (p *packages) prefetchFor(surfaces []*driver.Step, round *apt.Round) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx = report.During(ctx, "fetching packages")
		err := p.hide(round.Prefetch(ctx))
		return p.attribute(ctx, surfaces, err)
	}
}

func (p *packages) roundFor(surfaces []*driver.Step) *apt.Round {
	ids := make([]string, len(surfaces))
	for i, st := range surfaces {
		ids[i] = st.SurfaceID
	}
	return p.release.For(ids...)
}

// judgePreview returns a preview's error if nothing that comes before the run can mend it, and otherwise warns of it.
func (p *packages) judgePreview(
	ctx context.Context,
	d driver.Draft,
	surfaces []*driver.Step,
	first bool,
	err error,
) error {
	if err == nil {
		return nil
	}
	failing := surfaces[0]
	if first {
		failing = surfaces[p.firstToFail(ctx, surfaces, (*apt.Round).Preview)]
	}
	sourcesChange := d.Any(func(st driver.Step) bool { return st.Ordering().Gives(order.PackageSource) })
	if first && report.ReleaseAtFault(err) && !failing.Surface.FailSoft && !sourcesChange {
		return fmt.Errorf("%s: %w", failing.SurfaceID, err)
	}
	p.noteUnresolved(failing.SurfaceID, err)
	return nil
}

func (p *packages) noteUnresolved(subject string, err error) {
	const format = "%s: the plan lacks versions and dependencies, since as the host is now, %v"
	unresolved := report.Warnf("packages-unresolved", format, subject, err)
	p.Note(unresolved.Then("a converge tries again, and refreshes apt's lists if they lack a package"))
}

// awaitSources ends a run after a surface whose .deb adds a repository. apt would otherwise
// take the later surfaces' packages from another repository that has their names.
func (p *packages) awaitSources(ctx context.Context, surfaces []*driver.Step) error {
	for i, next := range surfaces[1:] {
		if id := surfaces[i].SurfaceID; p.release.BringsSources(ctx, id) {
			err := fmt.Errorf("it has to wait for the repository that %s adds", id)
			return &driver.SurfaceError{Surface: next.Surface, Wait: true, Err: err}
		}
	}
	return nil
}

// attribute says which of a run's surfaces a failure to fetch belongs to.
func (p *packages) attribute(ctx context.Context, surfaces []*driver.Step, err error) error {
	if err == nil || len(surfaces) == 1 || ctx.Err() != nil {
		return err
	}
	probe := (*apt.Round).Fetch
	if report.ReleaseAtFault(err) { // the lists are fresh by now, and no download is needed to tell
		probe = (*apt.Round).Preview
	}
	failing := p.firstToFail(ctx, surfaces, probe)
	// An earlier surface's package may add this one's repository.
	wait := failing > 0 && p.roundFor(surfaces[:failing+1]).Prefetch(ctx) == nil
	return &driver.SurfaceError{Surface: surfaces[failing].Surface, Wait: wait, Err: err}
}

// firstToFail returns the index of the first surface that apt cannot fulfil along with those before it.
// It cannot fulfil them all.
func (p *packages) firstToFail(
	ctx context.Context,
	surfaces []*driver.Step,
	probe func(*apt.Round, context.Context) (*apt.Change, error),
) int {
	fails := func(last int) bool {
		_, err := probe(p.roundFor(surfaces[:last+1]), ctx)
		return err != nil
	}
	// A mirror that is down fails the very first, and each try may be slow.
	if len(surfaces) == 1 || fails(0) {
		return 0
	}
	return 1 + sort.Search(len(surfaces)-2, func(i int) bool { return fails(i + 1) })
}

// oweActions gives a step that has no surface the actions of the surfaces whose packages it changes.
func (p *packages) oweActions(d driver.Draft, st *driver.Step) {
	touched := p.touched(st)
	for e := range d.Entries() {
		if e.Driver == manifest.Package && slices.Contains(touched, e.Surface) {
			st.Actions = append(st.Actions, e.Actions...)
		}
	}
	for dropped := range d.Steps() {
		if dropped.Surface == nil && dropped.Driver == "" && slices.Contains(touched, dropped.SurfaceID) {
			st.Actions = append(st.Actions, dropped.Actions...)
		}
	}
}

// showAbsences shows the removal of each path that is newly declared absent, and that
// a package which is yet to be installed may bring. The plan after that round knows.
func (p *packages) showAbsences(d driver.Draft, runs []*driver.Step) (steps []*driver.Step) {
	installs := func(run *driver.Step) bool {
		return slices.ContainsFunc(run.Parts, func(part *driver.Step) bool { return part.New.Exists })
	}
	if !slices.ContainsFunc(runs, installs) {
		return nil
	}
	planned := map[string]bool{}
	for st := range d.Steps() {
		planned[st.Target] = true
	}
	for _, s := range p.Release().Manifest.Surfaces {
		if s.Kind != manifest.Absent {
			continue
		}
		target, err := p.Places.Resolve(s.Out)
		newlyDeclared := err == nil && p.ClaimedBy(target) == s.ID && p.Known(target) == nil
		if newlyDeclared && !planned[target] {
			steps = append(steps, &driver.Step{
				Change:    txn.Change{Target: target},
				SurfaceID: s.ID,
				Op:        "remove",
				Diff:      func() string { return "it is not there now, and is removed if a package brings it\n" },
			})
		}
	}
	return steps
}
