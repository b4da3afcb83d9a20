package health

import (
	"context"
	"slices"
	"strings"
	"time"

	"holdfast/internal/docker"
	"holdfast/internal/units"
	"holdfast/reconcile/internal/system"
)

// NewWatch decides what to watch. It also returns the ids of those of its checks
// that fail already, which must not be held against the release.
func (m *Monitor) NewWatch(ctx context.Context, r Arrival) (w *Watch, failing []string) {
	if !m.sys.Live() {
		return nil, nil
	}
	w = &Watch{Units: Touched(r.Owed, r.Before)}
	var commands []string
	for _, a := range r.Owed {
		switch {
		case a.Dir != "":
		case a.Op == system.OpRun:
			commands = append(commands, a.Command, a.Fallback)
		case a.Op == system.OpRelink, a.Op == system.OpDisable:
		case r.Before[a.Unit()].Failed:
			w.Units = append(w.Units, a.Name)
		}
	}
	for _, c := range r.Checks {
		w.Units, commands = append(w.Units, c.Unit), append(commands, c.Command)
	}
	var inherited []string
	for _, a := range r.Declared {
		if a.Op == system.OpSignalUnit {
			w.Signalled = append(w.Signalled, a.Name)
		}
		if r.Previous != nil && slices.Contains(r.Previous.Units, a.Unit()) {
			inherited = append(inherited, a.Name)
		}
	}
	w.Signalled = units.Sorted(w.Signalled)
	w.Indirect = units.NamedIn(commands)
	for _, path := range r.Changed {
		w.Indirect = append(w.Indirect, units.OfFile(path))
	}
	for _, unit := range w.Units {
		if name, ok := strings.CutSuffix(unit, ".socket"); ok {
			w.Indirect = append(w.Indirect, name+".service")
		}
	}
	unwell := func(unit string) bool {
		now, err := m.sys.Units.Status(ctx, unit)
		// Restarts that a release's own signals caused are no crash loop.
		return err != nil || now.Failed() && !now.Resting || looping(int(now.Restarts), now.Started) && !slices.Contains(w.Signalled, unit)
	}
	// A unit that the last release broke stays watched until it is mended.
	for _, unit := range units.Sorted(slices.Concat(w.Units, inherited)) {
		if r.Before[unit].Failed || unwell(unit) {
			w.Units, failing = append(w.Units, unit), append(failing, aliveID(unit))
		}
	}
	w.Units = units.Sorted(w.Units)
	w.Timers = timersOf(ctx, m.sys, r, units.Sorted(slices.Concat(w.Units, w.Indirect)))
	for _, timer := range w.Timers {
		if jobsUnwell(ctx, m.sys, timer) {
			failing = append(failing, aliveID(jobsOf+timer))
		}
	}
	w.Indirect = slices.DeleteFunc(units.Sorted(w.Indirect), func(unit string) bool {
		return !strings.HasSuffix(unit, ".service") || strings.Contains(unit, "@.") || slices.Contains(w.Units, unit)
	})
	for _, unit := range w.Indirect {
		if unwell(unit) {
			failing = append(failing, aliveID(unit))
		}
	}
	var containers []*docker.Container
	if len(r.Owed) > 0 || r.Installs || strings.Contains(strings.Join(commands, " "), "docker") {
		containers = m.sys.Docker.Present(ctx)
	}
	named := namedContainers(r, commands, containers)
	for _, c := range named {
		if w.Containers = append(w.Containers, c.Name); c.State.Running {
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
	if m.arriving = nil; len(r.Owed) > 0 || r.Installs {
		m.arriving = expect(ctx, m.sys, r.Previous, containers)
	}
	w.Since = time.Now()
	return w, failing
}
