package driver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/internal/snapshot"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// data keeps a service's data at the release's schema. It has no entry in the
// record, since what it knows must outlast a program that lacks this kind.
type data struct {
	dataSteps
	view *View
	// declared maps the out of each data surface that is planned to where it really is.
	declared map[string]string
}

func init() {
	register(manifest.Data, func(v *View) Driver {
		return &data{dataSteps: dataSteps{sys: v.Sys}, view: v, declared: map[string]string{}}
	})
}

func (d *data) Locate(w *Want) (string, error) {
	path, err := d.sys.Host.Resolve(w.Surface.Out)
	dir := d.sys.Host.HostPath(path)
	if err == nil && (manifest.HoldsOwnFiles(dir) || d.view.Release.Manifest.IsUnmanaged(dir)) {
		err = Firm{fmt.Errorf("%s is at %s, which is unmanaged or overlaps holdfast's own files", w.Surface.Out, dir)}
	}
	return dataTarget(dir), err
}

func (d *data) Compare(_ context.Context, w *Want, _ *record.Entry) (Outcome, error) {
	s, spec := w.Surface, w.Surface.Spec.(*manifest.DataSpec)
	if d.sys.NoActions {
		return Outcome{}, Skipped("the data in " + s.Out)
	}
	d.declared[s.Out] = txn.PathOf(w.Target)
	held, err := snapshot.Open(d.sys.Host, s.Out)
	if err != nil {
		return Outcome{}, Firm{err}
	}
	job := &dataJob{data: held, surface: s, dataChange: dataChange{Dir: txn.PathOf(w.Target), Want: snapshot.Want{
		Surface: snapshot.Surface{ID: s.ID, Out: s.Out, Stop: spec.Stop, ComposeFile: d.view.Release.Manifest.ComposeFile, Keep: *spec.Keep},
		Schema:  snapshot.Schema{Number: *spec.Schema, ReadableBy: *spec.ReadableBy},
	}}}
	steps, err := d.decide(job)
	if err != nil {
		return Outcome{}, Firm{err}
	}
	return Outcome{Steps: steps}, nil
}

// begunJobs returns, by out, the jobs that an earlier round of this converge has begun.
func (d *data) begunJobs() map[string]*dataJob {
	begun := map[string]*dataJob{}
	for _, st := range d.view.Made {
		if earlier, ok := st.By.(*data); ok {
			for _, job := range earlier.jobs {
				if job.barred || job.paused {
					begun[job.Want.Out] = job
				}
			}
		}
	}
	return begun
}

// decide returns the step that is shown for a data directory, if it needs one. Support adds the others.
func (d *data) decide(job *dataJob) ([]*Step, error) {
	begun := d.begunJobs()[job.Want.Out]
	if begun != nil && begun.paused {
		// The snapshot is taken, so the decision stands.
		surface := job.surface
		*job = *begun
		job.surface = cmp.Or(surface, begun.surface)
	} else if err := d.choose(job); err != nil {
		return nil, err
	}
	job.barred = begun != nil && begun.barred
	d.jobs = append(d.jobs, job)
	if job.Op == snapshot.Unchanged && !job.Settled && job.data.Describes(job.Want) {
		return nil, nil
	}
	return []*Step{job.mainStep()}, nil
}

// choose settles what is to happen to the data, and who uses it.
func (d *data) choose(job *dataJob) (err error) {
	if trial := d.view.Trials.Trial; trial != nil {
		job.at.OnTrial, job.at.LastTrial = trial()
		job.at.Later = job.at.OnTrial && !d.view.RollingBack()
	}
	held := job.data
	number, byHand := d.view.Trials.Restore[held.Out]
	job.from, _ = held.Snapshot()
	job.why = snapshot.TrialFailed
	switch {
	case held.Unfinished:
		job.Op, job.recovers = snapshot.Restore, true
	case byHand:
		job.Op, job.why = snapshot.Restore, snapshot.ByHand
		job.from, err = held.Choose(number, job.Want.Number)
	case job.surface == nil:
		job.Op = held.DecideDrop(job.at)
	default:
		job.Op, err = held.Decide(job.Want.Number, job.at)
	}
	job.Settled = d.view.Release != nil && held.TrialIsOver(job.at, d.view.Repairing())
	job.Server = job.spec().Server
	// What used the data under the last release may still be running.
	job.Users = system.DataUsers{Dir: held.Out, Names: slices.Clone(job.Want.Stop), ComposeFile: cmp.Or(job.Want.ComposeFile, held.ComposeFile)}
	for _, name := range held.Stop {
		if !slices.Contains(job.Users.Names, name) {
			job.Users.Names = append(job.Users.Names, name)
		}
	}
	return err
}

// Complete plans the data that the release does not declare.
func (d *data) Complete(context.Context, Draft) (added Addition, err error) {
	if d.sys.NoActions {
		return added, nil
	}
	if err := d.checkOverlaps(); err != nil {
		return added, err
	}
	added.Steps, err = d.planUndeclared()
	return added, err
}

