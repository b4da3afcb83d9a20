package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/internal/snapshot"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// The steps that a data directory can have, in their order. These words are stored in journals.
const (
	// recoverData undoes a change whose journal is lost.
	recoverData = "recover"
	// barUsers comes before any package changes. The users go on running, and cannot start again.
	barUsers = "bar"
	// stopForData stops the users, and completes the snapshot. The files follow it.
	stopForData = "stop"
	// changeData migrates or restores, and lets the users start. Actions then start them.
	changeData = "change"
)

// dataChange is a step's detail in the journal.
type dataChange struct {
	Phase string      `json:"phase"`
	Op    snapshot.Op `json:"op,omitempty"`
	// Dir is where the data really is, as the host sees it.
	Dir   string           `json:"dir"`
	Want  snapshot.Want    `json:"want"`
	Users system.DataUsers `json:"users"`
	// Settled is set if the trial of the last migration is over.
	Settled bool `json:"settled,omitempty"`
}

// dataJob is what the steps for one data directory share within a converge.
type dataJob struct {
	dataChange
	data *snapshot.Data
	// surface is nil if the release does not declare the data.
	surface *manifest.Surface
	at      snapshot.Standing
	main    *Step
	// from is the copy that a restore brings back, and why is its reason.
	from snapshot.Copy
	why  string
	// arriving is the plan, if the names in the surface's stop are to be checked against it.
	arriving *Draft
	// sharesDir is set if a directory surface of this release or the last one sets the directory's owner and mode.
	sharesDir bool

	migration *snapshot.Migration
	stopped   []string
}

func (job *dataJob) spec() *manifest.DataSpec {
	if job.surface == nil {
		return &manifest.DataSpec{}
	}
	return job.surface.Spec.(*manifest.DataSpec)
}

func dataTarget(dir string) string { return manifest.Data + ":" + dir }

func (job *dataJob) step(phase string, stage Stage) *Step {
	change := job.dataChange
	change.Phase = phase
	return &Step{Change: txn.Change{Driver: manifest.Data, Target: dataTarget(job.Dir), Detail: detail(change)}, Stage: stage, Surface: job.surface, SurfaceID: job.Want.ID}
}

// dataSteps makes the steps that data plans. Restore and Clean need only the journal.
type dataSteps struct {
	Idle
	sys  *system.System
	jobs []*dataJob
}

// jobOf returns the job that a change of this converge belongs to, and the change's phase.
func (d *dataSteps) jobOf(c *txn.Change) (*dataJob, string) {
	change, _ := detailOf[dataChange](c) // step has just written it
	return d.jobs[slices.IndexFunc(d.jobs, func(job *dataJob) bool { return job.Want.Out == change.Want.Out })], change.Phase
}

// Stage does the long part of a snapshot, while the users still run.
func (d *dataSteps) Stage(ctx context.Context, c *txn.Change) (err error) {
	switch job, phase := d.jobOf(c); {
	case phase != stopForData:
	case job.Op == snapshot.Restore:
		err = job.data.PrepareRestore(job.Want.Surface, job.from, job.why)
	case job.data.Number > 0 || job.data.Exists():
		job.migration, err = job.data.PrepareMigration(ctx, job.Want, job.at)
	}
	return err
}

// Keep fails if stop names a unit or service that does not exist. It runs after the release's files are staged, which may add one.
func (d *dataSteps) Keep(ctx context.Context, c *txn.Change) error {
	job, phase := d.jobOf(c)
	if phase != changeData || job.arriving == nil {
		return nil
	}
	staged := map[string]string{}
	for _, st := range job.arriving.Steps {
		if st.New.Exists {
			staged[txn.PathOf(st.Target)] = st.Candidate
		}
	}
	return about(job.Want, system.CheckUsers(ctx, d.sys, job.Users.Only(job.Want.Stop...), staged))
}

func about(want snapshot.Want, err error) error {
	if err != nil {
		err = fmt.Errorf("%s: %w", want.ID, err)
	}
	return err
}

func (d *dataSteps) Set(ctx context.Context, c *txn.Change) (err error) {
	switch job, phase := d.jobOf(c); {
	case phase == recoverData:
		return d.Restore(ctx, c)
	case phase == barUsers:
		// The database server may still start: it runs on any schema, and a package's scripts may need it.
		return about(job.Want, system.BarUsers(ctx, d.sys, job.Users, job.spec().Server))
	case phase == stopForData:
		return about(job.Want, d.stop(ctx, job))
	case job.Op != snapshot.Unchanged:
		return about(job.Want, d.change(ctx, job))
	}
	return nil
}

