// Package server tests the built fleet server, with real supervisors and with simulated hosts that use the real client.
package server

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them fit than there are cores.
	_ = flag.Set("test.parallel", "4")
	os.Exit(m.Run())
}

// site is an operator's directory: a key, a release source, a feed and a database.
type site struct {
	t   *testing.T
	dir string
	// database is the flag that names the fleet's state.
	database string
	// extra is added to the manifest.
	extra string
	// fleetProgram, if set, is the server's program in place of the one that is built from this source.
	fleetProgram string
}

const manifest = `manifest_version: 1
surfaces: [{id: page, kind: render_from_state, template: page.tpl, out: /srv/page}]
health:
  settle: 0s
  timeout: 1s
  checks: [{id: page, command: '! cat "$HOLDFAST_ROOT"/srv/* | grep broken'}]
`

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{t: t, dir: t.TempDir(), database: "--data=data"}
	s.must("holdfast", "release", "keygen", "--no-password")
	return s
}

func (s *site) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(testkit.Build(s.t, map[string]string{"holdfast": "holdfast/supervisor", "fleet": "holdfast/fleet", "launcher": "holdfast/launcher"}[program]), args...)
	if program == "fleet" && s.fleetProgram != "" {
		cmd.Path = s.fleetProgram
	}
	cmd.Dir, cmd.SysProcAttr = s.dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOLDFAST_ROOT=" + filepath.Join(s.dir, "unused")}
	return cmd
}

// run returns both outputs together, and the exit status.
func run(cmd *exec.Cmd) (string, int) {
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		return err.Error(), -1
	}
	defer time.AfterFunc(2*testkit.Patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()
	return strings.TrimSpace(out.String()), cmd.ProcessState.ExitCode()
}

func (s *site) must(program string, args ...string) string {
	s.t.Helper()
	out, status := run(s.command(program, args...))
	if status != 0 {
		s.t.Fatalf("%s %q: exit status %d\n%s", program, args, status, out)
	}
	return out
}

func (s *site) refuses(cmd *exec.Cmd, status int, words string) {
	s.t.Helper()
	if out, got := run(cmd); got != status || !strings.Contains(out, words) {
		s.t.Fatalf("%q: want exit status %d and %q, got %d:\n%s", cmd.Args[1:], status, words, got, out)
	}
}

// fleet runs one of the server's commands on the database.
func (s *site) fleet(args ...string) string {
	s.t.Helper()
	return s.must("fleet", append(args, s.database)...)
}

func decode[T any](s *site, text string) (v T) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		s.t.Fatalf("%v in:\n%s", err, text)
	}
	return v
}

// publish builds a release whose page holds text, and publishes it. It is unhealthy if the text is "broken".
func (s *site) publish(version, text string, flags ...string) {
	s.t.Helper()
	testkit.WriteTree(s.t, s.dir, map[string]string{"source/manifest.yaml": manifest + s.extra, "source/page.tpl": text})
	s.must("holdfast", "release", "build", "source", "--version", version, "--key", "release.key")
	s.must("holdfast", append([]string{"release", "publish", version + ".tar.gz", "--feed", "feed", "--key", "release.key"}, flags...)...)
}

type rollout struct {
	Version, State, Reason                            string
	Admitted, Passed, Failed, Excused, Unproven, Wave int
	BakeSeconds                                       int `json:"bake_seconds"`
}

func (s *site) rollout(version string) rollout {
	for _, r := range decode[[]rollout](s, s.fleet("rollouts", "--json")) {
		if r.Version == version {
			return r
		}
	}
	return rollout{}
}

type hostView struct {
	Name, Version, State, Note string
	LastSeen                   time.Time `json:"last_seen"`
	Cloned                     bool
	Report                     fleet.Status
	Events                     []fleet.Event
}

func (s *site) view(name string) hostView {
	return decode[hostView](s, s.fleet("host", name, "--json"))
}

// server is a running holdfast-fleet.
type server struct {
	*site
	url   string
	flags []string
	cmd   *exec.Cmd
	log   string
}

func (s *site) serve(flags ...string) *server {
	s.t.Helper()
	v := &server{site: s, url: "http://" + testkit.Address(s.t), flags: flags, log: filepath.Join(s.t.TempDir(), "log")}
	s.t.Cleanup(func() {
		if v.kill(); s.t.Failed() {
			s.t.Logf("the server's log:\n%s", v.logged())
		}
	})
	v.start()
	return v
}

func (v *server) logged() string {
	text, _ := os.ReadFile(v.log)
	return string(text)
}

