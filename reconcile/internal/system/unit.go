package system

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"holdfast/internal/report"
	"holdfast/internal/units"
)

func actOnUnit(ctx context.Context, s *System, a Action, before UnitState) error {
	now, err := s.Units.Status(ctx, a.Name)
	if err == nil && !now.Found && a.Op == OpEnable { // an init script has no unit until systemd reloads
		if err = s.Units.ReloadFiles(ctx); err == nil {
			now, err = s.Units.Status(ctx, a.Name)
		}
	}
	if err != nil {
		return err
	}
	// A package's script has tried to start it while its data's users could not start.
	turnedAway := a.Resumes && now.Refused && !s.Undoing
	switch {
	case a.Op == OpDisable:
		if !a.KeepRunning && now.Active != "inactive" {
			err = s.Units.Stop(ctx, a.Name, a.Timeout)
		}
		return cmp.Or(err, s.Units.Disable(ctx, now, s.Enabling))
	case a.Op == OpRelink && (s.Undoing || !before.Enabled):
	case a.Op == OpRelink && !now.Found:
		err = units.RemoveLinks(before.Links)
	case a.Op == OpRelink:
		err = enable(ctx, s, now, before.Links)
	case a.Op == OpEnable:
		if err = enable(ctx, s, now, before.Links); err == nil && (!now.Running() || slices.Contains(s.Units.Deaf(), now.ID)) {
			// An earlier action may have reported that the unit stays stopped, which is no longer true.
			s.Findings = slices.DeleteFunc(s.Findings, func(f report.Finding) bool { return f == staysStopped(a.Name) })
			err = s.Units.Restart(ctx, a.Name, a.Timeout)
		}
	case a.Op == OpStart && (now.Running() || (!before.Running && !turnedAway)):
	case s.Units.Fresh(a.Name):
		// It has just read the files that are there now.
	case !now.Found && !now.Running():
		s.Note(report.Warnf("unit-not-found", "%s: there is no such unit on this host", a))
	// A stopped unit stays stopped, unless it has failed during this converge. Its new package may have started it before its files were there.
	case !before.Running && !before.Failed && !now.Running() && !turnedAway && (s.Undoing || !now.Failed()):
		s.Note(staysStopped(a.Name))
	case !now.Running() || a.Op == OpRestart || a.Op == OpReload && s.Units.Stuck(ctx, a.Name):
		err = s.Units.Restart(ctx, a.Name, a.Timeout)
	case a.Op == OpSignalUnit:
		err = s.Units.Signal(ctx, a.Name, a.Signal)
	default:
		err = s.Units.Reload(ctx, a.Name, a.Timeout)
	}
	if before.Failed && (a.Op != OpEnable || before.Enabled) && report.ReleaseAtFault(err) {
		s.Note(report.FromError(report.Warning, "unit-failed", fmt.Errorf("%s had failed before this change, and still does: %w", a.Name, err)))
		return nil
	}
	return err
}

func staysStopped(unit string) report.Finding {
	return report.Infof("unit-stopped", "%s is stopped, and stays so", unit)
}

// enable also warns of a unit that nothing can enable.
func enable(ctx context.Context, s *System, now units.Status, old []string) error {
	if now.Loaded && now.Script == "" && len(s.Units.OwnLinks(ctx, now, nil)) == 0 {
		s.Note(report.Warnf("unit-not-enabled", "%s has no [Install] section that enables it, so enable_unit does not make it start at boot", now.ID).
			Then("give it one, such as WantedBy=multi-user.target"))
	}
	return s.Units.Enable(ctx, now, old)
}

// StartAgain starts those of the services that do not run. A failure is only a
// warning, since the files that they need may be yet to come.
func StartAgain(ctx context.Context, s *System, services []string) {
	for _, unit := range services {
		if now, err := s.Units.Status(ctx, unit); err == nil && !now.Running() {
			if err := s.Units.Restart(ctx, unit, 0); err != nil {
				s.Note(report.FromError(report.Warning, "unit-failed", fmt.Errorf("%s did not start again: %w", unit, err)))
			}
			s.Units.Forget(unit)
		}
	}
}