func (d *dataSteps) stop(ctx context.Context, job *dataJob) (err error) {
	// New data is made only now, so that an undo removes it before the directories above it.
	if job.Op == snapshot.Migrate && job.migration == nil {
		if job.migration, err = job.data.PrepareMigration(ctx, job.Want, job.at); err != nil {
			return err
		}
	}
	if job.stopped, err = system.StopUsers(ctx, d.sys, job.Users); err != nil {
		return err
	}
	if job.Op == snapshot.Migrate {
		return job.migration.Snapshot(ctx)
	}
	if err = job.data.CheckWriters(ctx); err == nil || job.why == snapshot.ByHand {
		return err
	}
	// The rollback of a failed trial must not wait for a person.
	d.sys.Note(report.FromError(report.Warning, "data-writer", about(job.Want, fmt.Errorf("what is written from now on goes to the set-aside copy: %w", err))))
	return nil
}

func (d *dataSteps) change(ctx context.Context, job *dataJob) (err error) {
	// A server may write to the data of several surfaces, so every snapshot is made restorable before the first migration.
	for _, other := range d.jobs {
		if other.migration != nil {
			if err := other.migration.Begin(); err != nil {
				return err
			}
		}
	}
	if job.Op == snapshot.Migrate {
		err = d.migrate(ctx, job)
	} else if job.sharesDir {
		err = job.data.KeepTop(job.from)
	}
	if job.Op == snapshot.Restore && err == nil {
		err = job.data.Restore(ctx)
	}
	if err != nil {
		return err
	}
	return system.AdmitUsers(d.sys, job.Users)
}

func (d *dataSteps) migrate(ctx context.Context, job *dataJob) error {
	m, spec := job.migration, job.spec()
	if spec.Server != "" {
		if err := system.StartServer(ctx, d.sys, job.Users, spec.Server); err != nil {
			return fmt.Errorf("cannot start %s for the migration: %w", spec.Server, err)
		}
	}
	run := system.Migration{Command: spec.Migrate, Dir: m.Dir, Hide: m.Inside(), From: m.From, To: job.Want.Number, Timeout: job.surface.Timeout, Secret: job.surface.Secret}
	if err := system.Migrate(report.During(ctx, "migrating "+job.Want.ID), d.sys, run); err != nil {
		err = fmt.Errorf("the migration from schema %d to %d failed: %w", run.From, run.To, err)
		if !m.DiskFull() {
			return err
		}
		// Delete the failed migration's data to free the disk. Without a server, nothing else can have written to it since the snapshot.
		if spec.Server == "" && system.EndMigration(ctx, run) == nil {
			err = errors.Join(err, m.Abandon(ctx))
		}
		return report.BlameHost(report.Hint(err, "the disk that holds %s was full; make room on it", job.Want.Out))
	}
	if spec.Server != "" && !slices.Contains(job.stopped, spec.Server) {
		if _, err := system.Stop(ctx, d.sys, job.Users.Only(spec.Server)); err != nil {
			return err
		}
	}
	return m.Record(ctx)
}

// Restore takes the data back in the step that changed it, and lets the users start in the steps before.
func (d *dataSteps) Restore(ctx context.Context, c *txn.Change) error {
	change, err := detailOf[dataChange](c)
	if err != nil || change.Op == snapshot.Unchanged {
		return err
	}
	held := snapshot.At(d.sys.Host, change.Want.Out)
	if (change.Phase == changeData || change.Phase == recoverData) && held.Changed() {
		if err := d.undo(ctx, held, change); err != nil {
			return about(change.Want, fmt.Errorf("cannot restore the data in %s: %w", held.Out, err))
		}
	}
	// After an undo that failed, the users stay stopped.
	if change.Phase == changeData || held.Changed() {
		return nil
	}
	// The data is back, so a failure to tidy up must not keep its users from starting.
	err = errors.Join(d.tidy(held, false), system.AdmitUsers(d.sys, change.Users))
	system.ForgetBars(ctx, d.sys, change.Users)
	return err
}

func (d *dataSteps) undo(ctx context.Context, held *snapshot.Data, change dataChange) error {
	if err := system.EndMigration(ctx, system.Migration{Dir: d.sys.Host.Path(change.Dir), To: change.Want.Number}); err != nil {
		return err
	}
	if _, err := system.StopUsers(ctx, d.sys, change.Users); err != nil {
		return err
	}
	return held.Undo(ctx)
}

// tidy ends a change, and says where the data that it set aside is.
func (d *dataSteps) tidy(held *snapshot.Data, stands bool) error {
	aside, err := held.Tidy(stands)
	if aside.Path != "" {
		d.sys.Note(report.Warnf("data-set-aside", "%s: the data of schema %d is set aside as copy %d, in %s", held.ID, aside.Schema.Number, aside.Number, aside.Path).
			Then("see all copies with: holdfast data list"))
	}
	return err
}

func (d *dataSteps) Clean(c *txn.Change, stands bool) error {
	change, err := detailOf[dataChange](c)
	switch held := snapshot.At(d.sys.Host, change.Want.Out); {
	case err != nil:
		return err
	case change.Op == snapshot.Unchanged && stands:
		return held.Describe(change.Want, change.Settled)
	case change.Phase == stopForData:
		if stands {
			system.ForgetBars(context.Background(), d.sys, change.Users)
		}
		return d.tidy(held, stands)
	}
	return nil
}
