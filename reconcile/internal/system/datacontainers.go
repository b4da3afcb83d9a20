package system

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"holdfast/internal/host/docker"
	"holdfast/internal/release/manifest"
)

// This file holds what is particular to the containers among a data directory's users.

func containersOf(all []*docker.Container, file string, services ...string) []*docker.Container {
	return slices.DeleteFunc(slices.Clone(all), func(c *docker.Container) bool {
		return !c.RunsFile(file) || !slices.Contains(services, c.Label("service"))
	})
}

func (l liveUsers) AlwaysRestarted(ctx context.Context, u DataUsers) (always []string) {
	s := l.sys
	_, services := u.split()
	if len(services) == 0 {
		return nil
	}
	all, _ := s.Docker.Containers(ctx) // BlockAndStop reports a Docker that does not answer
	return slices.DeleteFunc(services, func(name string) bool {
		return len(withPolicy(containersOf(all, u.ComposeFile, name), "always")) == 0
	})
}

// withPolicy returns the IDs of the containers that have a restart policy.
func withPolicy(containers []*docker.Container, policy string) (ids []string) {
	for _, c := range containers {
		if c.HostConfig.RestartPolicy.Name == policy {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// restartAlways gives containers back their policy, unless other data of theirs is still changing.
func restartAlways(ctx context.Context, s *System, u DataUsers) error {
	services := slices.DeleteFunc(slices.Clone(u.Always), func(name string) bool { return serviceBlocked(s, name) })
	if len(services) == 0 {
		return nil
	}
	all, err := s.Docker.Containers(ctx)
	if err != nil {
		return err
	}
	return setPolicy(ctx, s, withPolicy(containersOf(all, u.ComposeFile, services...), "unless-stopped"), "always")
}

func setPolicy(ctx context.Context, s *System, ids []string, policy string) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := s.Docker.Run(ctx, 0, append([]string{"docker", "update", "--restart=" + policy}, ids...)...)
	return err
}

func stopServices(ctx context.Context, s *System, file string, services []string) (stopped []string, err error) {
	if len(services) == 0 {
		return nil, nil
	}
	all, err := s.Docker.Containers(ctx)
	if err != nil {
		// The release may be what installs or starts Docker.
		if errors.Is(err, exec.ErrNotFound) || dockerIsOff(ctx, s) {
			return nil, nil
		}
		return nil, err
	}
	containers := containersOf(all, file, services...)
	var running []string
	for _, c := range containers {
		if c.State.Running || c.State.Restarting {
			running = append(running, c.ID)
			stopped = append(stopped, manifest.ComposePrefix+c.Label("service"))
		}
	}
	// Docker starts such a container at boot though it was stopped. Admit brings the policy back.
	if err := setPolicy(ctx, s, withPolicy(containers, "always"), "unless-stopped"); err != nil {
		return nil, fmt.Errorf("cannot keep a container from starting: %w", err)
	}
	if len(running) > 0 {
		args := append([]string{"docker", "stop"}, running...)
		if _, err := s.Docker.Run(ctx, docker.Timeout, args...); err != nil {
			return nil, fmt.Errorf("cannot stop a container: %w", err)
		}
	}
	return stopped, nil
}

// dockerIsOff reports whether Docker is stopped, and not merely yet to start.
func dockerIsOff(ctx context.Context, s *System) bool {
	daemon, err := s.Units.Status(ctx, "docker.service")
	return err == nil && daemon.Active == "inactive" && !s.Units.Booting(ctx)
}
