package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"holdfast/internal/report"
	"holdfast/internal/units"
)

// Undo brings the services back to the old files, which restore puts in place.
// acted counts the actions that may have run. An action that fails on the old
// files would not do better next time, so its failure is only a warning.
func (actor *Actor) Undo(ctx context.Context, actions []Action, acted int, before map[string]UnitState, restore func()) {
	s := actor.Sys
	s.Undoing = true
	defer func() { s.Undoing = false }()
	troubles := []error{undoEnables(ctx, s, actions[:acted], before)}
	if restore(); s.Restored != nil {
		s.Restored(ctx)
	}
	for i, a := range actions {
		if (i < acted || a.Resumes) && a.Op != OpVerify && a.Op != OpEnable && a.Op != OpDisable {
			troubles = append(troubles, actor.Act(ctx, a, before))
		}
	}
	if err := errors.Join(append(troubles, restoreUnits(ctx, s, before))...); err != nil {
		s.Note(report.FromError(report.Warning, "undo-action", fmt.Errorf("after the undo: %w", err)))
	}
}

// undoEnables stops what the actions started, and puts the links back. It comes
// before the old files go back, while the units' new files say what was linked.
func undoEnables(ctx context.Context, s *System, actions []Action, before map[string]UnitState) error {
	if !s.Live() {
		return nil
	}
	var errs []error
	pulled := pulledIn(ctx, s, actions, before[wholeHost].Active)
	for _, a := range actions {
		if !changesLinks(a) {
			continue
		}
		was := before[a.Name]
		now, err := s.Units.Status(ctx, a.Name)
		if err == nil && a.Op == OpEnable && !was.Running && now.Active != "inactive" {
			err = s.Units.Stop(ctx, a.Name, a.Timeout)
		}
		if host, ok := before[wholeHost]; ok {
			errs = append(errs, s.Units.RestoreLinks(ctx, now, was.Links, host.AllLinks))
		} else if a.Op == OpEnable && !was.Enabled { // an older program's journal lists no links
			errs = append(errs, s.Units.Disable(ctx, now, s.Enabling))
		}
		errs = append(errs, err)
	}
	for _, unit := range pulled {
		errs = append(errs, s.Units.Stop(ctx, unit, 0))
	}
	s.Units.ForgetAll()
	return errors.Join(errs...)
}

// pulledIn returns the units that were inactive, and that the actions' units have
// since started as dependencies or on demand.
func pulledIn(ctx context.Context, s *System, actions []Action, wereActive []string) (pulled []string) {
	if len(wereActive) == 0 { // an older program's journal lists none
		return nil
	}
	active, _ := s.Units.Active(ctx, units.Stoppable...)
	var queue []string
	for _, a := range actions {
		if a.Op != OpDisable && a.Op != OpRelink {
			queue = append(queue, a.Unit())
		}
	}
	for queue = units.Sorted(queue); len(queue) > 0; queue = queue[1:] {
		now, _ := s.Units.Status(ctx, queue[0])
		for _, unit := range now.Pulls {
			if slices.Contains(active, unit) && !slices.Contains(wereActive, unit) && !slices.Contains(pulled, unit) {
				pulled, queue = append(pulled, unit), append(queue, unit)
			}
		}
	}
	return pulled
}

// restoreUnits starts and enables each unit that was running, or meant to, and enabled.
func restoreUnits(ctx context.Context, s *System, before map[string]UnitState) error {
	var errs []error
	for _, unit := range slices.Sorted(maps.Keys(before)) {
		if !s.Live() {
			break
		}
		now, err := s.Units.Status(ctx, unit)
		if err == nil && before[unit].Enabled && !units.Enabled(now, s.Units.PresentLinks(ctx, now, nil)) && len(s.Units.OwnLinks(ctx, now, nil)) > 0 {
			err = enable(ctx, s, now, nil)
		}
		if err == nil && before[unit].Running && !now.Running() {
			err = s.Units.Restart(ctx, unit, 0)
		} else if err == nil && before[unit].Failed && !now.Running() && !now.Failed() {
			// Left stopped, it would pass for stopped on purpose, and systemd would not try it again.
			_ = s.Units.Restart(ctx, unit, 0)
		}
		errs = append(errs, err)
	}
	for _, socket := range s.Units.Deaf() {
		if now, _ := s.Units.Status(ctx, socket); now.Found && now.Running() {
			errs = append(errs, s.Units.Restart(ctx, socket, 0))
		}
	}
	// The converge that follows a recovery changes the files again.
	s.Units.ForgetAll()
	return errors.Join(errs...)
}

// NoLongerRunning returns the units that were running before a change, and are not now.
func NoLongerRunning(ctx context.Context, s *System, before map[string]UnitState) (stopped []string) {
	for _, unit := range slices.Sorted(maps.Keys(before)) {
		if before[unit].Running && Stopped(ctx, s, unit) {
			stopped = append(stopped, unit)
		}
	}
	return stopped
}

// Stopped reports whether a unit is down, and is neither a job that has ended well nor stopped by a shutdown.
func Stopped(ctx context.Context, s *System, unit string) bool {
	if !s.Live() {
		return false
	}
	now, err := s.Units.Status(ctx, unit)
	endedWell := now.Resting || (now.Kind == "oneshot" && !now.Failed())
	return err == nil && !now.Running() && !endedWell && !s.ShuttingDown(ctx)
}
