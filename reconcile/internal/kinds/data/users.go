package data

import (
	"context"
	"slices"

	"holdfast/internal/host/snapshot"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/system"
)

// Support plans the stopping and the starting of the data's users.
func (d *data) Support(ctx context.Context, draft driver.Draft) (added driver.Addition, err error) {
	if err := d.coverSkipped(draft); err != nil {
		return added, err
	}
	// A package's scripts restart its service, and so may a change to an account.
	disturbed := draft.Any(func(st driver.Step) bool { return st.Ordering().Wants(order.StoppedUsers) })
	early := draft.Any(func(st driver.Step) bool { return st.Stage.Early() && st.Ordering().Wants(order.StoppedUsers) })
	hasScripts := draft.Any(func(st driver.Step) bool { return st.Stage.Early() && st.Ordering().Gives(order.Packages) })
	var serving []*driver.Step
	for _, job := range d.jobs {
		d.inform(job, draft)
		steps, err := d.around(ctx, job, disturbed)
		if err != nil {
			return added, about(job.Want, err)
		}
		added.Steps = append(added.Steps, steps...)
		job.hasScripts = hasScripts
		if (early && job.stopsEarly()) || job.lacksServer() {
			serving = append(serving, job.step(serveData, order.BeforeFiles))
		}
	}
	// A server may write to the data of several surfaces, so it starts only after every snapshot.
	added.Steps = append(added.Steps, serving...)
	return added, nil
}

// inform tells a job what it has to know of the rest of the plan.
func (d *data) inform(job *dataJob, draft driver.Draft) {
	job.plan = nil
	if job.surface != nil && job.Op != snapshot.Restore && !d.view.RollingBack() {
		job.plan = &draft
	}
	madeEarlier := d.view.Made().Any(func(st driver.Step) bool { return st.Target == job.Dir })
	job.sharesDir = d.view.ClaimedBy(job.Dir) != "" || d.view.Known(job.Dir) != nil || madeEarlier
	job.covered = func(path string, isDir bool) bool { return d.places().covers(d.jobs, path, isDir) }
}

// around returns the steps that keep a job's users from starting until the host is all new, or all old again.
func (d *data) around(ctx context.Context, job *dataJob, disturbed bool) (steps []*driver.Step, err error) {
	changes := job.Op != snapshot.Unchanged
	hasUsers := d.sys.Live() && len(job.Users.Names) > 0
	// That holds for data that the release drops too, since an undo would bring back its package before its files.
	mustBlock := disturbed && hasUsers && !job.begun()
	if !changes && !mustBlock && !job.blocked {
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
	if changes && !job.paused {
		job.Users.Always = d.sys.Users.AlwaysRestarted(ctx, job.Users)
	}
	if mustBlock {
		steps = append(steps, job.step(blockUsers, order.BeforeFiles))
	}
	job.AfterBlock = mustBlock || job.blocked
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
	actions, err := d.sys.Users.ResumeActions(ctx, job.Users)
	for i, a := range actions {
		named := job.surface != nil && slices.Contains(job.Want.Stop, manifest.ComposePrefix+a.Name)
		dropped := job.surface == nil && job.Op == snapshot.Unchanged
		onlyEarlier := dropped || (a.Op == system.OpCompose && !named)
		if onlyEarlier && d.view.Release() != nil {
			actions[i].Dir = d.view.InstalledRelease()
		}
	}
	return actions, err
}
