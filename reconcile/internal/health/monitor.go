package health

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/host/docker"
	"holdfast/internal/host/units"
	"holdfast/reconcile/internal/system"
)

// Monitor runs the checks during one converge, or one round of them.
type Monitor struct {
	sys *system.System
	// Starting is set by a round of checks if Docker has yet to say whether a watched container is healthy.
	Starting bool
	// watch says what the Alive checks look for, and restarts holds what they last found.
	watch    *Watch
	restarts map[string][]restart
	// arriving is set from NewWatch until the commit's actions have run.
	arriving *arrival
}

// NewMonitor returns a monitor that watches nothing yet.
func NewMonitor(sys *system.System) *Monitor {
	return &Monitor{sys: sys, restarts: map[string][]restart{}}
}

// restart is the last time that a watched service ended without being asked to.
type restart struct {
	error
	at      time.Time
	service string
	// count is how often the service has been restarted, or 0 if it has stayed down.
	count int
}

// Watching returns a check for each service of a Watch, which may be nil. From then on the monitor judges by it.
func (m *Monitor) Watching(w *Watch) []Check {
	m.watch = w
	if w == nil {
		return nil
	}
	names := slices.Concat(w.Units, w.Indirect)
	if len(w.Containers) > 0 {
		names = append(names, allContainers)
	}
	for _, timer := range w.Timers {
		names = append(names, jobsOf+timer)
	}
	if m.arriving != nil || !startedUnder(m.sys, w).Since.IsZero() {
		names = append(names, allStarted)
	}
	return Alive(names)
}

// Alive returns a check for each of the services, which may be stopped but must not have failed.
func Alive(names []string) (checks []Check) {
	for _, name := range names {
		checks = append(checks, Check{ID: aliveID(name), Alive: name})
	}
	return checks
}

// Restarted returns the restarts that the last run of these checks found. If
// within is not 0, it leaves out those that are older.
func (m *Monitor) Restarted(checks []Check, within time.Duration) error {
	var errs []error
	for _, c := range checks {
		for _, r := range m.restarts[c.Alive] {
			if within == 0 || time.Since(r.at).Abs() < within {
				errs = append(errs, r.error)
			}
		}
	}
	return report.BlameRelease(errors.Join(errs...))
}

// RestartCounts returns how often each service that Restarted names has been restarted.
func (m *Monitor) RestartCounts(checks []Check) map[string]int {
	counts := map[string]int{}
	for _, c := range checks {
		for _, r := range m.restarts[c.Alive] {
			counts[r.service] = r.count
		}
	}
	return counts
}

// checkAlive fails if a watched service has failed, and notes its restarts.
func (m *Monitor) checkAlive(ctx context.Context, unit string) error {
	delete(m.restarts, unit)
	if timer, ok := strings.CutPrefix(unit, jobsOf); ok {
		return checkJobs(ctx, m.sys, m.watch, timer)
	}
	switch unit {
	case allContainers:
		return m.checkContainers(ctx, unit, m.watch.Containers)
	case allStarted:
		return m.checkStarted(ctx)
	}
	now, err := m.sys.Units.Status(ctx, unit)
	if err != nil {
		return err
	}
	indirect := m.watch != nil && slices.Contains(m.watch.Indirect, unit)
	if indirect && (now.Kind == "oneshot" || !m.watch.sinceArrival(now.Started)) {
		return nil
	}
	if m.watch != nil && now.Active == "inactive" && now.Daemon {
		if at := now.EndedUnasked(ctx); m.watch.sinceArrival(at) {
			err := units.Fault(unit, "%s has exited, though nobody stopped it", unit)
			m.noteRestart(unit, unit, 0, at, report.Hint(err, "if it is meant to run once, give it Type=oneshot"))
		}
	}
	return m.judgeUnit(ctx, unit, now)
}

// judgeUnit fails if the unit has failed, and notes its restarts under check.
func (m *Monitor) judgeUnit(ctx context.Context, check string, now units.Status) error {
	if now.Resting {
		return nil
	}
	if now.Failed() {
		return units.Fault(now.ID, "%s is %s (%s)", now.ID, now.Active, now.Sub)
	}
	if m.watch == nil || now.Restarts == 0 {
		return nil
	}
	bySignal := now.Restarts == 1 && slices.Contains(m.watch.Signalled, check)
	if !bySignal && m.watch.sinceArrival(now.Started) && m.sys.Units.AfterBoot(ctx, now.Started) {
		const restarted = "%s keeps ending, and systemd has restarted it (restarts: %d)"
		m.noteRestart(check,
			now.ID, int(now.Restarts), now.Started, units.Fault(now.ID, restarted, now.ID, now.Restarts))
	}
	return nil
}

// checkStarted checks the services that started during the actions. Only failures and
// restarts count, because one that exits with status 0 may be meant to do so.
func (m *Monitor) checkStarted(ctx context.Context) error {
	list := startedUnder(m.sys, m.watch)
	errs := []error{m.checkContainers(ctx, allStarted, list.Containers)}
	for _, unit := range list.Units {
		now, err := m.sys.Units.Status(ctx, unit)
		if err == nil {
			err = m.judgeUnit(ctx, allStarted, now)
		}
		errs = append(errs, err)
	}
	for _, timer := range list.Timers {
		errs = append(errs, checkJobs(ctx, m.sys, m.watch, timer))
	}
	return errors.Join(errs...)
}

// checkContainers fails if one of the named containers has failed, and notes their restarts under check.
func (m *Monitor) checkContainers(ctx context.Context, check string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	all, err := m.sys.Docker.Containers(ctx)
	errs := []error{err}
	slices.SortFunc(all, func(a, b *docker.Container) int { return strings.Compare(a.Name, b.Name) })
	for _, c := range all {
		if !slices.Contains(names, c.Name) {
			continue
		}
		if !c.State.Running && !m.underThisDocker(ctx, c.State.FinishedAt) {
			continue
		}
		if c.State.Running && c.State.Health.Status == "starting" {
			m.Starting = true
		}
		err := c.Fault()
		switch {
		case err != nil:
			errs = append(errs, err)
		case c.RestartCount > 0 && m.underThisDocker(ctx, c.State.StartedAt):
			restarted := c.Faultf("keeps ending, and Docker has restarted it (restarts: %d)", c.RestartCount)
			m.noteRestart(check, c.Name, c.RestartCount, c.State.StartedAt, restarted)
		case !c.State.Running && slices.Contains(m.watch.Lasting, c.Name) && !c.Stopped():
			exited := c.Faultf("has exited, though nobody stopped it")
			m.noteRestart(check, c.Name, 0, c.State.FinishedAt, exited)
		}
	}
	return errors.Join(errs...)
}

// underThisDocker reports whether something happened since the release arrived,
// and not as a part of a reboot or of a restart of Docker itself.
func (m *Monitor) underThisDocker(ctx context.Context, at time.Time) bool {
	if !m.watch.sinceArrival(at) {
		return false
	}
	daemon, _ := m.sys.Units.Status(ctx, "docker.service")
	return at.After(daemon.Started) && m.sys.Units.AfterBoot(ctx, at)
}

func (m *Monitor) noteRestart(name, service string, count int, at time.Time, err error) {
	m.restarts[name] = append(m.restarts[name], restart{error: err, at: at, service: service, count: count})
}
