package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"holdfast/internal/report"
)

// UnitState is what undo brings a unit back to.
type UnitState struct {
	Running bool `json:"running"`
	// Failed units were meant to run, so a change tries to start them. That is
	// how a fix lands on a sick host.
	Failed  bool `json:"failed"`
	Enabled bool `json:"enabled"`
	// Links lists those of the unit's own links that existed.
	Links []string `json:"links,omitempty"`

	// Only the state of wholeHost has these: every link that enables anything, every
	// unit that was not inactive, and what each compose action is to recreate.
	AllLinks map[string]string    `json:"all_links,omitempty"`
	Active   []string             `json:"active,omitempty"`
	Services map[string][]service `json:"services,omitempty"`
}

// wholeHost is the key for what belongs to no one unit. It is the name of
// systemd's root slice, so an older program that reads it finds nothing to do.
const wholeHost = "-.slice"

// UnitStates returns the state of each unit and compose service that the actions are aimed at.
func (s *System) UnitStates(ctx context.Context, actions []Action) (map[string]UnitState, error) {
	states, host := map[string]UnitState{}, UnitState{Services: map[string][]service{}}
	containers := sync.OnceValues(func() ([]*container, error) { return s.containers(ctx) })
	for _, a := range actions {
		if !s.Live() {
			break
		}
		if a.Op == OpCompose {
			// An earlier action may be what starts Docker. If not, this one fails in its turn.
			if all, err := containers(); err == nil {
				host.Services[a.Name] = s.servicesOf(ctx, a, all)
			}
			states[wholeHost] = host
		} else if changesLinks(a) && host.AllLinks == nil {
			host.AllLinks = bootLinks()
			states[wholeHost] = host
		}
		if _, seen := states[a.Unit()]; seen || a.Unit() == "" {
			continue
		}
		now, err := s.units.status(ctx, a.Name)
		if err == nil && host.Active == nil {
			host.Active, err = s.units.active(ctx, stoppable...)
			states[wholeHost] = host
		}
		if err != nil {
			return nil, err
		}
		links := s.presentLinks(ctx, now, s.Enabling)
		states[a.Name] = UnitState{Running: now.running(), Failed: now.failed(), Enabled: enabled(now, links), Links: links}
	}
	return states, nil
}

func changesLinks(a Action) bool { return a.Op == OpEnable || a.Op == OpRelink || a.Op == OpDisable }

func (s *System) actOnUnit(ctx context.Context, a Action, before UnitState) error {
	now, err := s.units.status(ctx, a.Name)
	if err == nil && !now.found && a.Op == OpEnable { // an init script has no unit until systemd reloads
		if err = s.units.reload(ctx); err == nil {
			now, err = s.units.status(ctx, a.Name)
		}
	}
	if err != nil {
		return err
	}
	switch {
	case a.Op == OpDisable:
		if !a.KeepRunning && now.active != "inactive" {
			err = s.units.job(ctx, OpDisable, a.Name, a.Timeout)
		}
		return cmp.Or(err, s.disable(ctx, now))
	case a.Op == OpRelink && (s.Undoing || !before.Enabled):
	case a.Op == OpRelink && !now.found:
		err = removeLinks(before.Links)
	case a.Op == OpRelink:
		err = s.enable(ctx, now, before.Links)
	case a.Op == OpEnable:
		if err = s.enable(ctx, now, before.Links); err == nil && (!now.running() || slices.Contains(s.units.deaf, now.id)) {
			// An earlier action may have passed it over.
			s.Findings = slices.DeleteFunc(s.Findings, func(f report.Finding) bool { return f == staysStopped(a.Name) })
			err = s.units.restart(ctx, a.Name, a.Timeout)
		}
	case s.units.started[a.Name]:
		// It has just read the files that are there now.
	case !now.found && !now.running():
		s.Note(report.Warnf("unit-not-found", "%s: there is no such unit on this host", a))
	// One that has failed since, as when its new package started it before its files were there, gets another start.
	case !before.Running && !before.Failed && !now.running() && (s.Undoing || !now.failed()):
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

// UndoEnables stops what the actions started, and puts the links back. It comes
// before the old files go back, while the units' new files say what was linked.
func (s *System) UndoEnables(ctx context.Context, actions []Action, before map[string]UnitState) error {
	if !s.Live() {
		return nil
	}
	var errs []error
	pulled := s.pulledIn(ctx, actions, before[wholeHost].Active)
	for _, a := range actions {
		if !changesLinks(a) {
			continue
		}
		was := before[a.Name]
		now, err := s.units.status(ctx, a.Name)
		if err == nil && a.Op == OpEnable && !was.Running && now.active != "inactive" {
			err = s.units.job(ctx, OpDisable, a.Name, a.Timeout)
		}
		if host, ok := before[wholeHost]; ok {
			errs = append(errs, s.restoreLinks(ctx, now, was.Links, host.AllLinks))
		} else if a.Op == OpEnable && !was.Enabled { // an older program's journal lists no links
			errs = append(errs, s.disable(ctx, now))
		}
		errs = append(errs, err)
	}
	for _, unit := range pulled {
		errs = append(errs, s.units.job(ctx, OpDisable, unit, 0))
	}
	s.units.started = nil
	return errors.Join(errs...)
}

// stoppable matches the kinds of unit that an undo stops. A mount may be in use by others.
var stoppable = []string{"*.service", "*.socket", "*.timer", "*.path", "*.target"}

// pulledIn returns the units that were inactive, and that the actions' units have
// since started as dependencies or on demand.
func (s *System) pulledIn(ctx context.Context, actions []Action, wereActive []string) (pulled []string) {
	if len(wereActive) == 0 { // an older program's journal lists none
		return nil
	}
	active, _ := s.units.active(ctx, stoppable...)
	var queue []string
	for _, a := range actions {
		if a.Op != OpDisable && a.Op != OpRelink {
			queue = append(queue, a.Unit())
		}
	}
	for queue = sorted(queue); len(queue) > 0; queue = queue[1:] {
		now, _ := s.units.status(ctx, queue[0])
		for _, unit := range now.pulls {
			if slices.Contains(active, unit) && !slices.Contains(wereActive, unit) && !slices.Contains(pulled, unit) {
				pulled, queue = append(pulled, unit), append(queue, unit)
			}
		}
	}
	return pulled
}

// RestoreUnits starts and enables each unit that was running, or meant to, and enabled.
func (s *System) RestoreUnits(ctx context.Context, before map[string]UnitState) error {
	var errs []error
	for _, unit := range slices.Sorted(maps.Keys(before)) {
		if !s.Live() {
			break
		}
		now, err := s.units.status(ctx, unit)
		if err == nil && before[unit].Enabled && !enabled(now, s.presentLinks(ctx, now, nil)) && len(s.units.ownLinks(ctx, now, nil)) > 0 {
			err = s.enable(ctx, now, nil)
		}
		if err == nil && before[unit].Running && !now.running() {
			err = s.units.restart(ctx, unit, 0)
		} else if err == nil && before[unit].Failed && !now.running() && !now.failed() {
			// Left stopped, it would pass for stopped on purpose, and systemd would not try it again.
			_ = s.units.restart(ctx, unit, 0)
		}
		errs = append(errs, err)
	}
	for _, socket := range sorted(s.units.deaf) {
		if now, _ := s.units.status(ctx, socket); now.found && now.running() {
			errs = append(errs, s.units.restart(ctx, socket, 0))
		}
	}
	// The converge that follows a recovery changes the files again.
	s.units.started, s.units.deaf = nil, nil
	return errors.Join(errs...)
}
