// Package data holds the driver that takes snapshots of a service's data, migrates it and restores it.
package data

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// data keeps a service's data at the release's schema. It has no entry in the
// record, since what it knows must outlast a program that lacks this kind.
type data struct {
	dataSteps
	// declared holds the job of each data surface that is planned, by the surface's id.
	declared map[string]*dataJob
	// finder is made when it is first needed. unread is what it could not read.
	finder *snapshot.Finder
	unread error
}

// New returns the driver of data.
func New(v driver.View) driver.Driver {
	return &data{dataSteps: dataSteps{sys: v.Sys, view: v}, declared: map[string]*dataJob{}}
}

func (d *data) Locate(w *driver.Want) (string, error) {
	dir, err := d.places().locate(w.Surface.Out)
	return dataTarget(dir), err
}

func (d *data) places() dataPlaces { return dataPlaces{d.view} }

func (d *data) records() *snapshot.Finder {
	if d.finder != nil {
		return d.finder
	}
	d.finder = &snapshot.Finder{Host: d.sys.Host, Declared: map[string]bool{}}
	d.finder.Records, d.unread = snapshot.All(d.sys.Host)
	if d.view.Release() == nil || len(d.finder.Records) == 0 {
		return d.finder
	}
	for _, s := range d.view.Release().Manifest.Surfaces {
		if s.Kind == manifest.Data && s.IsWired() {
			d.finder.Declared[s.Out] = true
		}
	}
	return d.finder
}

// wantOf returns what a data surface asks for.
func (d *data) wantOf(s *manifest.Surface) snapshot.Want {
	spec := s.Spec.(*manifest.DataSpec)
	return snapshot.Want{
		Surface: snapshot.Surface{
			ID:          s.ID,
			Out:         s.Out,
			Also:        spec.Also,
			Stop:        spec.Stop,
			Keep:        *spec.Keep,
			ComposeFile: d.view.Release().Manifest.ComposeFile,
			NoLabelFile: !*spec.LabelFile,
		},
		Schema: snapshot.Schema{Number: *spec.Schema, ReadableBy: *spec.ReadableBy},
	}
}

func (d *data) Compare(_ context.Context, w *driver.Want, _ *record.Entry) (driver.Outcome, error) {
	s := w.Surface
	if d.sys.NoActions {
		return driver.Outcome{}, driver.Skipped("the data in " + s.Out)
	}
	want := d.wantOf(s)
	held, err := d.records().Find(want)
	if err != nil {
		return driver.Outcome{}, driver.Final{Err: err}
	}
	job := newDataJob(held, want, txn.PathOf(w.Target))
	job.surface = s
	steps, err := d.decide(job)
	if err != nil {
		return driver.Outcome{}, driver.Final{Err: err}
	}
	d.declared[s.ID] = job
	return driver.Outcome{Steps: steps}, nil
}

// begunJobs returns, by their records, the jobs that an earlier round of this converge has begun.
func (d *data) begunJobs() map[string]*dataJob {
	begun := map[string]*dataJob{}
	for st := range d.view.Made().Steps() {
		if earlier, ok := st.By.(*data); ok {
			for _, job := range earlier.jobs {
				if job.begun() {
					begun[job.Record] = job
				}
			}
		}
	}
	return begun
}

// decide returns the step that is shown for a data directory, if it needs one. Support adds the others.
func (d *data) decide(job *dataJob) ([]*driver.Step, error) {
	begun := d.begunJobs()[job.Record]
	if begun != nil && begun.paused {
		// The snapshot is taken, so the decision stands.
		surface := job.surface
		*job = *begun
		job.surface = cmp.Or(surface, begun.surface)
	} else if err := d.choose(job); err != nil {
		return nil, err
	}
	job.blocked = begun != nil && begun.blocked
	// A surface that has to wait for an earlier round is planned twice.
	d.jobs = slices.DeleteFunc(d.jobs, func(other *dataJob) bool {
		return other.Want.ID == job.Want.ID && other.Record == job.Record
	})
	d.jobs = append(d.jobs, job)
	if job.hasNothingToDo() {
		return nil, nil
	}
	return []*driver.Step{job.mainStep()}, nil
}

