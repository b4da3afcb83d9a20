package system

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"holdfast/internal/base/observer"
	"holdfast/internal/base/report"
)

// Actor does the actions of one transaction.
type Actor struct {
	Sys *System
	// Env is for the actions' commands.
	Env Env
	// Enabling holds the units that the release enables. Another unit's Also= never disables them.
	Enabling map[string]bool

	// undoing is set once the actions are done again on the old files.
	undoing bool
	// refused names the verifies of earlier releases that have failed.
	refused []string
	// renewed names the units that OpRestartStale has restarted.
	renewed []string
}

// Act does one action. before holds the state that each unit had before the change.
//
// An earlier release's action may well need the file that has just been dropped.
// If its failure counted, no rollback or later release could get past it.
func (actor *Actor) Act(ctx context.Context, a Action, before map[string]UnitState) error {
	s := actor.Sys
	if !s.Runs(a) {
		return nil
	}
	if slices.Contains(actor.refused, a.Guard) {
		s.Note(report.Warnf("dropped-action", "%s was skipped, since its verify failed", a))
		return nil
	}
	err := actor.act(ctx, a, before)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s failed: %w", a, err)
	if a.Dir == "" {
		return err
	}
	if a.Op == OpVerify {
		actor.refused = append(actor.refused, a.Name)
	}
	err = fmt.Errorf("for a file that is no longer managed, %w", err)
	s.Note(report.FromError(report.Warning, "dropped-action", err))
	return nil
}

func (actor *Actor) act(ctx context.Context, a Action, before map[string]UnitState) error {
	s := actor.Sys
	switch a.Op {
	case OpRun, OpVerify, OpApply:
		err := actor.command(ctx, a, a.Command)
		if err == nil || a.Fallback == "" {
			return err
		}
		s.Note(report.Warnf("fallback", "%s failed, so its fallback ran: %v", a, err))
		return actor.command(ctx, a, a.Fallback)
	case OpReboot:
		return nil // the supervisor reboots later, when it finds that in the record
	case OpRestartStale:
		return actor.restartStale(ctx, a)
	case OpDaemonReload:
		return s.Units.ReloadFiles(ctx)
	case OpCompose:
		if serviceBlocked(s, a.Name) {
			return nil
		}
		return actor.recreate(ctx, a, before)
	case OpSignalProcess:
		return signalProcess(s, a)
	}
	if a.Unit() != "" {
		return actor.actOnUnit(ctx, a, before[a.Name])
	}
	s.Note(report.Warnf("unknown-action", "%s was recorded by a later holdfast, and was skipped", a))
	return nil
}

func (actor *Actor) command(ctx context.Context, a Action, text string) error {
	s := actor.Sys
	env := actor.Env.In(a.Dir)
	if a.Op == OpApply {
		env = env.WithValues("HOLDFAST_SCOPE=" + a.Scope)
		if a.File != "" {
			env = env.WithValues("HOLDFAST_CANDIDATE=" + s.Host.Path(a.File))
		}
	}
	defer observer.Begin(ctx, observer.Command, "the action "+strconv.Quote(a.Name))()
	defer s.FreeDaemons(ctx)
	run := func() error { return report.BlameRelease(s.Shell(ctx, env, text, a.Timeout, a.Secret)) }
	if a.Op == OpRun {
		return actor.runUnlessItReboots(ctx, text, run)
	}
	return run()
}
