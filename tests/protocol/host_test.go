// Package protocol tests the upgrade protocol as a whole: the real launcher,
// script, delivery, selection and retire, each a process under a root. Only the
// supervisor is a stand-in, so that a trial takes no time.
//
// A plain run takes a share of the faults. HOLDFAST_LONG=1 takes them all.
package protocol

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

var long = os.Getenv("HOLDFAST_LONG") != ""

// The kinds of version. Each gets past delivery.
const (
	good       = "good"
	crash      = "crash"
	badRelease = "bad-release"
)

const manifestText = `manifest_version: 1
release_tag: "@RELEASE_TAG@"
surfaces:
  - {id: motd, kind: render_from_state, template: etc/motd.tpl, out: /etc/motd}
`

type host struct {
	testing.TB
	layout.Layout
	store versions.Store
	// history is what was run, for a failure's message.
	history []string
}

// hostAt lays out a host with no version under root.
func hostAt(t testing.TB, root string) *host {
	l, err := layout.New(root)
	must(t, err)
	script, err := os.ReadFile(testkit.Source("scripts/rollback.sh"))
	must(t, err)
	testkit.WriteTree(t, l.Libexec(), map[string]string{"rollback.sh": string(script)})
	return &host{TB: t, Layout: l, store: versions.On(l)}
}

// newHost returns a host on which each of names has passed in turn.
func newHost(t testing.TB, names ...string) *host {
	h := hostAt(t, t.TempDir())
	h.upgrade(names...)
	return h
}

func (h *host) upgrade(names ...string) {
	for _, name := range names {
		h.deliver(name, good)
		h.endsOn(name)
	}
}

// copyTo returns a host like h under root.
func (h *host) copyTo(t testing.TB, root string) *host {
	must(t, testkit.WithoutForks(func() error { return os.CopyFS(root, os.DirFS(h.Root)) }))
	l, err := layout.New(root)
	must(t, err)
	return &host{TB: t, Layout: l, store: versions.On(l)}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *host) failf(format string, args ...any) {
	h.Helper()
	h.Fatalf("%s\nstate: %+v\nafter:\n%s", fmt.Sprintf(format, args...), h.store.Read(), strings.Join(h.history, "\n"))
}

func (h *host) holdfast() string { return testkit.Build(h, "holdfast/supervisor", "faults") }
func (h *host) launcher() string { return testkit.Build(h, "holdfast/launcher", "faults") }
func (h *host) actor() string    { return testkit.Build(h, "holdfast/tests/protocol/actor", "faults") }

func (h *host) command(env []string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(h.Context(), 5*testkit.Patience)
	h.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{layout.RootVar + "=" + h.Root, layout.LibexecVar + "="}, env)
	return cmd
}

type outcome struct {
	stdout, stderr string
	status         int // -1 if killed
}

func (h *host) run(env []string, args ...string) outcome {
	h.Helper()
	var stdout, stderr strings.Builder
	cmd := h.command(env, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		h.Fatal(err)
	}
	o := outcome{strings.TrimSpace(stdout.String()), stderr.String(), cmd.ProcessState.ExitCode()}
	h.history = append(h.history, fmt.Sprintf("%s %s %.200q: %+v", env, filepath.Base(args[0]), args[1:], o))
	return o
}

func (h *host) ok(args ...string) string {
	h.Helper()
	o := h.run(nil, args...)
	if o.status != 0 {
		h.failf("%q failed", args)
	}
	return o.stdout
}

// program returns the text of a version's program. Its last line shows that it is whole.
func (h *host) program(kind string) string {
	return fmt.Sprintf("#!/bin/sh\n[ \"$1\" = run ] || exit 0\nexec '%s' %s \"$0\"\n# end\n", h.actor(), kind)
}

// inputs returns the paths of a release source and a program, outside the host.
func (h *host) inputs(kind string) (source, program string) {
	dir := h.TempDir()
	testkit.WriteTree(h, dir, map[string]string{"src/manifest.yaml": manifestText, "src/etc/motd.tpl": "{{RELEASE_TAG}}\n", "program": h.program(kind)})
	return filepath.Join(dir, "src"), filepath.Join(dir, "program")
}

