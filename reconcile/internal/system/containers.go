package system

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

// container is the part of `docker inspect` that holdfast reads.
type container struct {
	ID, Name, HostnamePath string
	RestartCount           int
	State                  struct {
		Status, Error         string
		Running, Restarting   bool
		ExitCode              int
		StartedAt, FinishedAt time.Time
		Health                struct{ Status string }
	}
	Config     struct{ Labels map[string]string }
	HostConfig struct {
		NetworkMode, PidMode, IpcMode string
		RestartPolicy                 struct{ Name string }
	}
}

func (c *container) label(name string) string { return c.Config.Labels["com.docker.compose."+name] }

// stopped reports whether someone stopped the container, or never started it.
func (c *container) stopped() bool {
	if c.State.Running || c.State.Status == "created" {
		return !c.State.Running && c.State.Error == ""
	}
	// The API does not say why a container ended, but the file that unless-stopped goes by does.
	var config struct{ HasBeenManuallyStopped bool }
	data, err := durable.ReadFile(filepath.Join(filepath.Dir(c.HostnamePath), "config.v2.json"), proc.OutputLimit)
	return err == nil && json.Unmarshal(data, &config) == nil && config.HasBeenManuallyStopped
}

// shares reports whether the container lives in one of the other's namespaces.
func (c *container) shares(other *container) bool {
	return slices.ContainsFunc([]string{c.HostConfig.NetworkMode, c.HostConfig.PidMode, c.HostConfig.IpcMode}, func(mode string) bool {
		return mode == "container:"+other.ID || mode == "container:"+other.Name
	})
}

// docker runs without the values, which Compose would let override the stack's own .env.
func (s *System) docker(ctx context.Context, timeout time.Duration, args ...string) ([]byte, error) {
	out, err := proc.Command{Args: args, Dir: "/", Timeout: timeout}.Output(ctx)
	return out, s.hide(err)
}

// containers lists every container, running or not. A failure is the host's.
func (s *System) containers(ctx context.Context) (all []*container, err error) {
	out, err := s.docker(ctx, 0, "docker", "ps", "--all", "--quiet")
	if ids := strings.Fields(string(out)); err == nil && len(ids) > 0 {
		// If one has just been removed, this fails and still prints the others.
		out, err = s.docker(ctx, 0, append([]string{"docker", "container", "inspect"}, ids...)...)
		if json.Unmarshal(out, &all) == nil {
			err = nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach Docker: %w", err)
	}
	for _, c := range all {
		c.Name = strings.TrimPrefix(c.Name, "/")
	}
	return slices.DeleteFunc(all, func(c *container) bool { return c.label("oneoff") == "True" }), nil
}

// namedContainers returns the containers that a release recreates, or that its docker commands name.
func namedContainers(r Arrival, commands []string, all []*container) (named []*container) {
	var words []string
	for _, command := range commands {
		if strings.Contains(command, "docker") {
			words = append(words, strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\n;&|()=\"'", r) })...)
		}
	}
	for _, a := range r.Owed {
		if a.Op == OpCompose && a.Dir == "" {
			for _, v := range r.Before[wholeHost].Services[a.Name] {
				named = append(named, v.among(all)...)
			}
		}
	}
	for _, c := range all {
		files, _ := c.files()
		inProject := slices.ContainsFunc(append(words, r.ComposeFile), func(word string) bool {
			return filepath.IsAbs(word) && (word == c.label("project.working_dir") || indexOfFile(files, word) >= 0)
		})
		if slices.Contains(words, c.Name) || inProject && slices.Contains(words, c.label("service")) {
			named = append(named, c)
		}
	}
	return named
}

// unwell reports whether the container is failing, or is between two crashes.
func (c *container) unwell() bool {
	return c.fault() != nil || c.State.Running && looping(c.RestartCount, c.State.StartedAt)
}

// fault returns what is wrong with the container at this moment.
func (c *container) fault() error {
	switch {
	case c.State.Restarting:
		return c.faultf("is restarting, after exit status %d", c.State.ExitCode)
	case c.State.Running && c.State.Health.Status == "unhealthy":
		return c.faultf("is unhealthy, says its Docker health check")
	case !c.State.Running && c.State.ExitCode != 0 && !c.stopped():
		return c.faultf("has exited with status %d", c.State.ExitCode)
	}
	return nil
}

func (c *container) faultf(format string, args ...any) error {
	err := fmt.Errorf("the container %s %s", c.Name, fmt.Sprintf(format, args...))
	return report.Hint(report.BlameRelease(err), "see why with: docker logs %s", report.Quote(c.Name))
}

// checkContainers fails if one of the named containers has failed, and notes their restarts under check.
func (s *System) checkContainers(ctx context.Context, check string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	all, err := s.containers(ctx)
	errs := []error{err}
	slices.SortFunc(all, func(a, b *container) int { return strings.Compare(a.Name, b.Name) })
	for _, c := range all {
		if !slices.Contains(names, c.Name) || !c.State.Running && !s.underThisDocker(ctx, c.State.FinishedAt) {
			continue
		}
		s.Starting = s.Starting || c.State.Running && c.State.Health.Status == "starting"
		switch err := c.fault(); {
		case err != nil:
			errs = append(errs, err)
		case c.RestartCount > 0 && s.underThisDocker(ctx, c.State.StartedAt):
			s.noteRestart(check, c.State.StartedAt, c.faultf("keeps ending, and Docker has restarted it (restarts: %d)", c.RestartCount))
		case !c.State.Running && slices.Contains(s.watch.Lasting, c.Name) && !c.stopped():
			s.noteRestart(check, c.State.FinishedAt, c.faultf("has exited, though nobody stopped it"))
		}
	}
	return errors.Join(errs...)
}

// underThisDocker reports whether something happened since the release arrived,
// and not as a part of a reboot or of a restart of Docker itself.
func (s *System) underThisDocker(ctx context.Context, at time.Time) bool {
	if !s.sinceArrival(at) {
		return false
	}
	daemon, _ := s.units.status(ctx, "docker.service")
	return at.After(daemon.started) && s.units.afterBoot(ctx, at)
}
