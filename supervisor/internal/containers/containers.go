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

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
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
	if host.Rooted() || (checkout == "" && len(managed) == 0) {
		return nil
	}
	if _, err := exec.LookPath("docker"); err != nil {
		return nil
	}
	hasNoDaemon := !durable.Present("/run/docker.sock") && os.Getenv("DOCKER_HOST") == ""
	if hasNoDaemon && !usesDocker(release) {
		return nil
	}
	all, err := inspect(ctx)
	if err != nil {
		if !usesDocker(release) {
			return nil
		}
		f := report.Infof("containers-unchecked", "containers were not checked: %s", report.OneLine(err.Error()))
		return []report.Finding{f.Then("see whether Docker answers: docker ps")}
	}
	var findings []report.Finding
	for _, c := range all {
		for _, m := range c.Mounts {
			if m.Type != "bind" {
				continue
			}
			source := resolve(m.Source)
			if checkout != "" && layout.Within(source, resolve(checkout)) {
				findings = append(findings, c.checkoutFinding(m))
			}
			mountsManaged := slices.ContainsFunc(managed, func(path string) bool { return layout.Within(path, source) })
			if mountsManaged && c.holdsOld(m) {
				findings = append(findings, c.oldFileFinding(m))
			}
		}
	}
	return findings
}

func (c container) checkoutFinding(m mount) report.Finding {
	const text = "the %s container %s mounts %s from the checkout, which holdfast does not update"
	return report.Warnf("container-mounts-checkout", text, c.state(), c.Name, m.Source).
		Then("recreate it with the managed file mounted, or remove it: docker rm %s", report.Quote(c.Name))
}

func (c container) oldFileFinding(m mount) report.Finding {
	const text = "the running container %s still sees the old %s, which has been replaced"
	const next = "restart it: docker restart %s\n" +
		"to prevent this, mount the file's directory, or give its surface in_place: true"
	return report.Warnf("container-old-file", text, c.Name, m.Source).Then(next, report.Quote(c.Name))
}

// usesDocker reports whether a release's manifest names Docker or Compose, as
// a field, a path or a command does.
func usesDocker(release string) bool {
	// The converge reports a manifest that cannot be read.
	text, _ := durable.ReadFile(filepath.Join(release, manifest.FileName), manifest.SizeLimit)
	return regexp.MustCompile(`(?mi)^[^#\n]*\b(docker|compose)\b`).Match(text)
}

func docker(ctx context.Context, args ...string) ([]byte, error) {
	return proc.Command{Args: append([]string{"docker"}, args...), Timeout: dockerTimeout}.Output(ctx)
}

func inspect(ctx context.Context) ([]container, error) {
	out, err := docker(ctx, "ps", "--all", "--quiet", "--no-trunc")
	ids := strings.Fields(string(out))
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	out, err = docker(ctx, append([]string{"container", "inspect", "--format", inspectFormat}, ids...)...)
	// One that was removed meanwhile gives status 1, and the rest are still printed.
	if err != nil && (proc.ExitCode(err) != 1 || len(bytes.TrimSpace(out)) == 0) {
		return nil, err
	}
	var all []container
	dec := json.NewDecoder(bytes.NewReader(out))
	for dec.More() {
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
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	fd, err := unix.Openat2(int(root.Fd()), m.Destination, how)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var inside, outside unix.Stat_t
	if err := unix.Fstat(fd, &inside); err != nil {
		return false
	}
	if err := unix.Stat(m.Source, &outside); err != nil {
		return false
	}
	return inside.Dev != outside.Dev || inside.Ino != outside.Ino
}

// resolve leaves a path that is gone as it is written.
func resolve(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return filepath.Clean(path)
}
