package health

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/host/units"
	"holdfast/reconcile/internal/system"
)

// Services are those that a release watches. They also fail for reasons
// outside the release: a person restarts one, or its disk is full.
type Services struct {
	Sys *system.System
	// Watch may be nil.
	Watch *Watch
}

// Watched returns the units and the containers that are watched, with those that the actions have started.
func (s Services) Watched() (unitNames, containers []string) {
	if s.Watch == nil || !s.Sys.Live() {
		return nil, nil
	}
	list := startedUnder(s.Sys, s.Watch)
	unitNames = units.Sorted(slices.Concat(s.Watch.Units, s.Watch.Indirect, list.Units))
	return unitNames, units.Sorted(slices.Concat(s.Watch.Containers, list.Containers))
}

// Timers returns the timers and path units whose jobs are watched.
func (s Services) Timers() []string {
	if s.Watch == nil {
		return nil
	}
	return slices.Concat(s.Watch.Timers, startedUnder(s.Sys, s.Watch).Timers)
}

// Interference returns when someone last stopped, restarted or reloaded a service, if that
// was after since. It may be one that the release only depends on, such as a database.
// stopped names those that have been left stopped.
func (s Services) Interference(ctx context.Context, since time.Time) (last time.Time, stopped error) {
	if !s.Sys.Live() {
		return time.Time{}, nil
	}
	watched, _ := s.Watched()
	times := []time.Time{since}
	var crashed []string
	for _, name := range watched {
		now, _ := s.Sys.Units.Status(ctx, name) // the checks report a systemd that does not answer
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
		now, _ := s.Sys.Units.Status(ctx, name)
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
	for _, c := range s.Sys.Docker.Present(ctx) {
		if c.State.FinishedAt.After(since) && c.Stopped() {
			down = append(down, "the container "+c.Name)
		}
	}
	last = slices.MaxFunc(append(times, s.Sys.Docker.LastSignal(ctx, since)), time.Time.Compare)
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
func (s Services) WorkingDirs(ctx context.Context) (dirs []string) {
	unitNames, containers := s.Watched()
	for _, name := range unitNames {
		now, _ := s.Sys.Units.Status(ctx, name) // the checks report a systemd that does not answer
		dirs = append(dirs, now.Dirs...)
	}
	if len(containers) == 0 {
		return dirs
	}
	for _, c := range s.Sys.Docker.Present(ctx) {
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
func (s Services) Revive(ctx context.Context) (err error) {
	unitNames, containers := s.Watched()
	if !s.Sys.Live() || s.Watch == nil {
		return nil
	}
	for _, timer := range s.Timers() {
		jobs, _ := startedBy(ctx, s.Sys, timer) // the checks report a systemd that does not answer
		for _, job := range jobs {
			s.Sys.Units.ResetCounts(ctx, job.ID) // only its timer says when a job is to run
		}
	}
	for _, name := range unitNames {
		now, _ := s.Sys.Units.Status(ctx, name)
		exited := now.Daemon && now.Active == "inactive" && s.Watch.sinceArrival(now.EndedUnasked(ctx))
		if now.Failed() || exited {
			err = errors.Join(err, s.Sys.Units.Restart(ctx, name, 0))
		} else if now.Restarts > 0 {
			s.Sys.Units.ResetCounts(ctx, name)
		}
	}
	for _, c := range s.Sys.Docker.Present(ctx) {
		watched := slices.Contains(containers, c.Name) && !c.Stopped()
		if watched && (c.Fault() != nil || c.RestartCount > 0) {
			_, failure := s.Sys.Docker.Run(ctx, 0, "docker", "restart", c.ID)
			err = errors.Join(err, failure)
		}
	}
	return err
}
