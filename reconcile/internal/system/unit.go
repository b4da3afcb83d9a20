package system

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/units"
)

func (actor *Actor) actOnUnit(ctx context.Context, a Action, before UnitState) error {
	s := actor.Sys
	now, err := s.Units.Status(ctx, a.Name)
	if err == nil && !now.Found && a.Op == OpEnable { // an init script has no unit until systemd reloads
		if err = s.Units.ReloadFiles(ctx); err == nil {
			now, err = s.Units.Status(ctx, a.Name)
		}
	}
	if err != nil {
		return err
	}
	switch a.Op {
	case OpDisable:
		return actor.disable(ctx, a, now)
	case OpRelink:
		err = actor.relink(ctx, now, before)
	case OpEnable:
		err = actor.enableAndStart(ctx, a, now, before)
	default:
		err = actor.refresh(ctx, a, now, before)
	}
	newlyEnabled := a.Op == OpEnable && !before.Enabled
	if before.Failed && !newlyEnabled && report.ReleaseAtFault(err) {
		err = fmt.Errorf("%s had failed before this change, and still does: %w", a.Name, err)
		s.Note(report.FromError(report.Warning, "unit-failed", err))
		return nil
	}
	return err
}

// disable removes a unit's links, even if it does not stop.
func (actor *Actor) disable(ctx context.Context, a Action, now units.Status) error {
	var stopErr error
	if !a.KeepRunning && now.Active != "inactive" {
		stopErr = actor.Sys.Units.Stop(ctx, a.Name, a.Timeout)
	}
	disableErr := actor.Sys.Units.Disable(ctx, now, actor.Enabling)
	return cmp.Or(stopErr, disableErr)
}

// relink has the links of an enabled unit follow its [Install] section.
func (actor *Actor) relink(ctx context.Context, now units.Status, before UnitState) error {
	if actor.undoing || !before.Enabled {
		return nil
	}
	if !now.Found {
		return units.RemoveLinks(before.Links)
	}
	return enable(ctx, actor.Sys, now, before.Links)
}

func (actor *Actor) enableAndStart(ctx context.Context, a Action, now units.Status, before UnitState) error {
	s := actor.Sys
	if err := enable(ctx, s, now, before.Links); err != nil {
		return err
	}
	if now.Running() && !slices.Contains(s.Units.CutOffSockets(), now.ID) {
		return nil
	}
	// An earlier action may have reported that the unit stays stopped, which is no longer true.
	s.Findings = slices.DeleteFunc(s.Findings, func(f report.Finding) bool { return f == staysStopped(a.Name) })
	return s.Units.Restart(ctx, a.Name, a.Timeout)
}

// refresh starts, restarts, reloads or signals a unit, so that it runs on the files that are there now.
func (actor *Actor) refresh(ctx context.Context, a Action, now units.Status, before UnitState) error {
	s := actor.Sys
	if a.ForPackages && !a.Resumes {
		return actor.restartForPackages(ctx, a, now, before)
	}
	// A package's script has tried to start it while its data's users could not start.
	turnedAway := a.Resumes && now.Refused && !actor.undoing
	// Its new package may have started it before its files were there.
	failedMeanwhile := now.Failed() && !actor.undoing
	meantToRun := before.Running || turnedAway
	if a.Op == OpStart && a.Dir != "" {
		meantToRun = turnedAway // this release has dropped its data, and may well have stopped it on purpose
	}
	if a.Op == OpStart && (now.Running() || !meantToRun || !now.Found) {
		return nil
	}
	if s.Units.Fresh(a.Name) {
		return nil // it has just read the files that are there now
	}
	switch {
	case !now.Running() && !now.Found:
		s.Note(report.Warnf("unit-not-found", "%s: there is no such unit on this host", a))
		return nil
	case !now.Running() && (meantToRun || before.Failed || failedMeanwhile):
		return s.Units.Restart(ctx, a.Name, a.Timeout)
	case !now.Running():
		s.Note(staysStopped(a.Name))
		return nil
	case a.Op == OpRestart || (a.Op == OpReload && s.Units.Stuck(ctx, a.Name)):
		return s.Units.Restart(ctx, a.Name, a.Timeout)
	case a.Op == OpSignalUnit:
		return s.Units.Signal(ctx, a.Name, a.Signal)
	}
	return s.Units.Reload(ctx, a.Name, a.Timeout)
}

func staysStopped(unit string) report.Finding {
	return report.Infof("unit-stopped", "%s is stopped, and stays so", unit)
}

// enable also warns of a unit that nothing can enable.
func enable(ctx context.Context, s *System, now units.Status, old []string) error {
	if now.Loaded && now.Script == "" && len(s.Units.OwnLinks(ctx, now, nil)) == 0 {
		const noInstall = "%s has no [Install] section that enables it, so enable_unit does not make it start at boot"
		f := report.Warnf("unit-not-enabled", noInstall, now.ID)
		s.Note(f.Then("give it one, such as WantedBy=multi-user.target"))
	}
	return s.Units.Enable(ctx, now, old)
}

// StartAgain starts those of the services that do not run. A failure is only a
// warning, since the files that they need may be yet to come.
func StartAgain(ctx context.Context, s *System, services []string) {
	for _, unit := range services {
		now, err := s.Units.Status(ctx, unit)
		if err != nil || now.Running() {
			continue
		}
		if err := s.Units.Restart(ctx, unit, 0); err != nil {
			err = fmt.Errorf("%s did not start again: %w", unit, err)
			s.Note(report.FromError(report.Warning, "unit-failed", err))
		}
		s.Units.Forget(unit)
	}
}
