package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"

	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// blameShutdown counts a failure during a shutdown as the host's fault.
func blameShutdown(ctx context.Context, sys *system.System, err error) error {
	if report.ReleaseAtFault(err) && sys.ShuttingDown(ctx) {
		return report.BlameHost(fmt.Errorf("%w: %w", errShutdown, err))
	}
	return err
}

// cutOff is the error of Supervisor.Reachable when it fails after a commit.
type cutOff struct{ error }

func (e cutOff) Unwrap() error { return e.error }

// blame repeats the failed test after the undo. If it fails on the old files too, the release is not at fault.
func (c *converge) blame(ctx context.Context, p *plan.Plan, err error) error {
	if cut, ok := errors.AsType[cutOff](err); ok {
		if c.Supervisor.Reachable(ctx) == nil {
			return report.BlameRelease(fmt.Errorf("the release cut this host off: %w", cut.error))
		}
		const stillCutOff = "this host was cut off during the change, and still is without it: %w"
		return report.BlameHost(fmt.Errorf(stillCutOff, cut.error))
	}
	// Only a verify command that the installed release also has is run again.
	// Any other action might still fail because of damage that the new files did.
	installed := &c.past.Installed
	failure, ok := errors.AsType[*txn.ActionError](err)
	if !ok || failure.Action.Op != system.OpVerify || !hasVerify(installed, failure.Action.Command) {
		return err
	}
	return blameIfNew(installed, err, func() error {
		actor := system.Actor{Sys: c.sys, Env: c.restoredEnv(ctx, p).In(installed.Release)}
		return actor.Act(ctx, failure.Action, nil)
	})
}

func hasVerify(installed *record.Record, command string) bool {
	for _, e := range installed.Entries {
		for _, a := range e.Actions {
			if a.Op == system.OpVerify && a.Command == command {
				return true
			}
		}
	}
	return false
}

// blameIfNew calls again, which repeats a test with the installed release's scripts and values.
// If that fails too, it marks err as the host's fault.
func blameIfNew(installed *record.Record, err error, again func() error) error {
	if _, gone := os.Stat(installed.Release); gone != nil {
		return err
	}
	if again() == nil {
		return err
	}
	return report.BlameHost(report.Hint(err, "it fails on the old files too, so mend what it names on this host"))
}