func (h *host) delivery(name, kind string) []string {
	source, program := h.inputs(kind)
	return []string{h.holdfast(), "deliver", source, "--program", program, "--version", name}
}

func (h *host) deliver(name, kind string) { h.ok(h.delivery(name, kind)...) }

// copyIn makes a version by hand, with a program and no release.
func (h *host) copyIn(name, program string) {
	must(h, os.MkdirAll(h.Versions(name), 0o755))
	h.writeProgram(h.Versions(name, "holdfast"), program)
}

// writeProgram writes from another process: a fork by a parallel test could
// keep this one's descriptor open, and the program would be busy.
func (h *host) writeProgram(path, content string) {
	cmd := exec.Command("sh", "-c", `mkdir -p "${1%/*}" && cat >"$1" && chmod 755 "$1"`, "sh", path)
	cmd.Stdin = strings.NewReader(content)
	must(h, cmd.Run())
}

func (h *host) mark(markers map[string]string) { testkit.WriteTree(h, h.State(), markers) }

// launch starts the launcher once, and returns what the version it started printed.
func (h *host) launch() string { return h.run(nil, h.launcher()).stdout }

// settle restarts the launcher, as an init system does, until a version works.
func (h *host) settle() string {
	h.Helper()
	for range 4*len(h.store.Read().Versions) + 1 {
		if name, ok := strings.CutSuffix(h.launch(), " works"); ok {
			return name
		}
	}
	h.failf("the host never came to a version that works")
	return ""
}

func (h *host) endsOn(names ...string) {
	h.Helper()
	if got := h.settle(); !slices.Contains(names, got) {
		h.failf("the host ended on %s, want one of %q", got, names)
	}
}

func (h *host) hasFailed(name, because string) {
	h.Helper()
	if why := h.store.Read().Failed[name]; why == "" || !strings.Contains(why, because) {
		h.failf("failed/%s is %q, want it to say %q", name, why, because)
	}
}

// blamesOnly fails if any other version than these is marked failed.
func (h *host) blamesOnly(guilty ...string) {
	h.Helper()
	for name := range h.store.Read().Failed {
		if !slices.Contains(guilty, name) {
			h.failf("%s was blamed", name)
		}
	}
}

// torn describes a delivered version that is not whole, or returns "".
func (h *host) torn() string {
	st := h.store.Read()
	if len(st.Damaged)+len(st.Copying) > 0 {
		return fmt.Sprintf("no program in %v %v", st.Damaged, st.Copying)
	}
	for _, v := range st.Versions {
		files := testkit.ReadTree(h, v.Dir)
		if !strings.HasSuffix(files["holdfast"], "# end\n") {
			return v.Name + "'s program is cut short"
		}
		if strings.HasPrefix(v.Name, "copied") {
			continue
		}
		sums, err := release.ParseSums(release.SumsName, []byte(files["release/"+release.SumsName]))
		if err != nil || len(sums) < 3 || v.Arrival == 0 {
			return fmt.Sprintf("%s has no counter or no checksums: %v", v.Name, cmp.Or(err, os.ErrNotExist))
		}
		for name, sum := range sums {
			if release.Hash([]byte(files["release/"+name])) != sum {
				return v.Name + "'s " + name + " is damaged"
			}
		}
	}
	return ""
}

func (h *host) isWhole() {
	h.Helper()
	if what := h.torn(); what != "" {
		h.failf("%s", what)
	}
}

// takesTheNext shows that a good delivery is taken, and that its pass tidies up after whatever came before.
func (h *host) takesTheNext() {
	h.Helper()
	h.upgrade("next")
	if left, _ := os.ReadDir(h.Versions()); len(left) != 2 {
		h.failf("versions/ holds %v, want known-good and previous-good", left)
	}
	for name := range testkit.ReadTree(h, h.State()) {
		if strings.HasPrefix(filepath.Base(name), ".") {
			h.failf("%s was left behind", name)
		}
	}
}
