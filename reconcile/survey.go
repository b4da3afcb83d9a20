package reconcile

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
)

// survey is how the host stands before the first commit, so that the release is blamed only for what it makes worse.
type survey struct {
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

func takeSurvey(ctx context.Context, p *plan.Plan, sup Supervisor) (s survey, err error) {
	sys, installed, env := p.View.Sys, p.View.Installed, p.View.Sys.Env
	s.monitor, sys.Env = health.NewMonitor(sys), slices.Concat(env, installed.Env)
	rollingBack := p.View.RollingBack()
	if p.View.Release != nil && !p.View.Repairing() && !rollingBack {
		// Otherwise a service that has yet to start would be excused for the whole trial.
		s.monitor.AwaitBoot(ctx, installed.Checks, installed.Release)
	}
	s.failing = slices.Sorted(maps.Keys(s.monitor.Failing(ctx, installed.Checks, installed.Release)))
	if sys.Env = env; len(s.failing) > 0 && sys.ShuttingDown(ctx) {
		return s, errShutdown
	}
	s.reachable = !rollingBack && sup.Reachable != nil && sup.Reachable(ctx) == nil
	s.reached = s.reachable && (sup.Reached == nil || sup.Reached())
	failing, err := s.addServices(ctx, p)
	s.failing = append(s.failing, failing...)
	sys.Failing = s.failing
	return s, err
}

// addServices notes the state of the units that the plan acts on, and decides which
// services will judge the change. It returns those of them that fail now.
func (s *survey) addServices(ctx context.Context, p *plan.Plan) (failing []string, err error) {
	sys, was := p.View.Sys, p.View.Installed.Baseline
	units, err := system.UnitStates(ctx, sys, p.Actions)
	if err != nil {
		return nil, err
	}
	// On the way back from a release that made the host sick, a unit which has
	// stopped since that release came was not stopped on purpose.
	if was.From == sys.Dir && slices.ContainsFunc(s.failing, func(id string) bool { return !slices.Contains(was.Failing, id) }) {
		for _, unit := range was.Running {
			if state, ok := units[unit]; ok && !state.Running {
				state.Failed = true
				units[unit] = state
			}
		}
	}
	system.KeepEarlier(units, s.units)
	if rel := p.View.Release; rel != nil && (s.watch == nil || !slices.Equal(s.actions, p.Actions)) {
		s.watch, failing = s.monitor.NewWatch(ctx, health.Arrival{
			Owed: p.Actions, Declared: surface.Declared(rel.Manifest), Checks: p.Next.Checks, ComposeFile: rel.Manifest.ComposeFile,
			Changed: slices.Collect(maps.Keys(p.StagedFiles())), Before: units, Previous: was.Watch, Begun: s.watch,
			Installs: slices.ContainsFunc(p.Steps, func(st *driver.Step) bool { return st.Stage == order.System && st.Op != "" }),
		})
	}
	s.actions, s.units = p.Actions, units
	return failing, ctx.Err()
}

// complete gives the next record what only a survey knows.
func (s *survey) complete(p *plan.Plan) {
	next, installed := &p.Next, p.View.Installed
	if next.Release != installed.Release {
		next.Baseline = record.Baseline{From: installed.Release, Failing: s.failing, Touched: health.Touched(p.Actions, s.units), Watch: s.watch}
		next.Reboot.WasReachable = next.Reboot.WasReachable || next.Reboot.ForRelease && s.reached
		next.Baseline.Running = slices.DeleteFunc(slices.Sorted(maps.Keys(s.units)), func(unit string) bool { return !s.units[unit].Running })
	}
	// The record says how each unit stood when holdfast came to enable it.
	next.FoundRunning = slices.DeleteFunc(slices.Clone(installed.FoundRunning), func(unit string) bool { return !next.Enabled[unit] })
	for _, a := range p.Actions {
		if was, live := s.units[a.Name]; a.Op == system.OpEnable && live && !next.Enabled[a.Name] {
			if next.Enabled == nil {
				next.Enabled = map[string]bool{}
			}
			if next.Enabled[a.Name] = !was.Enabled; was.Running && !was.Enabled {
				next.FoundRunning = append(next.FoundRunning, a.Name)
			}
		}
	}
	// A release that is still on the disk may be rolled back to, with no network.
	for dir, names := range installed.Cache {
		if _, err := os.Stat(dir); dir != next.Release && !errors.Is(err, fs.ErrNotExist) {
			next.Cache[dir] = names
		}
	}
}

func excusing(checks []health.Check, failing []string) []health.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(c health.Check) bool { return slices.Contains(failing, c.ID) })
}
