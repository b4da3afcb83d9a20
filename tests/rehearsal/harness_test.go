//go:build linux

// Package rehearsal tests `holdfast test` on real containers. It needs root, and uses that command's own cache.
package rehearsal

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

var script = sync.OnceValue(func() []byte {
	return testkit.Must(os.ReadFile(testkit.Source("scripts", "rollback.sh")))
})

// program returns holdfast, with its launcher and its script beside it.
func program(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, pkg := range map[string]string{"holdfast": "holdfast/supervisor", "holdfast-launcher": "holdfast/launcher"} {
		testkit.Shell(t, `cp "$1" "$2"`, testkit.Build(t, pkg), filepath.Join(dir, name))
	}
	testkit.WriteTree(t, dir, map[string]string{"rollback.sh": string(script())})
	return filepath.Join(dir, "holdfast")
}

// vendor has some releases and scripts in a directory, and rehearses them there.
type vendor struct {
	t            *testing.T
	dir, program string
	env          []string
}

// newVendor writes the files. Each manifest.yaml gets its first line.
func newVendor(t *testing.T, files map[string]string) *vendor {
	t.Helper()
	testkit.Need(t, "root", "systemd-nspawn", "mmdebstrap")
	v := &vendor{t: t, dir: t.TempDir(), program: program(t)}
	for name, content := range files {
		if filepath.Base(name) == "manifest.yaml" {
			content = "manifest_version: 1\nrelease_tag: \"@RELEASE_TAG@\"\n" + content
		}
		testkit.WriteTree(t, v.dir, map[string]string{name: content})
	}
	return v
}

func (v *vendor) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(v.t.Context(), v.program, append([]string{"test", "--settle=0s"}, args...)...)
	cmd.Dir = v.dir
	cmd.Env = append(os.Environ(), v.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	return cmd
}

// shell runs a script in the directory, with holdfast on its path.
func (v *vendor) shell(text string) {
	v.t.Helper()
	testkit.Shell(v.t, `cd "$1"; PATH="$2:$PATH"; `+text, v.dir, filepath.Dir(v.program))
}

func run(t *testing.T, cmd *exec.Cmd) (stdout, stderr string, status int) {
	t.Helper()
	var out, complaints bytes.Buffer
	cmd.Stdout = &out
	cmd.Stderr = &complaints
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			t.Fatal(err)
		}
	}
	return out.String(), complaints.String(), cmd.ProcessState.ExitCode()
}

// failures gives, for each scenario that should not hold, the texts that its details must have.
type failures map[string][]string

// rehearse wants exactly the given scenarios to fail, and returns all that was printed.
func (v *vendor) rehearse(want failures, args ...string) string {
	v.t.Helper()
	stdout, stderr, status := run(v.t, v.command(append(args, "--json")...))
	var report struct {
		Scenarios []struct {
			Name    string
			OK      bool
			Details []string
		}
	}
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || len(report.Scenarios) == 0 {
		v.t.Fatalf("exit status %d, and no scenario: %v\n%s%s", status, err, stdout, stderr)
	}
	expected := 0
	for _, s := range report.Scenarios {
		details := strings.Join(s.Details, "\n")
		texts, fails := want[s.Name]
		if s.OK == fails {
			v.t.Errorf("%s has ok=%v:\n%s", s.Name, s.OK, details)
		}
		if fails {
			expected++
			v.t.Logf("%s: %s", s.Name, details)
			wantText(v.t, details, texts...)
		}
	}
	all := strings.Contains(strings.Join(args, " "), "--only") || len(report.Scenarios) == 7
	if !all || expected != len(want) || status != min(len(want), 1) {
		v.t.Errorf("exit status %d, with %d scenarios\n%s", status, len(report.Scenarios), stderr)
	}
	return stdout + stderr
}

// refuses wants the command to end with an error that has the given texts.
func (v *vendor) refuses(status int, texts []string, args ...string) {
	v.t.Helper()
	stdout, stderr, got := run(v.t, v.command(args...))
	if got != status || stdout != "" {
		v.t.Errorf("%q: exit status %d, want %d\n%s%s", args, got, status, stdout, stderr)
	}
	wantText(v.t, stderr, texts...)
}

func wantText(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("want %q in:\n%s", text, got)
		}
	}
}

func long(t *testing.T) { testkit.Long(t, "HOLDFAST_LONG") }

// builtBase returns the directory of a base without Docker, which it has the command build if need be.
func builtBase(t *testing.T) string {
	t.Helper()
	v := newVendor(t, map[string]string{"new/manifest.yaml": "surfaces: []"})
	v.rehearse(nil, "new", "--only", "install", "--base", "bookworm")
	cache := os.Getenv("HOLDFAST_TEST_CACHE")
	if cache == "" {
		cache = "/var/cache/holdfast/test"
	}
	// Earlier forms of the base may lie beside it.
	newest := testkit.Must(exec.Command("sh", "-c", `ls -dct "$1"/bases/bookworm-???????? | head -1`, "sh", cache).Output())
	return strings.TrimSpace(string(newest))
}
