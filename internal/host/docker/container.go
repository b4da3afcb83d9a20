package docker

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// Container is the part of `docker inspect` that holdfast reads.
type Container struct {
	ID, Name, HostnamePath string
	// Image is an ID, and Config.Image the name that it was asked for by.
	Image        string
	RestartCount int
	State        struct {
		Status, Error         string
		Running, Restarting   bool
		ExitCode              int
		StartedAt, FinishedAt time.Time
		Health                struct {
			Status string
			Log    []struct{ Output string }
		}
	}
	Mounts []struct {
		Source string
		RW     bool
	}
	Config struct {
		Image  string
		Labels map[string]string
	}
	HostConfig struct {
		NetworkMode, PidMode, IpcMode string
		RestartPolicy                 struct{ Name string }
	}
}

// Label returns one of Compose's labels, such as "service".
func (c *Container) Label(name string) string { return c.Config.Labels["com.docker.compose."+name] }

// Stopped reports whether someone stopped the container, or never started it.
func (c *Container) Stopped() bool {
	if c.State.Running || c.State.Status == "created" {
		return !c.State.Running && c.State.Error == ""
	}
	// The API does not say why a container ended, but the file that unless-stopped goes by does.
	var config struct{ HasBeenManuallyStopped bool }
	data, err := durable.ReadFile(filepath.Join(filepath.Dir(c.HostnamePath), "config.v2.json"), proc.OutputLimit)
	return err == nil && json.Unmarshal(data, &config) == nil && config.HasBeenManuallyStopped
}

// shares reports whether the container lives in one of the other's namespaces.
func (c *Container) shares(other *Container) bool {
	modes := []string{c.HostConfig.NetworkMode, c.HostConfig.PidMode, c.HostConfig.IpcMode}
	return slices.ContainsFunc(modes, func(mode string) bool {
		return mode == "container:"+other.ID || mode == "container:"+other.Name
	})
}

// Fault returns what is wrong with the container at this moment.
func (c *Container) Fault() error {
	switch {
	case c.State.Restarting:
		return c.Faultf("is restarting, after exit status %d", c.State.ExitCode)
	case c.State.Running && c.State.Health.Status == "unhealthy":
		return c.Faultf("is unhealthy, says its Docker health check")
	case !c.State.Running && c.State.ExitCode != 0 && !c.Stopped():
		return c.Faultf("has exited with status %d", c.State.ExitCode)
	}
	return nil
}

// Faultf returns an error of the release's that points to the container's log.
func (c *Container) Faultf(format string, args ...any) error {
	err := fmt.Errorf("the container %s %s", c.Name, fmt.Sprintf(format, args...))
	return report.Hint(report.BlameRelease(err), "see why with: docker logs %s", report.Quote(c.Name))
}

// files returns the project's compose files and env files.
func (c *Container) files() (files, envFiles []string) {
	find := func(label string) (found []string) {
		for name := range strings.SplitSeq(c.Label(label), ",") {
			// Compose v1 keeps a name as it was typed, and not the directory that it was typed in.
			dir := c.Label("project.working_dir")
			places := []string{name}
			if !filepath.IsAbs(name) {
				first, _, _ := strings.Cut(c.Label("project.config_files"), ",")
				places = []string{
					filepath.Join(strings.TrimSuffix(dir, "/"+filepath.Dir(first)), name),
					filepath.Join(dir, name),
					filepath.Join(dir, filepath.Base(name)),
				}
			}
			if i := slices.IndexFunc(places, durable.Exists); name != "" && i >= 0 {
				found = append(found, places[i])
			} else if filepath.IsAbs(name) {
				found = append(found, name)
			}
		}
		return found
	}
	return find("project.config_files"), find("project.environment_file")
}

func indexOfFile(files []string, file string) int {
	return slices.IndexFunc(files, func(f string) bool { return f == file || durable.SameFile(f, file) })
}

// ComposeFiles returns those of the container's project.
func (c *Container) ComposeFiles() []string {
	files, _ := c.files()
	return files
}

// RunsFile reports whether a compose file is among those.
func (c *Container) RunsFile(file string) bool { return indexOfFile(c.ComposeFiles(), file) >= 0 }