// Support plans the stopping and the starting of the data's users.
func (d *data) Support(ctx context.Context, draft Draft) (added Addition, err error) {
	// A package's scripts restart its service, and so may a change to an account.
	disturbed := draft.Any(func(st Step) bool { return st.ordering().Wants(order.StoppedUsers) })
	early := draft.Any(func(st Step) bool { return st.Stage.Early() && st.ordering().Wants(order.StoppedUsers) })
	var serving []*Step
	for _, job := range d.jobs {
		d.meet(job, draft)
		steps, err := d.around(ctx, job, disturbed)
		if err != nil {
			return added, about(job.Want, err)
		}
		added.Steps = append(added.Steps, steps...)
		if early && job.stopsEarly() {
			serving = append(serving, job.step(serveData, order.BeforeFiles))
		}
	}
	// A server may write to the data of several surfaces, so it starts only after every snapshot.
	added.Steps = append(added.Steps, serving...)
	return added, nil
}

// meet tells a job what it has to know of the rest of the plan.
func (d *data) meet(job *dataJob, draft Draft) {
	job.arriving = nil
	if job.surface != nil && job.Op != snapshot.Restore && !d.view.RollingBack() {
		job.arriving = &draft
	}
	madeEarlier := slices.ContainsFunc(d.view.Made, func(st *Step) bool { return st.Target == job.Dir })
	job.sharesDir = d.view.Claimed[job.Dir] != "" || d.view.Known[job.Dir] != nil || madeEarlier
}

// around returns the steps that keep a job's users from starting until the host is all new, or all old again.
func (d *data) around(ctx context.Context, job *dataJob, disturbed bool) (steps []*Step, err error) {
	changes := job.Op != snapshot.Unchanged
	hasUsers := d.sys.Live() && len(job.Users.Names) > 0
	bars := disturbed && hasUsers && !job.barred && !job.paused && (changes || job.surface != nil)
	if !changes && !bars && !job.barred {
		return nil, nil
	}
	resume, err := d.resumeActions(ctx, job)
	if err != nil {
		return nil, err
	}
	if job.recovers {
		job.main.Actions = append(job.main.Actions, resume...)
		return nil, nil
	}
	if bars {
		steps = append(steps, job.step(barUsers, order.BeforeFiles))
	}
	job.AfterBar = bars || job.barred
	if changes && !job.paused {
		steps = append(steps, job.step(stopForData, order.BeforeFiles))
	}
	if !changes {
		resume = system.OnlyIfStopped(resume)
	}
	for _, st := range steps {
		st.Actions = resume
	}
	return append(steps, job.step(admitUsers, order.Last)), nil
}

// resumeActions starts the users again. One that only an earlier release names cannot fail this one.
func (d *data) resumeActions(ctx context.Context, job *dataJob) ([]system.Action, error) {
	actions, err := system.ResumeActions(ctx, d.sys, job.Users)
	for i, a := range actions {
		if a.Op == system.OpCompose && d.view.Release != nil && (job.surface == nil || !slices.Contains(job.Want.Stop, manifest.ComposePrefix+a.Name)) {
			actions[i].Dir = d.view.Installed.Release
		}
	}
	return actions, err
}

func (d *data) planUndeclared() (steps []*Step, err error) {
	all, err := snapshot.All(d.sys.Host)
	if err != nil {
		d.view.Note(report.FromError(report.Warning, "data-record", err))
	}
	jobs := map[string]*dataJob{}
	for _, held := range all {
		if _, byHand := d.view.Trials.Restore[held.Out]; d.view.Release != nil || byHand {
			jobs[held.Out] = &dataJob{data: held, dataChange: dataChange{Dir: held.Out, Want: snapshot.Want{Surface: held.Surface}}}
		}
	}
	// What an earlier round has begun is finished, even if its surface is skipped by now.
	for out, begun := range d.begunJobs() {
		jobs[out] = &dataJob{data: begun.data, surface: begun.surface, dataChange: dataChange{Dir: begun.Dir, Want: begun.Want}}
	}
	for _, out := range slices.Sorted(maps.Keys(jobs)) {
		if d.declared[out] != "" {
			continue
		}
		more, err := d.decide(jobs[out])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", jobs[out].Want.ID, err)
		}
		steps = append(steps, more...)
	}
	return steps, nil
}

// checkOverlaps finds what the manifest's own check cannot: surfaces that this host's links lead into the data.
func (d *data) checkOverlaps() error {
	for out, dir := range d.declared {
		for target, id := range d.view.Claimed {
			if path := txn.PathOf(target); path != dir && layout.Within(path, dir) {
				err := fmt.Errorf("%s: the data in %s overlaps %s, which the surface %s manages", d.view.Claimed[dataTarget(dir)], out, path, id)
				return report.Hint(err, "a restore replaces all of a data directory, so give the data one of its own")
			}
		}
	}
	return nil
}
