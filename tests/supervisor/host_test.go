// Package supervisor tests the real launcher, program and script together, under
// HOLDFAST_ROOT, with a goroutine in the place of the init system.
package supervisor

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them fit than there are cores.
	_ = flag.Set("test.parallel", "6")
	os.Exit(m.Run())
}

const (
	state    = "var/lib/holdfast/"
	versions = "usr/lib/holdfast/versions/"
	config   = "etc/holdfast/config.yaml"
	stateEnv = "etc/holdfast/state.env"
	page     = "srv/page"
)

type host struct {
	t                 *testing.T
	root              string
	program, launcher string
	env               []string

	mu      sync.Mutex
	process *os.Process
	starts  int
	stop    func()
}

// newHost lays out a host whose trials settle at once. Nothing runs yet.
func newHost(t *testing.T, tags ...string) *host {
	t.Helper()
	t.Parallel()
	h := &host{t: t, program: testkit.Build(t, "holdfast/supervisor", tags...), launcher: testkit.Build(t, "holdfast/launcher", tags...)}
	// Longer than a socket's address can be.
	h.root = filepath.Join(t.TempDir(), strings.Repeat("long", 25))
	h.env = append(os.Environ(), "HOLDFAST_ROOT="+h.root)
	script, err := os.ReadFile(testkit.Source("scripts", "rollback.sh"))
	h.check(err)
	h.write("usr/lib/holdfast/rollback.sh", string(script))
	h.write(config, "settle: 0s\n")
	t.Cleanup(func() {
		if h.shutDown(); t.Failed() {
			status, _ := h.run("status")
			t.Logf("log:\n%s\nstatus:\n%s", h.read("log"), status)
		}
	})
	return h
}

// withA starts the host, and leaves version A known-good.
func (h *host) withA() *host {
	h.t.Helper()
	h.deliver("A", site(), "--program", h.program)
	h.boot()
	h.runs("A")
	return h
}

