//go:build integration

// Package integration tests holdfast on throw-away Debian hosts with a real
// systemd, which the script testhost boots. It needs root.
//
// A test calls t.Parallel, then Boot, then usually Install.
package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
)

// PackageVersion is the version of the package that Install installs.
const PackageVersion = "1.0.0"

// commandLimit bounds one command on a host.
const commandLimit = 5 * time.Minute

// Host is one running test host. Its methods fail the test that booted it.
type Host struct {
	Name string
	t    testing.TB
}

var buildBase = sync.OnceValues(func() (string, error) { return testhost("", "build") })

// Boot starts a fresh host. When the test ends the host goes, and if the test
// failed its journal is logged first. The options are those of testhost up.
func Boot(t testing.TB, options ...string) *Host {
	t.Helper()
	testkit.Need(t, "root")
	if out, err := buildBase(); err != nil {
		t.Fatalf("testhost build: %v\n%s", err, out)
	}
	h := &Host{Name: "t" + strconv.Itoa(os.Getpid()) + "-" + strings.ToLower(rand.Text()[:6]), t: t}
	h.control(append([]string{"up", h.Name}, options...)...)
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := h.Run(`journalctl --no-pager --no-hostname -o short-precise -n 120; grep -rs '' /var/lib/holdfast/failed`)
			t.Logf("journal of %s:\n%s", h.Name, out)
		}
		h.control("down", h.Name)
	})
	return h
}

// Run runs a script by sh -e as root, with args as "$@". It returns both
// outputs together, without the space around them, and the exit status.
func (h *Host) Run(script string, args ...string) (string, int) {
	h.t.Helper()
	out, err := testhost("", append([]string{"exec", h.Name, "sh", "-ec", script, "sh"}, args...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return out, exit.ExitCode()
	} else if err != nil {
		h.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out, 0
}

// Must is Run for a script that has to succeed.
func (h *Host) Must(script string, args ...string) string {
	h.t.Helper()
	out, status := h.Run(script, args...)
	if status != 0 {
		h.t.Fatalf("%s %q: exit status %d\n%s", script, args, status, out)
	}
	return out
}

// Want fails the test unless the script succeeds and prints exactly want.
func (h *Host) Want(want, script string, args ...string) {
	h.t.Helper()
	if got := h.Must(script, args...); got != want {
		h.t.Fatalf("%s %q:\n got: %s\nwant: %s", script, args, got, want)
	}
}

// Wait runs a script until it succeeds.
func (h *Host) Wait(script string, args ...string) {
	h.t.Helper()
	out, status := "", 1
	defer func() {
		if status != 0 {
			h.t.Logf("it last printed: %s", out)
		}
	}()
	testkit.Eventually(h.t, fmt.Sprintf("%s %q", script, args), func() bool {
		out, status = h.Run(script, args...)
		return status == 0
	})
}

// WaitFor is Want for something that comes by itself, as a service does that systemd has only forked.
func (h *Host) WaitFor(want, script string, args ...string) {
	h.t.Helper()
	h.Wait(`want=$1 script=$2; shift 2; got=$(sh -ec "$script" sh "$@" 2>&1); echo "$got"; [ "$got" = "$want" ]`, append([]string{want, script}, args...)...)
}

// Copy puts a local file or directory at path or, if that is a directory, in it.
func (h *Host) Copy(local, path string) {
	h.t.Helper()
	h.control("cp", h.Name, local, path)
}

// Write writes a file, and the directories above it. One that starts with "#!" is executable.
func (h *Host) Write(path, content string) {
	h.t.Helper()
	script := `mkdir -p "${1%/*}/"; cat >"$1"`
	if strings.HasPrefix(content, "#!") {
		script += `; chmod 755 "$1"`
	}
	if out, err := testhost(content, "exec", h.Name, "sh", "-ec", script, "sh", path); err != nil {
		h.t.Fatalf("write %s: %v\n%s", path, err, out)
	}
}

// WriteTree writes files, named by their paths below dir.
func (h *Host) WriteTree(dir string, files map[string]string) {
	h.t.Helper()
	for name, content := range files {
		h.Write(filepath.Join(dir, name), content)
	}
}

// Read returns a file's exact content, or "" if it is not there.
func (h *Host) Read(path string) string {
	h.t.Helper()
	out := h.Must(`printf '<'; [ ! -e "$1" ] || cat "$1"; printf '>'`, path)
	return out[1 : len(out)-1]
}

// Marker returns the line in a marker file, such as "known-good" or "failed/V".
func (h *Host) Marker(name string) string {
	h.t.Helper()
	return strings.TrimSpace(h.Read(filepath.Join(layout.StateDir, name)))
}

// WaitMarker waits until a marker file holds want.
func (h *Host) WaitMarker(name, want string) {
	h.t.Helper()
	h.Wait(`cat "$1"; [ "$(cat "$1")" = "$2" ]`, filepath.Join(layout.StateDir, name), want)
}

// Reboot shuts the host down in order, and returns once it has booted again.
func (h *Host) Reboot() {
	h.t.Helper()
	h.control("reboot", h.Name)
}

// PID returns the number that the host's init has outside, for `ip link ... netns PID`.
func (h *Host) PID() string {
	h.t.Helper()
	return h.control("pid", h.Name)
}

// Settle writes a config.yaml that sets only how long a trial lasts.
func (h *Host) Settle(d time.Duration) {
	h.t.Helper()
	h.Write(layout.EtcDir+"/config.yaml", fmt.Sprintf("settle: %s\n", d))
}

// Install installs the package, and waits until its version is known-good.
// Unless the test has written a config.yaml, trials settle in 200 ms.
func (h *Host) Install() {
	h.t.Helper()
	if h.Read(layout.EtcDir+"/config.yaml") == "" {
		h.Settle(200 * time.Millisecond)
	}
	h.Dpkg(PackageVersion)
	h.Wait(`test -s /var/lib/holdfast/known-good`)
}

// Dpkg runs dpkg -i on the package, built with the given version, and returns what it printed.
func (h *Host) Dpkg(version string) string {
	h.t.Helper()
	h.Copy(testkit.Deb(h.t, version), "/root/holdfast.deb")
	// A test host shares this machine's disk, and dpkg would sync it file by file.
	return h.Must(`dpkg --force-unsafe-io -i /root/holdfast.deb`)
}

func (h *Host) control(args ...string) string {
	h.t.Helper()
	out, err := testhost("", args...)
	if err != nil {
		h.t.Fatalf("testhost %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return out
}

func testhost(stdin string, args ...string) (string, error) {
	limit := commandLimit
	if args[0] == "build" {
		limit = 15 * time.Minute
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	cmd := exec.CommandContext(ctx, testkit.Source("tests", "integration", "testhost"), args...)
	cmd.Stdin, cmd.WaitDelay = strings.NewReader(stdin), 10*time.Second
	out, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		err = fmt.Errorf("no answer after %s", limit)
	} else if errors.Is(err, exec.ErrWaitDelay) {
		err = nil // the script left a process running, as it may
	}
	return strings.TrimSpace(string(out)), err
}