// choose settles what is to happen to the data, and who uses it.
func (d *data) choose(job *dataJob) (err error) {
	job.at.Installed = d.view.Release() != nil && d.view.Repairing()
	job.at.OnTrial = d.view.Trials().OnTrial
	job.at.LastTrial = d.view.Trials().LastTrial
	job.at.Later = job.at.OnTrial && !d.view.RollingBack()
	held := job.data
	number, asked := d.askedToRestore(held)
	job.from, _ = held.Snapshot()
	job.why = snapshot.TrialFailed
	if asked && !d.view.Trials().FallingBack {
		job.why = snapshot.ByHand
	}
	switch {
	case held.Unfinished:
		job.Op = snapshot.Restore
		job.recovers = true
	case asked:
		job.Op = snapshot.Restore
		job.from, err = held.Choose(number, job.Want.Number)
	case job.moveTo != "":
		job.Op = snapshot.Migrate
	case job.surface == nil:
		job.Op = held.DecideDrop(job.at)
	default:
		job.Op, err = held.Decide(job.Want.Number, job.at)
		if err == nil {
			err = d.checkIdentity(job)
		}
	}
	job.Settled = d.view.Release() != nil && held.TrialIsOver(job.at)
	job.Server = job.spec().Server
	// What used the data under the last release may still be running.
	job.Users = system.DataUsers{
		Dir:         held.Out,
		Names:       union(job.Want.Stop, held.Stop),
		ComposeFile: cmp.Or(job.Want.ComposeFile, held.ComposeFile),
	}
	return err
}

// askedToRestore returns the number of the copy that is to be restored, under any name that the data has.
func (d *data) askedToRestore(held *snapshot.Data) (number int, asked bool) {
	for _, name := range slices.Concat([]string{held.Out}, held.OtherNames) {
		if number, ok := d.view.Trials().Restore[name]; ok {
			return number, true
		}
	}
	return 0, false
}

// checkIdentity keeps a migration off a directory that may not hold the data, and reports what the label has shown.
func (d *data) checkIdentity(job *dataJob) error {
	held := job.data
	if held.Recorded != 0 {
		const format = "%s: the data in %s has schema %d by its label, and not %d as recorded"
		d.sys.Note(report.Warnf("data-replaced", format, job.Want.ID, job.Want.Out, held.Number, held.Recorded))
	}
	if held.Unrecognised != nil {
		if job.Op == snapshot.Migrate && job.surface.Prepare == "" { // a prepare may yet mount the disk
			return report.BlameHost(held.Unrecognised)
		}
		d.view.Note(report.FromError(report.Warning, "data-unrecognised", about(job.Want, held.Unrecognised)))
	}
	source := held.Source
	if source == nil || source.Unfinished {
		return nil
	}
	if job.Want.Number > source.Number && job.spec().Migrate != "" { // the migration moves it
		return nil
	}
	err := fmt.Errorf("the data is in %s, and nothing moves it to %s", source.Out, job.Want.Out)
	const next = "raise schema above %d, and have migrate move the files from $HOLDFAST_OLD_DATA"
	err = report.Hint(err, next, source.Number)
	return report.BlameRelease(report.Hint(err, "or give the surface a new id, if this is other data"))
}

// Complete plans the data that the release does not declare.
func (d *data) Complete(context.Context, driver.Draft) (added driver.Addition, err error) {
	if d.sys.NoActions {
		return added, nil
	}
	if err := d.places().checkOverlaps(d.declared); err != nil {
		return added, err
	}
	added.Steps, err = d.planUndeclared()
	return added, err
}

func (d *data) planUndeclared() (steps []*driver.Step, err error) {
	jobs := map[string]*dataJob{}
	for _, held := range d.records().Records {
		if _, asked := d.askedToRestore(held); d.view.Release() != nil || asked {
			jobs[held.Key()] = newDataJob(held, snapshot.Want{Surface: held.Surface}, held.Out)
		}
	}
	if d.unread != nil {
		d.view.Note(report.FromError(report.Warning, "data-record", d.unread))
	}
	// What an earlier round has begun is finished, even if its surface is skipped by now.
	for key, begun := range d.begunJobs() {
		jobs[key] = newDataJob(begun.data, begun.Want, begun.Dir)
		jobs[key].surface = begun.surface
	}
	for _, job := range d.declared {
		delete(jobs, job.Record)
		if source := job.data.Source; source != nil {
			jobs[source.Key()] = job.sourceJob()
		}
	}
	for _, key := range slices.Sorted(maps.Keys(jobs)) {
		more, err := d.decide(jobs[key])
		if err != nil {
			return nil, about(jobs[key].Want, err)
		}
		steps = append(steps, more...)
	}
	return steps, nil
}
