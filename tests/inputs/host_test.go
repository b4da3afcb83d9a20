// Package inputs gives the real program input that is half written, very large
// or misleading, and checks the result and whose fault it is said to be.
package inputs

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// host is a root, and a release source to converge it from.
type host struct {
	t             *testing.T
	program       string
	root, release string
}

// newHost writes the release. With HOLDFAST_TEST_RELEASED set, it uses the last released program.
func newHost(t *testing.T, manifest string, files map[string]string) *host {
	h := &host{t: t, root: t.TempDir(), release: t.TempDir()}
	if os.Getenv("HOLDFAST_TEST_RELEASED") != "" {
		h.program = testkit.Released(t, "usr/bin/holdfast")
	} else {
		h.program = testkit.Build(t, "holdfast/supervisor")
	}
	testkit.WriteTree(t, h.release, files)
	testkit.WriteTree(t, h.release, map[string]string{"manifest.yaml": "manifest_version: 1\n" + manifest})
	return h
}

// oneFile is a manifest that renders t to /etc/f, with more fields for the surface.
func oneFile(fields string) string {
	return "surfaces: [{id: f, kind: render_from_state, template: t, out: /etc/f" + fields + "}]\n"
}

func (h *host) write(name, content string) {
	testkit.WriteTree(h.t, h.root, map[string]string{name: content})
}

func (h *host) want(name, content string) {
	h.t.Helper()
	if got, err := os.ReadFile(h.root + "/" + name); string(got) != content {
		h.t.Fatalf("%s holds %q, want %q (%v)", name, got, content, err)
	}
}

func (h *host) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(h.t.Context(), h.program, args...)
	cmd.Dir, cmd.Env = h.release, []string{"PATH=" + os.Getenv("PATH"), "HOLDFAST_ROOT=" + h.root}
	return cmd
}

// run returns all that a command printed, and fails the test unless it has the given exit status.
func (h *host) run(status int, stdin string, args ...string) string {
	h.t.Helper()
	cmd := h.command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	printed, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		h.t.Fatalf("%s: %s, want exit status %d\n%.2000s", args, cmd.ProcessState, status, printed)
	}
	return string(printed)
}

// wantBlame converges, and expects a failure of the host or the release that says something.
func (h *host) wantBlame(blame, says string) {
	h.t.Helper()
	printed, _ := h.command("converge", "--from", ".", "--json").Output()
	var got struct{ Error, Blame string }
	if err := json.Unmarshal(printed, &got); err != nil || got.Blame != blame || !strings.Contains(got.Error, says) {
		h.t.Errorf("want the %s blamed with %q, got %+v (%v)", blame, says, got, err)
	}
}
