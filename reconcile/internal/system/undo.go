package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/units"
)

// Undo brings the services back to the old files. restore puts those in place, and returns the
// environment that goes with them. acted counts the actions that may have run. An action that
// fails on the old files would not do better next time, so its failure is only a warning.
// Undo returns those that failed for a service of Compose, since no later look at the host covers these.
func (actor *Actor) Undo(
	ctx context.Context, actions []Action, acted int, before map[string]UnitState, restore func() Env,
) (failed []Action) {
	s := actor.Sys
	actor.undoing = true
	before = asFound(before)
	s.watchSockets(ctx, actions)
	failures := []error{s.undoEnables(ctx, actions[:acted], before, actor.Enabling)}
	actor.Env = restore()
	for i, a := range actions {
		due := i < acted || a.Resumes
		repeatable := a.Op != OpVerify && a.Op != OpEnable && a.Op != OpDisable
		if !due || !repeatable {
			continue
		}
		err := actor.Act(ctx, a, before)
		failures = append(failures, err)
		if err != nil && a.Op == OpCompose {
			failed = append(failed, a)
		}
	}
	failures = append(failures, s.restoreUnits(ctx, before))
	if err := errors.Join(failures...); err != nil {
		s.Note(report.FromError(report.Warning, "undo-action", fmt.Errorf("after the undo: %w", err)))
	}
	return failed
}

// asFound returns the states as the units really had them.
func asFound(before map[string]UnitState) map[string]UnitState {
	found := maps.Clone(before)
	for unit, state := range found {
		state.Failed = state.Failed && !state.Stopped
		found[unit] = state
	}
	return found
}

func (l liveServices) undoEnables(
	ctx context.Context, actions []Action, before map[string]UnitState, enabling map[string]bool,
) error {
	s := l.sys
	var errs []error
	pulled := pulledIn(ctx, s, actions, before[wholeHost].Active)
	for _, a := range actions {
		if !changesLinks(a) {
			continue
		}
		was := before[a.Name]
		now, err := s.Units.Status(ctx, a.Name)
		started := a.Op == OpEnable && !was.Running && now.Active != "inactive"
		if err == nil && started {
			err = s.Units.Stop(ctx, a.Name, a.Timeout)
		}
		if host, ok := before[wholeHost]; ok {
			errs = append(errs, s.Units.RestoreLinks(ctx, now, was.Links, host.AllLinks))
		} else if a.Op == OpEnable && !was.Enabled { // an older program's journal lists no links
			errs = append(errs, s.Units.Disable(ctx, now, enabling))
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
	queue = units.Sorted(queue)
	for len(queue) > 0 {
		now, _ := s.Units.Status(ctx, queue[0])
		queue = queue[1:]
		for _, unit := range now.Pulls {
			if slices.Contains(active, unit) && !slices.Contains(wereActive, unit) && !slices.Contains(pulled, unit) {
				pulled = append(pulled, unit)
				queue = append(queue, unit)
			}
		}
	}
	return pulled
}

func (l liveServices) restoreUnits(ctx context.Context, before map[string]UnitState) error {
	s := l.sys
	var errs []error
	for _, unit := range slices.Sorted(maps.Keys(before)) {
		errs = append(errs, restoreUnit(ctx, s, unit, before[unit]))
	}
	for _, socket := range s.Units.CutOffSockets() {
		if now, _ := s.Units.Status(ctx, socket); now.Found && now.Running() {
			errs = append(errs, s.Units.Restart(ctx, socket, 0))
		}
	}
	// The converge that follows a recovery changes the files again.
	s.Units.ForgetAll()
	return errors.Join(errs...)
}

func restoreUnit(ctx context.Context, s *System, unit string, was UnitState) error {
	now, err := s.Units.Status(ctx, unit)
	if err != nil {
		return err
	}
	lostLinks := was.Enabled && !units.Enabled(now, s.Units.PresentLinks(ctx, now, nil))
	if lostLinks && len(s.Units.OwnLinks(ctx, now, nil)) > 0 {
		if err := enable(ctx, s, now, nil); err != nil {
			return err
		}
	}
	if now.Running() {
		return nil
	}
	if was.Running {
		return s.Units.Restart(ctx, unit, 0)
	}
	if was.Failed && !now.Failed() {
		// Left stopped, it would pass for stopped on purpose, and systemd would not try it again.
		_ = s.Units.Restart(ctx, unit, 0)
	}
	return nil
}

// NoLongerRunning returns the units that were running before a change, and are not now.
func NoLongerRunning(ctx context.Context, s *System, before map[string]UnitState) (stopped []string) {
	for _, unit := range slices.Sorted(maps.Keys(before)) {
		if before[unit].Running && s.Stopped(ctx, unit) {
			stopped = append(stopped, unit)
		}
	}
	return stopped
}

func (l liveServices) Stopped(ctx context.Context, unit string) bool {
	s := l.sys
	now, err := s.Units.Status(ctx, unit)
	endedWell := now.Resting || (now.Kind == "oneshot" && !now.Failed())
	down := err == nil && !now.Running() && !endedWell
	return down && !s.ShuttingDown(ctx)
}
