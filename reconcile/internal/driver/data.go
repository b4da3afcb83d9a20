package driver

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/snapshot"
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

// decide returns the step that is shown for a data directory, if it needs one. Complete adds the others.
func (d *data) decide(job *dataJob) (steps []*Step, err error) {
	if trial := d.view.Trials.Trial; trial != nil {
		job.at.OnTrial, job.at.LastTrial = trial()
		job.at.Later = job.at.OnTrial && !d.view.RollingBack()
	}
	held, phase := job.data, changeData
	number, byHand := d.view.Trials.Restore[held.Out]
	job.from, _ = held.Snapshot()
	switch job.why = snapshot.TrialFailed; {
	case held.Unfinished:
		job.Op, phase = snapshot.Restore, recoverData
	case byHand:
		job.Op, job.why = snapshot.Restore, snapshot.ByHand
		job.from, err = held.Choose(number, job.Want.Number)
	case job.surface == nil:
		job.Op = held.DecideDrop(job.at)
	default:
		job.Op, err = held.Decide(job.Want.Number, job.at)
	}
	if err != nil {
		return nil, err
	}
	job.Settled = d.view.Release != nil && held.TrialIsOver(job.at, d.view.Repairing())
	if job.Op == snapshot.Unchanged && !job.Settled && held.Describes(job.Want) {
		return nil, nil
	}
	// What used the data under the last release may still be running.
	job.Users = system.DataUsers{Dir: held.Out, Names: slices.Clone(job.Want.Stop), ComposeFile: cmp.Or(job.Want.ComposeFile, held.ComposeFile)}
	for _, name := range held.Stop {
		if !slices.Contains(job.Users.Names, name) {
			job.Users.Names = append(job.Users.Names, name)
		}
	}
	st, diff := job.step(phase, AfterFiles), ""
	switch {
	case phase == recoverData:
		st.Op, st.Stage, st.EndsRound, diff = "restore", System, true, "undo a change that was interrupted\n"
	case job.Op == snapshot.Migrate:
		st.Op, diff = "update", fmt.Sprintf("take a snapshot, and migrate from schema %d to %d\n", held.Number, job.Want.Number)
		st.New.SHA256 = release.Hash([]byte(job.spec().Migrate))
	case job.Op == snapshot.Restore:
		st.Op, diff = "restore", fmt.Sprintf("set the data of schema %d aside, and restore the copy of %s, with schema %d\n", held.Number, job.from.Date(), job.from.Schema.Number)
	}
	st.Diff, job.main = func() string { return diff }, st
	d.jobs = append(d.jobs, job)
	return []*Step{st}, nil
}

// Complete plans the data that the release does not declare, and then the stopping and starting of all users.
func (d *data) Complete(ctx context.Context, draft *Draft) error {
	if d.sys.NoActions {
		return nil
	}
	if err := cmp.Or(d.checkOverlaps(), d.planUndeclared(draft)); err != nil {
		return err
	}
	// A surface that has to wait for an earlier round is planned twice.
	d.jobs = slices.DeleteFunc(d.jobs, func(job *dataJob) bool { return !slices.Contains(draft.Steps, job.main) })
	packages := slices.ContainsFunc(draft.Steps, func(st *Step) bool { return st.Stage == System && st.Driver != "" && st.Driver != manifest.Data })
	for _, job := range d.jobs {
		if job.surface != nil && job.Op != snapshot.Restore && !d.view.RollingBack() {
			job.arriving = draft
		}
		if job.Op == snapshot.Unchanged {
			continue
		}
		job.sharesDir = d.view.Claimed[job.Dir] != "" || d.view.Known[job.Dir] != nil || slices.ContainsFunc(d.view.Made, func(st *Step) bool { return st.Target == job.Dir })
		resume, err := d.resumeActions(ctx, job)
		if err != nil {
			return about(job.Want, err)
		}
		if job.main.Stage == System {
			job.main.Actions = append(job.main.Actions, resume...)
			continue
		}
		stop := job.step(stopForData, BeforeFiles)
		stop.Actions, stop.Alone = resume, true
		draft.Steps = append(draft.Steps, stop)
		if !packages {
			continue
		}
		if job.Op == snapshot.Migrate {
			stop.Fetch = job.data.CheckRoom
		}
		// A package's scripts restart its service, which would run the new program on the old data.
		if _, barred := d.sys.Barred[job.Users.Dir]; d.sys.Live() && !barred {
			bar := job.step(barUsers, System)
			bar.Actions, draft.Steps = resume, slices.Insert(draft.Steps, 0, bar)
		}
	}
	return nil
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

func (d *data) planUndeclared(draft *Draft) error {
	all, err := snapshot.All(d.sys.Host)
	if err != nil {
		d.view.Note(report.FromError(report.Warning, "data-record", err))
	}
	for _, held := range all {
		if _, byHand := d.view.Trials.Restore[held.Out]; d.declared[held.Out] != "" || d.view.Release == nil && !byHand {
			continue
		}
		steps, err := d.decide(&dataJob{data: held, dataChange: dataChange{Dir: held.Out, Want: snapshot.Want{Surface: held.Surface}}})
		if err != nil {
			return fmt.Errorf("%s: %w", held.ID, err)
		}
		draft.Steps = append(draft.Steps, steps...)
	}
	return nil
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
