package system

import (
	"context"
	"fmt"
	"os"
	"slices"

	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// Actor does the actions of one transaction.
type Actor struct {
	Sys *System
	// refused names the verifies of earlier releases that have failed.
	refused []string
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
	if err == nil || a.Dir == "" {
		return err
	}
	if a.Op == OpVerify {
		actor.refused = append(actor.refused, a.Name)
	}
	s.Note(report.FromError(report.Warning, "dropped-action", fmt.Errorf("for a file that is no longer managed, %w", err)))
	return nil
}

func (actor *Actor) act(ctx context.Context, a Action, before map[string]UnitState) (err error) {
	s := actor.Sys
	switch {
	case a.Op == OpRun || a.Op == OpVerify || a.Op == OpApply:
		if err = command(ctx, s, a, a.Command); err != nil && a.Fallback != "" {
			s.Note(report.Warnf("fallback", "%s failed, so its fallback ran: %v", a, err))
			err = command(ctx, s, a, a.Fallback)
		}
	case a.Op == OpReboot: // the supervisor reboots later, when it finds that in the record
	case a.Op == OpDaemonReload:
		err = s.Units.ReloadFiles(ctx)
	case a.Op == OpCompose && serviceBarred(s, a.Name):
	case a.Op == OpCompose:
		err = recreate(ctx, s, a, before)
	case a.Op == OpSignalProcess:
		err = signalProcess(s, a)
	case a.Unit() != "":
		err = actOnUnit(ctx, s, a, before[a.Name])
	default:
		s.Note(report.Warnf("unknown-action", "%s was recorded by a later holdfast, and was skipped", a))
	}
	if err != nil {
		return fmt.Errorf("%s failed: %w", a, err)
	}
	return nil
}

func command(ctx context.Context, s *System, a Action, text string) error {
	c := proc.Command{Args: proc.Shell(text), Timeout: a.Timeout}
	// The release that a recorded action came from may have been retired.
	if _, err := os.Stat(a.Dir); err == nil {
		c.Dir = a.Dir
	}
	if a.Op == OpApply {
		c.Env = []string{"HOLDFAST_SCOPE=" + a.Scope}
		if a.File != "" {
			c.Env = append(c.Env, "HOLDFAST_CANDIDATE="+s.Host.Path(a.File))
		}
	}
	defer s.FreeDaemons(ctx)
	run := func() error { return report.BlameRelease(s.Run(ctx, c, a.Secret)) }
	if a.Op == OpRun {
		return runNoted(ctx, s, text, run)
	}
	return run()
}
