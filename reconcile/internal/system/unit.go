package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"holdfast/internal/report"
)

// UnitState is what undo brings a unit back to.
type UnitState struct {
	Running bool `json:"running"`
	// Failed units were meant to run, so a change tries to start them. That is
	// how a fix lands on a sick host.
	Failed  bool `json:"failed"`
	Enabled bool `json:"enabled"`
}

// UnitStates returns the state of each unit that the actions are aimed at.
func (s *System) UnitStates(ctx context.Context, actions []Action) (map[string]UnitState, error) {
	states := map[string]UnitState{}
	for _, a := range actions {
		if _, seen := states[a.Unit()]; seen || a.Unit() == "" || !s.Live() {
			continue
		}
		status, err := s.units.status(ctx, a.Name)
		if err != nil {
			return nil, err
		}
		states[a.Name] = UnitState{Running: status.running(), Failed: status.failed(), Enabled: status.enabled}
	}
	return states, nil
}

func (s *System) actOnUnit(ctx context.Context, a Action, before UnitState) error {
	now, err := s.units.status(ctx, a.Name)
	if err != nil {
		return err
	}
	switch {
	case a.Op == OpDisable:
		return s.units.retire(ctx, a.Name, !a.KeepRunning, true, a.Timeout)
	case a.Op == OpEnable:
		if err = s.units.enable(ctx, a.Name); err == nil && !now.running() {
			// An earlier action may have passed it over.
			s.Findings = slices.DeleteFunc(s.Findings, func(f report.Finding) bool { return f == staysStopped(a.Name) })
			err = s.units.restart(ctx, a.Name, a.Timeout)
		}
	case s.units.started[a.Name]:
		// It has just read the files that are there now.
	case !now.found && !now.running():
		s.Note(report.Warnf("unit-not-found", "%s: there is no such unit on this host", a))
	case !before.Running && !before.Failed && !now.running():
		s.Note(staysStopped(a.Name))
	case !now.running() || a.Op == OpRestart || a.Op == OpReload && s.units.stuck(ctx, a.Name):
		err = s.units.restart(ctx, a.Name, a.Timeout)
	case a.Op == OpSignalUnit:
		err = s.units.signal(ctx, a.Name, a.Signal)
	default:
		err = s.units.job(ctx, OpReload, a.Name, a.Timeout)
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

// UndoEnables stops and disables what the actions started and enabled. It
// comes before the old files go back, while the units' own files are there.
func (s *System) UndoEnables(ctx context.Context, actions []Action, before map[string]UnitState) error {
	var errs []error
	for _, a := range actions {
		if was := before[a.Name]; a.Op == OpEnable && s.Live() {
			errs = append(errs, s.units.retire(ctx, a.Name, !was.Running, !was.Enabled, a.Timeout))
		}
	}
	s.units.started = nil
	return errors.Join(errs...)
}

// RestoreUnits starts and enables each unit that was running, or meant to, and enabled.
func (s *System) RestoreUnits(ctx context.Context, before map[string]UnitState) error {
	var errs []error
	for _, unit := range slices.Sorted(maps.Keys(before)) {
		if !s.Live() {
			break
		}
		now, err := s.units.status(ctx, unit)
		if err == nil && before[unit].Enabled && !now.enabled {
			err = s.units.enable(ctx, unit)
		}
		if err == nil && before[unit].Running && !now.running() {
			err = s.units.restart(ctx, unit, 0)
		} else if err == nil && before[unit].Failed && !now.running() && !now.failed() {
			// Left stopped, it would pass for stopped on purpose, and systemd would not try it again.
			_ = s.units.restart(ctx, unit, 0)
		}
		errs = append(errs, err)
	}
	// The converge that follows a recovery changes the files again.
	s.units.started = nil
	return errors.Join(errs...)
}