// start starts the server, always at the same address.
func (v *server) start() {
	v.t.Helper()
	log, err := os.Create(v.log)
	v.check(err)
	defer log.Close()
	_, address, _ := strings.Cut(v.url, "://")
	v.cmd = v.command("fleet", append([]string{"serve", v.database, "--feed=feed", "--key=release.pub", "--listen=" + address}, v.flags...)...)
	v.cmd.Stdout, v.cmd.Stderr = log, log
	v.check(v.cmd.Start())
	testkit.Eventually(v.t, "the server to listen", func() bool { return strings.Contains(v.logged(), "listening on "+v.url+"\n") })
}

func (v *server) kill() { _, _ = v.cmd.Process.Kill(), v.cmd.Wait() }

func (v *server) invite(flags ...string) string {
	v.t.Helper()
	return v.fleet(append([]string{"invite", "--url", v.url}, flags...)...)
}

func (s *site) token(role string) string { return s.fleet("token", "create", "--role", role) }

// request follows no redirect. Its headers are names and values in turn.
func (v *server) request(method, path, body string, headers ...string) (*http.Response, string) {
	v.t.Helper()
	req, err := http.NewRequest(method, v.url+path, strings.NewReader(body))
	v.check(err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	v.check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	v.check(err)
	return resp, string(text)
}

// answers checks an answer's status and that it has some words, and returns it.
func (v *server) answers(status int, words, method, path, body string, headers ...string) string {
	v.t.Helper()
	resp, text := v.request(method, path, body, headers...)
	if resp.StatusCode != status || !strings.Contains(text, words) {
		v.t.Fatalf("%s %s: want %d and %q, got %d:\n%.2000s", method, path, status, words, resp.StatusCode, text)
	}
	return text
}

func bearer(secret string) []string { return []string{"Authorization", "Bearer " + secret} }

// simulated is a host that is only the real client.
type simulated struct {
	fleet.Client
	standing fleet.Status
}

func (v *server) simulate(invitation, name string, transport http.RoundTripper) (*simulated, error) {
	i, err := fleet.ParseInvitation(invitation)
	if err != nil {
		return nil, err
	}
	h := &simulated{standing: fleet.Status{Version: "1.0", State: "good", Program: "1.0.0", Recipient: "age1" + fleet.Hash(name)[:58]}}
	h.Server, h.Credential, h.Transport, h.Name, h.Machine, h.Boot = v.url, fleet.NewSecret("hfh"), transport, name, fleet.Hash(name)[:16], "boot"
	if err = h.Enrol(v.t.Context(), i.Secret, ""); err == nil {
		_, err = h.send(v.t, nil)
	}
	return h, err
}

// simulateAll enrols hosts with the given names.
func (v *server) simulateAll(names []string, flags ...string) (hosts []*simulated) {
	v.t.Helper()
	invitation := v.invite(append(flags, "--uses", fmt.Sprint(len(names)))...)
	for _, name := range names {
		h, err := v.simulate(invitation, name, http.DefaultTransport)
		v.check(err)
		hosts = append(hosts, h)
	}
	return hosts
}

// send reports, with an interval so long that the host never counts as silent.
func (h *simulated) send(t *testing.T, ask *fleet.Ask, events ...fleet.Event) (bool, error) {
	r := fleet.Report{Interval: 7200, Status: h.standing, Ask: ask, Events: events}
	if ask != nil {
		r.Feed.Waiting, r.Feed.Why = ask.Version, "waves"
	}
	answer, _, err := h.Report(t.Context(), r)
	return answer.Admitted, err
}

// try has a host ask for a version until it may begin, and then pass it or, with a reason, fail it.
func (v *server) try(h *simulated, version, reason string) {
	v.t.Helper()
	testkit.Eventually(v.t, h.Name+" to be admitted", func() bool {
		admitted, err := h.send(v.t, &fleet.Ask{Version: version, Downloaded: true})
		v.check(err)
		return admitted
	})
	_, err := h.send(v.t, nil, h.end(version, reason))
	v.check(err)
}

// end ends a trial, and returns its event.
func (h *simulated) end(version, reason string) fleet.Event {
	e := fleet.Event{ID: time.Now().UnixMicro(), Time: time.Now(), Kind: "upgrade", Version: version, Message: "passed its trial"}
	if h.standing.Failed = nil; reason == "" {
		h.standing.Version = version
	} else {
		e.Kind, e.Message, h.standing.Failed = "rollback", reason, []fleet.Failure{{Version: version, Reason: reason}}
	}
	return e
}
