package data

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/snapshot"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// dataSteps makes the steps that data plans. Restore and Clean need only the journal.
type dataSteps struct {
	driver.Idle
	sys  *system.System
	view driver.View
	jobs []*dataJob
}

// jobOf returns the job that a change of this converge belongs to, and the change's phase. A recovery has no jobs.
func (d *dataSteps) jobOf(c *txn.Change) (*dataJob, string) {
	change, _ := driver.DetailOf[dataChange](c) // step has just written it
	i := slices.IndexFunc(d.jobs, func(job *dataJob) bool { return job.Record == change.Record })
	if i < 0 {
		return nil, change.Phase
	}
	return d.jobs[i], change.Phase
}

// Stage does the long part of a snapshot, while the users still run.
func (d *dataSteps) Stage(ctx context.Context, c *txn.Change) error {
	job, phase := d.jobOf(c)
	if phase != stopForData {
		return nil
	}
	switch job.Op {
	case snapshot.Restore:
		return stageRestore(ctx, job)
	case snapshot.Migrate:
		return d.stageMigration(ctx, job)
	}
	return nil
}

func stageRestore(ctx context.Context, job *dataJob) error {
	if job.why != snapshot.ByHand {
		if err := job.data.CheckWhole(ctx, job.from, job.covered); err != nil {
			return err
		}
	}
	return job.data.PrepareRestore(job.Want, job.from, job.why)
}

func (d *dataSteps) stageMigration(ctx context.Context, job *dataJob) (err error) {
	if job.data.Unrecognised != nil {
		return job.data.Unrecognised
	}
	if job.isNew() {
		return nil
	}
	job.migration, err = job.data.PrepareMigration(ctx, job.request(d.view.Failing()))
	return err
}

// Keep fails if stop names a unit or service that does not exist.
// It runs after the release's files are staged, which may add one.
func (d *dataSteps) Keep(ctx context.Context, c *txn.Change) error {
	job, phase := d.jobOf(c)
	if phase != changeData || job.plan == nil {
		return nil
	}
	staged := map[string]string{}
	for st := range job.plan.Steps() {
		if st.New.Exists {
			staged[txn.PathOf(st.Target)] = st.Candidate
		}
	}
	return about(job.Want, d.sys.Users.Check(ctx, job.Users.Only(job.Want.Stop...), staged))
}

func about(want snapshot.Want, err error) error {
	if err != nil {
		err = fmt.Errorf("%s: %w", want.ID, err)
	}
	return err
}

func (d *dataSteps) Set(ctx context.Context, c *txn.Change) (err error) {
	job, phase := d.jobOf(c)
	switch {
	case phase == recoverData:
		return d.Restore(ctx, c)
	case phase == blockUsers:
		// The database server may still start: it runs on any schema, and a package's scripts may need it.
		job.blocked = true
		err = d.sys.Users.Block(ctx, job.Users, job.Server)
	case phase == stopForData:
		job.paused = true
		err = d.stop(ctx, job)
	case phase == serveData:
		err = d.serve(ctx, job)
	case phase == admitUsers:
		err = d.letStart(ctx, job)
	case job.Op != snapshot.Unchanged:
		err = d.change(ctx, job)
	}
	return about(job.Want, err)
}

func (d *dataSteps) stop(ctx context.Context, job *dataJob) (err error) {
	// New data is made only now, so that an undo removes it before the directories above it.
	if job.Op == snapshot.Migrate && job.migration == nil {
		if job.migration, err = job.data.PrepareMigration(ctx, job.request(d.view.Failing())); err != nil {
			return err
		}
	}
	if job.stopped, err = d.sys.Users.BlockAndStop(ctx, job.Users); err != nil {
		return err
	}
	switch job.Op {
	case snapshot.Migrate:
		return job.migration.Snapshot(ctx)
	case snapshot.Keep:
		return nil
	}
	err = job.data.CheckWriters(ctx, job.from)
	if err == nil || job.why == snapshot.ByHand {
		return err
	}
	// The rollback of a failed trial must not wait for a person.
	err = fmt.Errorf("what is written from now on goes to the set-aside copy: %w", err)
	d.sys.Note(report.FromError(report.Warning, "data-writer", about(job.Want, err)))
	return nil
}

// eachMigration takes a step for the data of every surface, since a server or a migration may write to that of several.
func (d *dataSteps) eachMigration(step func(*snapshot.Migration) error) error {
	for _, job := range d.jobs {
		if job.migration == nil {
			continue
		}
		if err := step(job.migration); err != nil {
			return err
		}
	}
	return nil
}

// startServer starts a job's server. From then on, the data that it uses may hold writes that no snapshot has.
func (d *dataSteps) startServer(ctx context.Context, job *dataJob) error {
	for _, other := range d.jobs {
		uses := slices.Contains(other.Users.Names, job.Server) || other.moveTo == job.Want.Out
		if other.migration == nil || !uses {
			continue
		}
		if err := other.migration.Serve(); err != nil {
			return err
		}
	}
	return d.sys.Users.StartServer(ctx, job.Users, job.Server, false)
}

// serve gets the data ready for the scripts of packages. The server is still all old when it starts here.
func (d *dataSteps) serve(ctx context.Context, job *dataJob) error {
	if err := d.eachMigration((*snapshot.Migration).Begin); err != nil {
		return err
	}
	if !job.lacksServer() {
		return nil
	}
	job.Served = true
	if err := d.startServer(ctx, job); err != nil {
		return report.BlameHost(fmt.Errorf("cannot start %s again after the snapshot: %w", job.Server, err))
	}
	return nil
}