// boot starts the launcher, and starts it again whenever it exits.
func (h *host) boot() {
	log, err := os.OpenFile(h.path("log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	h.check(err)
	stopping, done := false, make(chan struct{})
	h.stop = func() {
		h.mu.Lock()
		stopping = true
		h.mu.Unlock()
		h.signal(syscall.SIGTERM)
		select {
		case <-done:
		case <-time.After(testkit.Patience):
			h.t.Error("the supervisor does not stop")
			h.signal(syscall.SIGKILL)
			<-done
		}
	}
	go func() {
		defer close(done)
		defer log.Close()
		for ; ; time.Sleep(20 * time.Millisecond) {
			cmd := exec.Command(h.launcher)
			cmd.Env, cmd.Stdout, cmd.Stderr = h.env, log, log
			cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			h.mu.Lock()
			if stopping || cmd.Start() != nil {
				h.mu.Unlock()
				return
			}
			h.process, h.starts = cmd.Process, h.starts+1
			h.mu.Unlock()
			fmt.Fprintln(log, "init: ended:", cmd.Wait())
		}
	}()
}

func (h *host) shutDown() {
	if h.stop != nil {
		h.stop()
		h.stop = nil
	}
}

func (h *host) signal(s syscall.Signal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.process != nil {
		_ = h.process.Signal(s) // it may have just ended
	}
}

func (h *host) started() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.starts
}

// restart ends the supervisor with a signal, and waits for the next one to converge.
func (h *host) restart(s syscall.Signal) {
	h.t.Helper()
	old := h.live().PID
	h.signal(s)
	h.await("the next supervisor", func(l live) bool { return l.PID != old && l.State != "starting" })
}

// site is a release with one page, which refuses the word "invalid" and is
// unhealthy with the word "sick" or while the file "down" exists. Each edit
// replaces a text of its manifest with the next.
func site(edits ...string) map[string]string {
	return map[string]string{"page.tpl": "{{RELEASE_TAG}} {{WORD}}\n", "manifest.yaml": strings.NewReplacer(edits...).Replace(`
manifest_version: 1
release_tag: "@RELEASE_TAG@"
surfaces:
  - id: page
    kind: render_from_state
    template: page.tpl
    out: /srv/page
    validate: '! grep invalid "$HOLDFAST_CANDIDATE"'
    notify: [reload]
    #page
  #surfaces
actions:
  reload: {run: 'cat "$HOLDFAST_ROOT/srv/page" >>"$HOLDFAST_ROOT/reloads"'}
values:
  WORD: {default: hello}
  #values
health:
  timeout: 200ms
  checks:
    - {id: web, command: '! grep sick "$HOLDFAST_ROOT/srv/page" && ! test -e "$HOLDFAST_ROOT/down"'}
`)}
}

// gated is a release whose first converge waits until the file "go" exists, after making "waiting".
func gated(edits ...string) map[string]string {
	return site(append(edits, "#page", `prepare: 'cd "$HOLDFAST_ROOT"; : >waiting; until test -e go; do sleep 0.02; done'`)...)
}

func (h *host) source(files map[string]string) string {
	dir := h.t.TempDir()
	testkit.WriteTree(h.t, dir, files)
	return dir
}

func (h *host) deliver(version string, files map[string]string, flags ...string) {
	h.t.Helper()
	h.must(append([]string{"deliver", h.source(files), "--version", version}, flags...)...)
}

// refusesB delivers a version B whose trial must not pass, and returns the reason.
func (h *host) refusesB(files map[string]string) string {
	h.t.Helper()
	out, status := h.run("deliver", h.source(files), "--version", "B", "--wait")
	if status != 1 {
		h.t.Fatalf("deliver --wait: exit status %d, want 1\n%s", status, out)
	}
	return out
}

// fake returns a program that gets past delivery, and runs a script as its supervisor.
func (h *host) fake(script string) string {
	return filepath.Join(h.source(map[string]string{"fake": "#!/bin/sh\nreal='" + h.program + "'\n[ \"$1\" = run ] || exec \"$real\" \"$@\"\n" +
		"cd \"$HOLDFAST_ROOT\"; echo $$ >>fake-starts\n" + script + "\n"}), "fake")
}

func (h *host) run(args ...string) (string, int) { return h.exec(h.program, args...) }

func (h *host) exec(program string, args ...string) (string, int) {
	cmd := exec.CommandContext(h.t.Context(), program, args...)
	if h.t.Context().Err() != nil { // in a cleanup
		cmd = exec.Command(program, args...)
	}
	cmd.Env = h.env
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return err.Error(), -1
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (h *host) must(args ...string) string {
	h.t.Helper()
	out, status := h.run(args...)
	if status != 0 {
		h.t.Fatalf("holdfast %q: exit status %d\n%s", args, status, out)
	}
	return out
}

func (h *host) rollback(args ...string) {
	h.t.Helper()
	if out, status := h.exec("sh", append([]string{h.path("usr/lib/holdfast/rollback.sh"), "--no-restart"}, args...)...); status != 0 {
		h.t.Fatalf("rollback.sh %q: exit status %d\n%s", args, status, out)
	}
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func (h *host) write(name, content string) {
	h.t.Helper()
	testkit.WriteTree(h.t, h.root, map[string]string{name: content})
}

// replace is write for a file that the supervisor must never find empty or half written.
func (h *host) replace(name, content string) {
	h.t.Helper()
	h.write("replacement", content)
	h.check(os.Rename(h.path("replacement"), h.path(name)))
}

func (h *host) remove(name string) {
	h.t.Helper()
	h.check(os.RemoveAll(h.path(name)))
}

// read returns a file's text without the space around it, or "" if it is not there.
func (h *host) read(name string) string {
	data, _ := os.ReadFile(h.path(name))
	return strings.TrimSpace(string(data))
}

func (h *host) want(name, want string) {
	h.t.Helper()
	if got := h.read(name); got != want {
		h.t.Fatalf("%s holds %q, want %q", name, got, want)
	}
}

func (h *host) awaitFile(name, want string) {
	h.t.Helper()
	testkit.Eventually(h.t, fmt.Sprintf("%s to hold %q", name, want), func() bool {
		_, err := os.Stat(h.path(name))
		return err == nil && h.read(name) == want
	})
}

func (h *host) awaitText(name, part string) {
	h.t.Helper()
	testkit.Eventually(h.t, fmt.Sprintf("%q in %s", part, name), func() bool { return strings.Contains(h.read(name), part) })
}

func (h *host) names(dir string) (names []string) {
	entries, _ := os.ReadDir(h.path(dir))
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func (h *host) wantNames(dir string, want ...string) {
	h.t.Helper()
	if got := h.names(dir); !slices.Equal(got, want) {
		h.t.Fatalf("%s holds %q, want %q", dir, got, want)
	}
}

type live struct {
	PID                    int
	Version, State, Reason string
	Converge               struct{ Time time.Time } `json:"last_converge"`
}

// live returns the status of the process that runs now, or the zero status.
func (h *host) live() (l live) {
	_ = json.Unmarshal([]byte(h.read("run/holdfast/status.json")), &l)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.process == nil || h.process.Pid != l.PID || h.process.Signal(syscall.Signal(0)) != nil {
		return live{}
	}
	return l
}

func (h *host) await(what string, ok func(live) bool) (l live) {
	h.t.Helper()
	testkit.Eventually(h.t, what, func() bool {
		l = h.live()
		return l.PID != 0 && ok(l)
	})
	return l
}

func (h *host) reaches(version, state string) live {
	h.t.Helper()
	return h.await(version+" to be "+state, func(l live) bool { return l.Version == version && l.State == state })
}

// runs waits until a version is known-good, and runs on its own files.
func (h *host) runs(version string) {
	h.t.Helper()
	h.reaches(version, "good")
	h.want(state+"known-good", version)
	h.want(state+"start-attempts", "0")
	if got := h.read(page); !strings.HasPrefix(got, version+" ") {
		h.t.Fatalf("%s runs, and the page is %q", version, got)
	}
}

// leaves waits until bad has failed and A is back, and returns the reason.
func (h *host) leaves(bad string) string {
	h.t.Helper()
	testkit.Eventually(h.t, bad+" to fail", func() bool { return h.read(state+"failed/"+bad) != "" })
	h.runs("A")
	return h.read(state + "failed/" + bad)
}

// reconverge has the supervisor, the same process, converge once more.
func (h *host) reconverge() {
	h.t.Helper()
	pid, now := h.live().PID, time.Now()
	h.signal(syscall.SIGHUP)
	if l := h.await("another converge", func(l live) bool { return l.Converge.Time.After(now) }); l.PID != pid {
		h.t.Fatal("the supervisor was restarted")
	}
}

type event struct {
	ID                               int
	Kind, Version, From, To, Message string
}

func (h *host) events(kind string) []event {
	h.t.Helper()
	var history struct{ Events []event }
	h.check(json.Unmarshal([]byte(h.must("history", "--json")), &history))
	return slices.DeleteFunc(history.Events, func(e event) bool { return e.Kind != kind })
}

func (h *host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) says(text string, parts ...string) {
	h.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// stays fails if a condition stops holding in the time that the supervisor would need, many times over, to break it.
func (h *host) stays(what string, ok func() bool) {
	h.t.Helper()
	for end := time.Now().Add(700 * time.Millisecond); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if !ok() {
			h.t.Fatalf("no longer true: %s", what)
		}
	}
}
