package health

import (
	"context"
	"slices"
	"strings"
	"time"

	"holdfast/internal/host/docker"
	"holdfast/internal/host/units"
	"holdfast/reconcile/internal/system"
)

// NewWatch decides what to watch. It also returns the ids of those of its checks
// that fail already, which must not be held against the release.
func (m *Monitor) NewWatch(ctx context.Context, r Arrival) (w *Watch, failing []string) {
	if !m.sys.Live() {
		return nil, nil
	}
	commands := r.commands()
	w = r.namedUnits(commands)
	failing = m.addUnwellUnits(ctx, r, w)
	w.Timers = timersOf(ctx, m.sys, r, units.Sorted(slices.Concat(w.Units, w.Indirect)))
	for _, timer := range w.Timers {
		if jobsUnwell(ctx, m.sys, timer) {
			failing = append(failing, aliveID(jobsOf+timer))
		}
	}
	w.Indirect = slices.DeleteFunc(units.Sorted(w.Indirect), func(unit string) bool {
		return !isService(unit) || slices.Contains(w.Units, unit)
	})
	for _, unit := range w.Indirect {
		if m.unwell(ctx, w, unit) {
			failing = append(failing, aliveID(unit))
		}
	}

	mayStartServices := len(r.Owed) > 0 || r.Installs
	var containers []*docker.Container
	if mayStartServices || strings.Contains(strings.Join(commands, " "), "docker") {
		containers = m.sys.Docker.Present(ctx)
	}
	named := namedContainers(r, commands, containers)
	for _, c := range named {
		w.Containers = append(w.Containers, c.Name)
		if c.State.Running {
			w.Lasting = append(w.Lasting, c.Name)
		}
	}
	if slices.ContainsFunc(named, containerUnwell) {
		failing = append(failing, aliveID(allContainers))
	}

	if r.Begun != nil && m.arriving != nil {
		w.Since = r.Begun.Since
		return w, failing
	}
	m.arriving = nil
	if mayStartServices {
		m.arriving = expect(ctx, m.sys, r.Previous, containers)
	}
	w.Since = time.Now()
	return w, failing
}

// commands returns the texts of the release's own commands that will run: its actions and its checks.
func (r Arrival) commands() (commands []string) {
	for _, a := range r.Owed {
		if a.Op == system.OpRun && a.Dir == "" {
			commands = append(commands, a.Command, a.Fallback)
		}
	}
	for _, c := range r.Checks {
		commands = append(commands, c.Command)
	}
	return commands
}

// namedUnits returns a Watch of the units that the release names in any way.
func (r Arrival) namedUnits(commands []string) *Watch {
	w := &Watch{Units: r.actedOn(), Indirect: units.NamedIn(commands)}
	for _, c := range r.Checks {
		w.Units = append(w.Units, c.Unit)
	}
	for _, a := range r.Declared {
		if a.Op == system.OpSignalUnit {
			w.Signalled = append(w.Signalled, a.Name)
		}
	}
	w.Signalled = units.Sorted(w.Signalled)
	for _, path := range r.Changed {
		w.Indirect = append(w.Indirect, units.OfFile(path))
	}
	for _, unit := range w.Units {
		if name, ok := strings.CutSuffix(unit, ".socket"); ok {
			w.Indirect = append(w.Indirect, name+".service")
		}
	}
	return w
}

// actedOn returns the units that the release's own actions find running or failed, or start.
func (r Arrival) actedOn() (names []string) {
	for _, a := range r.Owed {
		was, known := r.Before[a.Unit()]
		onlyLinks := a.Op == system.OpDisable || a.Op == system.OpRelink
		if !known || onlyLinks || a.Dir != "" {
			continue
		}
		if was.Running || was.Failed || a.Op == system.OpEnable {
			names = append(names, a.Name)
		}
	}
	return names
}

// addUnwellUnits returns the ids of the watched units that fail already.
// A unit that the last release broke stays watched until it is mended.
func (m *Monitor) addUnwellUnits(ctx context.Context, r Arrival, w *Watch) (failing []string) {
	candidates := slices.Clone(w.Units)
	for _, a := range r.Declared {
		if r.Previous != nil && slices.Contains(r.Previous.Units, a.Unit()) {
			candidates = append(candidates, a.Name)
		}
	}
	for _, unit := range units.Sorted(candidates) {
		if r.Before[unit].Failed || m.unwell(ctx, w, unit) {
			w.Units = append(w.Units, unit)
			failing = append(failing, aliveID(unit))
		}
	}
	w.Units = units.Sorted(w.Units)
	return failing
}

// unwell reports whether a unit has failed, or is in a crash loop.
func (m *Monitor) unwell(ctx context.Context, w *Watch, unit string) bool {
	now, err := m.sys.Units.Status(ctx, unit)
	if err != nil || (now.Failed() && !now.Resting) {
		return true
	}
	// Restarts that a release's own signals caused are no crash loop.
	return looping(int(now.Restarts), now.Started) && !slices.Contains(w.Signalled, unit)
}

// isService reports whether a unit is a service, and not the template of one.
func isService(unit string) bool {
	return strings.HasSuffix(unit, ".service") && !strings.Contains(unit, "@.")
}
