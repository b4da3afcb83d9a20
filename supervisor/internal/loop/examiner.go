package loop

import (
	"context"

	"holdfast/reconcile"
	"holdfast/supervisor/internal/loop/trial"
)

// examiner runs the health checks. During a trial, it also looks for causes outside the release.
type examiner struct {
	// diskFailed is set from a round that met a full or read-only disk until the first that does not.
	diskFailed bool
}

// round runs the checks once.
func (x *examiner) round(ctx context.Context, o reconcile.Options, t trial.Trial) trial.Checked {
	found := reconcile.Examine(ctx, o, true)
	if x.diskFailed && found.DiskFault == nil && t.Judged() {
		_ = reconcile.Revive(ctx, o) // the checks report a service that does not come back
		found = reconcile.Examine(ctx, o, true)
	}
	x.diskFailed = found.DiskFault != nil
	e := trial.Checked{
		Failing: found.Failing, Excused: found.Excused, Restarted: found.Restarted, Restarts: found.Restarts,
		Unsettled: found.Unsettled, Starting: found.Starting,
	}
	if found.Failing != nil && found.Restarted == nil && t.Judged() {
		people := reconcile.FindInterference(ctx, o, t.Health.Undisturbed)
		e.Handled = people.Last
		e.Stopped = people.Stopped
	}
	return e
}
