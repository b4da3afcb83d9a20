// Package containers finds Docker containers that do not see the files that
// holdfast manages. It only looks: no container is recreated unless an action says so.
package containers

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

const (
	dockerTimeout = 20 * time.Second
	// inspectFormat asks for no more than is needed, since a container's environment holds secrets.
	inspectFormat = `{"name":{{json .Name}},"pid":{{.State.Pid}},"mounts":{{json .Mounts}}}`
)

type container struct {
	Name string
	// PID is 0 for one that is stopped.
	PID    int
	Mounts []mount
}

type mount struct{ Type, Source, Destination string }

// Findings names the containers that mount something under the checkout, which
// may be "", or hold the old inode of a managed file. All paths are real. If
// Docker does not answer, that is said only of a release that uses it.
func Findings(ctx context.Context, host layout.Layout, release, checkout string, managed []string) []report.Finding {
	if release == checkout {
		checkout = "" // it is the source, so what mounts it is up to date
	}
	if host.Rooted() || checkout == "" && len(managed) == 0 {
		return nil
	}
	if _, err := exec.LookPath("docker"); err != nil {
		return nil
	}
	all, err := inspect(ctx)
	if err != nil && !usesDocker(release) {
		return nil
	} else if err != nil {
		return []report.Finding{report.Infof("containers-unchecked", "containers were not checked: %s", report.OneLine(err.Error())).
			Then("see whether Docker answers: docker ps")}
	}
	var findings []report.Finding
	for _, c := range all {
		for _, m := range c.Mounts {
			source := resolve(m.Source)
			if m.Type != "bind" {
				continue
			}
			if checkout != "" && layout.Within(source, resolve(checkout)) {
				findings = append(findings, report.Warnf("container-mounts-checkout", "the %s container %s mounts %s from the checkout, which holdfast does not update", c.state(), c.Name, m.Source).
					Then("recreate it with the managed file mounted, or remove it: docker rm %s", report.Quote(c.Name)))
			}
			if slices.ContainsFunc(managed, func(path string) bool { return layout.Within(path, source) }) && c.holdsOld(m) {
				findings = append(findings, report.Warnf("container-old-file", "the running container %s still sees the old %s, which has been replaced", c.Name, m.Source).
					Then("restart it: docker restart %s\nto prevent this, mount the file's directory, or give its surface in_place: true", report.Quote(c.Name)))
			}
		}
	}
	return findings
}

// usesDocker reports whether a release's manifest names Docker or Compose, as
// a field, a path or a command does.
func usesDocker(release string) bool {
	text, _ := durable.ReadFile(filepath.Join(release, manifest.FileName), manifest.SizeLimit) // the converge reports an error
	return regexp.MustCompile(`(?mi)^[^#\n]*\b(docker|compose)\b`).Match(text)
}

func inspect(ctx context.Context) ([]container, error) {
	out, err := proc.Command{Args: []string{"docker", "ps", "--all", "--quiet", "--no-trunc"}, Timeout: dockerTimeout}.Output(ctx)
	ids := strings.Fields(string(out))
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	out, err = proc.Command{Args: append([]string{"docker", "container", "inspect", "--format", inspectFormat}, ids...), Timeout: dockerTimeout}.Output(ctx)
	// One that was removed meanwhile gives status 1, and the rest are still printed.
	if err != nil && (proc.ExitCode(err) != 1 || len(bytes.TrimSpace(out)) == 0) {
		return nil, err
	}
	var all []container
	for dec := json.NewDecoder(bytes.NewReader(out)); dec.More(); {
		var c container
		if err := dec.Decode(&c); err != nil {
			return nil, fmt.Errorf("docker container inspect: %w", err)
		}
		c.Name = strings.TrimPrefix(c.Name, "/")
		// Docker's own order changes from call to call.
		slices.SortFunc(c.Mounts, func(a, b mount) int { return strings.Compare(a.Destination, b.Destination) })
		all = append(all, c)
	}
	slices.SortFunc(all, func(a, b container) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

func (c container) state() string {
	if c.PID == 0 {
		return "stopped"
	}
	return "running"
}

// holdsOld compares what the container sees at a mount with what is at its
// source now. A stopped container holds nothing: it mounts afresh when it starts.
func (c container) holdsOld(m mount) bool {
	root, err := os.Open(fmt.Sprintf("/proc/%d/root", c.PID))
	if err != nil {
		return false
	}
	defer root.Close()
	// Links on the way, such as /var/run, must lead where they do in the container.
	fd, err := unix.Openat2(int(root.Fd()), m.Destination, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var inside, outside unix.Stat_t
	return unix.Fstat(fd, &inside) == nil && unix.Stat(m.Source, &outside) == nil && (inside.Dev != outside.Dev || inside.Ino != outside.Ino)
}

// resolve leaves a path that is gone as it is written.
func resolve(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return filepath.Clean(path)
}
