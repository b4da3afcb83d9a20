package health

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"holdfast/internal/report"
	"holdfast/internal/units"
)

// Services also fail for reasons outside the release: a person restarts one, or its disk is full.

// watched returns the units and the containers that are watched, with those that the actions have started.
func (m *Monitor) watched() (unitNames, containers []string) {
	if m.watch == nil || !m.sys.Live() {
		return nil, nil
	}
	list := startedUnder(m.sys, m.watch)
	unitNames = units.Sorted(slices.Concat(m.watch.Units, m.watch.Indirect, list.Units))
	return unitNames, units.Sorted(slices.Concat(m.watch.Containers, list.Containers))
}

// Interference returns when someone last stopped, restarted or reloaded a service, if that
// was after since. It may be one that the release only depends on, such as a database.
// stopped names those that have been left stopped.
func (m *Monitor) Interference(ctx context.Context, since time.Time) (last time.Time, stopped error) {
	if !m.sys.Live() {
		return time.Time{}, nil
	}
	watched, _ := m.watched()
	times := []time.Time{since}
	var crashed []string
	for _, name := range watched {
		now, _ := m.sys.Units.Status(ctx, name) // the checks report a systemd that does not answer
		if now.Failed() {
			crashed = append(crashed, now.ID)
		} else if now.Restarts == 0 && now.Daemon {
			// The journal may lag, and a host need not keep one.
			times = append(times, now.Changed)
		}
	}
	requests := units.Requests(ctx, since)
	var down []string
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		now, _ := m.sys.Units.Status(ctx, name)
		// The units of logins and jobs come and go, and systemd's own restart of a service is logged as a stop too.
		lasting := slices.Contains(watched, name) || (now.Daemon && now.AtBoot)
		if !lasting || now.Restarts > 0 {
			continue
		}
		times = append(times, requests[name])
		if !now.Running() {
			down = append(down, name)
		}
	}
	for _, c := range m.sys.Docker.Present(ctx) {
		if c.State.FinishedAt.After(since) && c.Stopped() {
			down = append(down, "the container "+c.Name)
		}
	}
	last = slices.MaxFunc(append(times, m.sys.Docker.LastSignal(ctx, since)), time.Time.Compare)
	if !last.After(since) {
		last = time.Time{}
	}
	// A service that crashes may take those that are bound to it along.
	crashed = slices.DeleteFunc(crashed, func(name string) bool { return slices.Contains(down, name) })
	if len(down) == 0 || len(crashed) > 0 {
		return last, nil
	}
	stopped = fmt.Errorf("someone has stopped %s", strings.Join(down, ", "))
	return last, report.Hint(stopped, "start it again, and the trial goes on")
}

// WorkingDirs returns the directories that the watched services are set up to write to.
func (m *Monitor) WorkingDirs(ctx context.Context) (dirs []string) {
	unitNames, containers := m.watched()
	for _, name := range unitNames {
		now, _ := m.sys.Units.Status(ctx, name) // the checks report a systemd that does not answer
		dirs = append(dirs, now.Dirs...)
	}
	if len(containers) == 0 {
		return dirs
	}
	for _, c := range m.sys.Docker.Present(ctx) {
		for _, mount := range c.Mounts {
			if mount.RW && mount.Source != "" && slices.Contains(containers, c.Name) {
				dirs = append(dirs, mount.Source)
			}
		}
	}
	return dirs
}

// Revive gives the watched services a clean start after a fault of the host. It starts
// those that have failed, and has systemd and Docker forget the restarts that they counted.
func (m *Monitor) Revive(ctx context.Context) (err error) {
	unitNames, containers := m.watched()
	if !m.sys.Live() || m.watch == nil {
		return nil
	}
	for _, timer := range slices.Concat(m.watch.Timers, startedUnder(m.sys, m.watch).Timers) {
		jobs, _ := m.jobs(ctx, timer) // the checks report a systemd that does not answer
		for _, job := range jobs {
			m.sys.Units.ResetCounts(ctx, job.ID) // only its timer says when a job is to run
		}
	}
	for _, name := range unitNames {
		now, _ := m.sys.Units.Status(ctx, name)
		exited := now.Daemon && now.Active == "inactive" && m.sinceArrival(now.EndedUnasked(ctx))
		if now.Failed() || exited {
			err = errors.Join(err, m.sys.Units.Restart(ctx, name, 0))
		} else if now.Restarts > 0 {
			m.sys.Units.ResetCounts(ctx, name)
		}
	}
	for _, c := range m.sys.Docker.Present(ctx) {
		if slices.Contains(containers, c.Name) && !c.Stopped() && (c.Fault() != nil || c.RestartCount > 0) {
			_, failure := m.sys.Docker.Run(ctx, 0, "docker", "restart", c.ID)
			err = errors.Join(err, failure)
		}
	}
	return err
}