func (d *dataSteps) change(ctx context.Context, job *dataJob) error {
	if err := d.eachMigration((*snapshot.Migration).Begin); err != nil {
		return err
	}
	// The server may run again, and a package may have brought a further unit that goes with a user.
	stopped, err := d.sys.Users.BlockAndStop(ctx, job.Users)
	if err != nil {
		return err
	}
	job.stopped = union(job.stopped, stopped)
	switch {
	case job.Op == snapshot.Keep:
		return job.data.BeginProbation()
	case job.moveTo != "": // the migration is that of the new directory
		return job.migration.Record(ctx)
	case job.Op == snapshot.Migrate:
		return d.migrate(ctx, job)
	case job.sharesDir:
		if err := job.data.KeepTop(job.from); err != nil {
			return err
		}
	}
	return job.data.Restore(ctx)
}

// sourceOf returns the migration of the directory that a job's data moves out of, or nil.
func (d *dataSteps) sourceOf(job *dataJob) *snapshot.Migration {
	if i := slices.IndexFunc(d.jobs, func(other *dataJob) bool { return other.moveTo == job.Want.Out }); i >= 0 {
		return d.jobs[i].migration
	}
	return nil
}

func (d *dataSteps) migrate(ctx context.Context, job *dataJob) error {
	m := job.migration
	source := d.sourceOf(job)
	if job.Server != "" {
		if err := d.startServer(ctx, job); err != nil {
			return fmt.Errorf("cannot start %s for the migration: %w", job.Server, err)
		}
	}
	run := system.Migration{
		Command: job.spec().Migrate,
		Dir:     d.sys.Host.Path(job.Dir),
		From:    job.fromSchema(),
		To:      job.Want.Number,
		Timeout: job.surface.Timeout,
		Secret:  job.surface.Secret,
	}
	run.Hide = m.Stores(run.Dir)
	if source != nil {
		run.OldDir = source.Dir
		run.Hide = append(run.Hide, source.Stores(source.Dir)...)
	}
	if err := system.Migrate(report.During(ctx, "migrating "+job.Want.ID), d.sys, d.view.Env(), run); err != nil {
		return d.failedMigration(ctx, job, run, err)
	}
	if source != nil && !source.Vacated() && !slices.Contains(job.Want.Also, job.data.Source.Out) {
		err := fmt.Errorf("the migration has left files in %s, where the data was", job.data.Source.Out)
		const next = "move them all; if migrate copies the data instead, list that directory under also"
		return report.BlameRelease(report.Hint(err, next))
	}
	if job.Server != "" && !slices.Contains(job.stopped, job.Server) {
		if _, err := d.sys.Users.Stop(ctx, job.Users.Only(job.Server)); err != nil {
			return err
		}
	}
	return m.Record(ctx)
}

// failedMigration blames a full disk on the host, and frees it of the half-migrated data if it can.
func (d *dataSteps) failedMigration(ctx context.Context, job *dataJob, run system.Migration, err error) error {
	err = fmt.Errorf("the migration from schema %d to %d failed: %w", run.From, run.To, err)
	if !job.migration.DiskFull() {
		return err
	}
	if endErr := system.EndMigration(ctx, run); endErr == nil {
		err = errors.Join(err, job.migration.Abandon(ctx))
	}
	return report.BlameHost(report.Hint(err, "the disk that holds %s was full; make room on it", job.Want.Out))
}

// letStart lets the users start, once an undo knows that they may have written.
func (d *dataSteps) letStart(ctx context.Context, job *dataJob) (err error) {
	switch job.Op {
	case snapshot.Migrate:
		err = job.migration.Admit()
	case snapshot.Restore:
		err = job.data.AdmitRestored(ctx)
	}
	if err != nil {
		return err
	}
	return d.sys.Users.Admit(ctx, job.Users)
}

// tidy ends a change, and says where the data that it set aside is.
func (d *dataSteps) tidy(held *snapshot.Data, stands bool) error {
	aside, err := held.Tidy(stands)
	if aside.Path != "" {
		f := report.Warnf("data-set-aside", "%s: the data of schema %d is set aside as copy %d, in %s",
			held.ID, aside.Schema.Number, aside.Number, aside.Path)
		d.sys.Note(f.Then("see all copies with: holdfast data list"))
	}
	return err
}

func (d *dataSteps) Clean(c *txn.Change, stands bool) error {
	change, err := driver.DetailOf[dataChange](c)
	if err != nil {
		return err
	}
	stays := change.Op == snapshot.Unchanged || change.Op == snapshot.Keep
	switch {
	case change.Phase == changeData && stays && stands:
		return d.describe(c)
	case change.Phase == admitUsers && stands:
		d.sys.Users.ForgetBlocks(context.Background(), change.Users)
	case change.Phase == stopForData && !stays:
		return d.tidy(change.held(d.sys.Host), stands)
	}
	return nil
}

// describe brings the record and the label of data that stays up to date.
// After a kill, the next plan has the step again.
func (d *dataSteps) describe(c *txn.Change) error {
	job, _ := d.jobOf(c)
	switch {
	case job == nil:
		return nil
	case job.surface == nil:
		return job.data.EndTrial()
	}
	return job.data.Describe(job.Want, job.at)
}
