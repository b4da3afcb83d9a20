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
	HostConfig struct{ NetworkMode, PidMode, IpcMode string }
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

// containerWatch picks out the containers that a release started or checks.
type containerWatch struct {
	// Named holds the compose file, and the words of the release's docker
	// commands. A container that has such a name or file is watched.
	Named []string `json:"named"`
	// Bystanders are the ids of those that were up before and that no command names.
	Bystanders []string `json:"bystanders,omitempty"`
	// Lasting names those that were running, so that even an exit with 0 is a fault.
	Lasting []string `json:"lasting,omitempty"`
}

func (w *containerWatch) covers(c *container) bool {
	files, _ := c.files()
	return !slices.Contains(w.Bystanders, c.ID) && slices.ContainsFunc(w.Named, func(word string) bool {
		return word == c.Name || filepath.IsAbs(word) && (word == c.label("project.working_dir") || indexOfFile(files, word) >= 0)
	})
}

// newContainerWatch also reports whether a container that the release acts on is failing already.
func (s *System) newContainerWatch(ctx context.Context, r Arrival, commands []string) (w *containerWatch, sick bool) {
	var words, services []string
	for _, command := range commands {
		if strings.Contains(command, "docker") {
			words = append(words, strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\n;&|()=\"'", r) })...)
		}
	}
	for _, a := range r.Owed {
		if a.Op == OpCompose && a.Dir == "" {
			services = append(services, a.Name)
		}
	}
	if r.ComposeFile != "" && (len(words)+len(services) > 0 || slices.Contains(r.Changed, r.ComposeFile)) {
		words = append(words, r.ComposeFile)
	}
	if len(words) == 0 {
		return nil, false
	}
	all, err := s.containers(ctx)
	if err != nil && len(services) == 0 {
		return nil, false // the release may not need Docker at all
	}
	w = &containerWatch{Named: sorted(words)}
	for _, c := range all {
		if !w.covers(c) {
			continue
		}
		named, failing := slices.Contains(words, c.Name), c.fault() != nil
		sick = sick || failing && (named || slices.Contains(services, c.label("service")))
		if c.State.Running {
			w.Lasting = append(w.Lasting, c.Name)
		}
		if !named && c.State.Running || c.RestartCount > 0 && time.Since(c.State.StartedAt) < Recently {
			w.Bystanders = append(w.Bystanders, c.ID)
		}
	}
	return w, sick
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

func (s *System) checkContainers(ctx context.Context) error {
	all, err := s.containers(ctx)
	errs, w := []error{err}, s.watch.Containers
	slices.SortFunc(all, func(a, b *container) int { return strings.Compare(a.Name, b.Name) })
	s.Starting = false
	for _, c := range all {
		if !w.covers(c) || !c.State.Running && !s.underThisDocker(ctx, c.State.FinishedAt) {
			continue
		}
		s.Starting = s.Starting || c.State.Running && c.State.Health.Status == "starting"
		switch err := c.fault(); {
		case err != nil:
			errs = append(errs, err)
		case c.RestartCount > 0 && s.underThisDocker(ctx, c.State.StartedAt):
			s.noteRestart(allContainers, c.State.StartedAt, c.faultf("keeps ending, and Docker has restarted it (restarts: %d)", c.RestartCount))
		case !c.State.Running && slices.Contains(w.Lasting, c.Name) && !c.stopped():
			s.noteRestart(allContainers, c.State.FinishedAt, c.faultf("has exited, though nobody stopped it"))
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
