package reconcile

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
)

// baseline is how the host stands before the first commit, so that the release is blamed only for what it makes worse.
type baseline struct {
	// failing lists the installed release's checks, and the watched services, that fail.
	failing []string
	// reachable says that Supervisor.Reachable passed, and reached that Supervisor.Reached agreed.
	reachable, reached bool
	monitor            *health.Monitor
	// units and watch go with these actions.
	actions []system.Action
	units   map[string]system.UnitState
	watch   *health.Watch
}

var errShutdown = errors.New("the host is shutting down")

func takeBaseline(ctx context.Context, p *plan.Plan, sup Supervisor) (s baseline, err error) {
	v := p.Planning
	s.monitor = health.NewMonitor(v.Sys)
	rollingBack := v.RollingBack()
	if v.Release != nil && !v.Repairing() && !rollingBack {
		// Otherwise a service that has yet to start would be excused for the whole trial.
		s.monitor.AwaitBoot(ctx, p.OldEnv, v.Installed.Checks)
	}
	s.failing = slices.Sorted(maps.Keys(s.monitor.Failing(ctx, p.OldEnv, v.Installed.Checks)))
	if len(s.failing) > 0 && v.Sys.ShuttingDown(ctx) {
		return s, errShutdown
	}
	upgrading := v.Release != nil && !v.Repairing() && !rollingBack
	if upgrading && among(sup.Standing.Failed, v.Installed.Release) {
		// A rollback would mend what the failed release broke, so the one that comes instead must mend it too.
		broke := func(id string) bool { return !slices.Contains(v.Installed.Baseline.Failing, id) }
		s.failing = slices.DeleteFunc(s.failing, broke)
	}
	s.failing = underNewIDs(s.failing, v.Installed.Checks, p.Next.Checks)
	s.reachable = !rollingBack && sup.Reachable != nil && sup.Reachable(ctx) == nil
	s.reached = s.reachable && (sup.Reached == nil || sup.Reached())
	failing, err := s.addServices(ctx, p)
	s.failing = append(s.failing, failing...)
	return s, err
}

// underNewIDs adds the id that each of some checks has now, if it has moved into or out of a component.
func underNewIDs(ids []string, before, checks []health.Check) []string {
	var present []string
	for _, check := range checks {
		present = append(present, check.ID)
	}
	successor := manifest.SuccessorAmong(present)
	for _, id := range ids {
		moved := successor(id)
		wasThere := slices.ContainsFunc(before, func(check health.Check) bool { return check.ID == moved })
		if !wasThere {
			ids = append(ids, moved)
		}
	}
	return ids
}

// addServices notes the state of the units that the plan acts on, and decides which
// services will judge the change. It returns those of them that fail now.
func (s *baseline) addServices(ctx context.Context, p *plan.Plan) (failing []string, err error) {
	was := p.Planning.Installed.Baseline
	units, err := p.Planning.Sys.UnitStates(ctx, p.Actions, p.Enabling)
	if err != nil {
		return nil, err
	}
	// On the way back from a release that made the host sick, a unit which has
	// stopped since that release came was not stopped on purpose.
	newlyFailing := func(id string) bool { return !slices.Contains(was.Failing, id) }
	if was.From == p.Next.Release && slices.ContainsFunc(s.failing, newlyFailing) {
		for _, unit := range was.Running {
			if state, ok := units[unit]; ok && !state.Running {
				state.Stopped = !state.Failed
				state.Failed = true
				units[unit] = state
			}
		}
	}
	system.KeepEarlier(units, s.units)
	if rel := p.Planning.Release; rel != nil && (s.watch == nil || !slices.Equal(s.actions, p.Actions)) {
		installs := func(st *driver.Step) bool { return st.Stage == order.System && st.Op != "" }
		s.watch, failing = s.monitor.NewWatch(ctx, health.Arrival{
			Owed:        p.Actions,
			Declared:    surface.Declared(rel.Manifest),
			Checks:      p.Next.Checks,
			ComposeFile: rel.Manifest.ComposeFile,
			Changed:     slices.Collect(maps.Keys(p.StagedFiles())),
			Before:      units,
			Previous:    was.Watch,
			Begun:       s.watch,
			Installs:    slices.ContainsFunc(p.Steps, installs),
		})
	}
	s.actions = p.Actions
	s.units = units
	return failing, ctx.Err()
}

// complete gives the next record what only the baseline knows.
func (s *baseline) complete(p *plan.Plan) {
	next := &p.Next
	installed := p.Planning.Installed
	if next.Release != installed.Release {
		next.Baseline = record.Baseline{
			From:    installed.Release,
			Failing: s.failing,
			Running: s.running(),
			Watch:   s.watch,

			DroppedEnv: droppedEnv(installed, next),
		}
		if next.Reboot.ForRelease && s.reached {
			next.Reboot.WasReachable = true
		}
	}
	s.noteEnabled(p)
	// A release that is still on the disk may be rolled back to, with no network.
	earlier := installed.History.Only(func(dir string) bool {
		_, err := os.Stat(dir)
		return dir != next.Release && !errors.Is(err, fs.ErrNotExist)
	})
	for _, run := range earlier {
		next.History.Add(run.Dir, run.Downloads...)
	}
}

// droppedEnv returns the installed release's values for the keys that the next one does not have.
func droppedEnv(installed, next *record.Record) []string {
	keyOf := func(line string) string {
		key, _, _ := strings.Cut(line, "=")
		return key
	}
	kept := map[string]bool{}
	for _, line := range slices.Concat(next.Env, next.Hidden, next.SecretKeys) {
		kept[keyOf(line)] = true
	}
	return slices.DeleteFunc(slices.Clone(installed.Env), func(line string) bool { return kept[keyOf(line)] })
}

// running returns the units that were running, sorted.
func (s *baseline) running() (names []string) {
	for _, unit := range slices.Sorted(maps.Keys(s.units)) {
		if s.units[unit].Running {
			names = append(names, unit)
		}
	}
	return names
}

// noteEnabled has the next record say how each unit stood when holdfast came to enable it.
func (s *baseline) noteEnabled(p *plan.Plan) {
	next := &p.Next
	notOurs := func(unit string) bool { return !next.Enabled[unit] }
	next.FoundRunning = slices.DeleteFunc(slices.Clone(p.Planning.Installed.FoundRunning), notOurs)
	for _, a := range p.Actions {
		was, live := s.units[a.Name]
		if a.Op != system.OpEnable || !live || next.Enabled[a.Name] {
			continue
		}
		if next.Enabled == nil {
			next.Enabled = map[string]bool{}
		}
		next.Enabled[a.Name] = !was.Enabled
		if was.Running && !was.Enabled {
			next.FoundRunning = append(next.FoundRunning, a.Name)
		}
	}
}

func excusing(checks []health.Check, failing []string) []health.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(c health.Check) bool { return slices.Contains(failing, c.ID) })
}
