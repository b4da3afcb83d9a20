package packages

import (
	"context"
	"slices"

	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
)

// restartStale has the runs owe a restart of each service that they leave on replaced programs or libraries.
func (p *packages) restartStale(ctx context.Context, runs []*driver.Step) {
	goingBack := p.RollingBack() || p.back != nil || p.wentBack()
	runsDpkg := func(run *driver.Step) bool {
		unknown := run.Parts == nil && run.Op != ""
		changes := slices.ContainsFunc(run.Parts, func(part *driver.Step) bool { return !p.marksOnly[part.Target] })
		return unknown || changes || run == p.back
	}
	for _, run := range runs {
		if !runsDpkg(run) {
			continue
		}
		run.Actions = append(run.Actions, system.Action{Op: system.OpRestartStale, Resumes: true, GoesBack: goingBack})
		if !run.Stage.Early() {
			continue
		}
		run.Actions = append(run.Actions, p.revivals(ctx)...)
		earlier := run.Settle
		run.Settle = func(ctx context.Context, e *record.Entry) error {
			if change, _ := changeOf(&run.Change); change != nil && len(change.Moves) > 0 {
				run.Actions = append(run.Actions, p.Sys.StaleRestarts(ctx, change.ChangedModules(), goingBack)...)
			}
			if earlier == nil {
				return nil
			}
			return earlier(ctx, e)
		}
	}
}

// revivals returns a restart of each service that ran when the installed release came, and has since ended by itself.
// That release's libraries may be the cause, and a service that is down runs no replaced file to be found by.
func (p *packages) revivals(ctx context.Context) (actions []system.Action) {
	if p.Repairing() {
		return nil
	}
	for _, unit := range p.RunningAtArrival() {
		now, err := p.Sys.Units.Status(ctx, unit)
		if err != nil || now.Running() || now.Resting || now.Kind == "oneshot" {
			continue
		}
		if now.Failed() || (now.Daemon && p.RollingBack() && !now.EndedUnasked(ctx).IsZero()) {
			actions = append(actions, system.Action{Op: system.OpRestart, Name: unit, ForPackages: true})
		}
	}
	return actions
}
