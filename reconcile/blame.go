package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"holdfast/internal/report"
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
func blame(ctx context.Context, s *session, reachable func(context.Context) error, err error) error {
	if cut, ok := errors.AsType[cutOff](err); ok && reachable(ctx) == nil {
		return report.BlameRelease(fmt.Errorf("the release cut this host off: %w", cut.error))
	} else if ok {
		return report.BlameHost(fmt.Errorf("this host was cut off during the change, and still is without it: %w", cut.error))
	}
	// Only a verify command that the installed release also has is run again. Any other action might still fail because of damage that the new files did.
	failure, ok := errors.AsType[*txn.ActionError](err)
	if ok && failure.Action.Op == system.OpVerify && slices.ContainsFunc(s.past.Installed.Entries, func(e record.Entry) bool {
		return slices.ContainsFunc(e.Actions, func(old system.Action) bool {
			return old.Op == system.OpVerify && old.Command == failure.Action.Command
		})
	}) {
		return blameIfNew(s.sys, &s.past.Installed, err, func() error { return (&system.Actor{Sys: s.sys}).Act(ctx, failure.Action, nil) })
	}
	return err
}

// blameIfNew calls again with the installed release's scripts and values.
// If that fails too, it marks err as the host's fault.
func blameIfNew(sys *system.System, installed *record.Record, err error, again func() error) error {
	if _, gone := os.Stat(installed.Release); gone != nil {
		return err
	}
	defer func(dir string, env, secrets []string) { sys.Dir, sys.Env, sys.SecretEnv = dir, env, secrets }(sys.Dir, sys.Env, sys.SecretEnv)
	sys.SecretEnv = slices.Concat(sys.SecretEnv, sys.OldSecretEnv)
	if sys.Dir, sys.Env = installed.Release, slices.Concat(sys.Env, installed.Env); again() == nil {
		return err
	}
	return report.BlameHost(report.Hint(err, "it fails on the old files too, so mend what it names on this host"))
}
