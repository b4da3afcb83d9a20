package server

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/feed/fleet"
	"holdfast/internal/testkit"
)

// host is a real supervisor under a root of its own.
type host struct {
	*site
	name, root string
	// stop switches a host off that was booted.
	stop func()
}

func (s *site) newHost(name string) *host {
	h := &host{site: s, name: name, root: filepath.Join(s.dir, name)}
	script, err := os.ReadFile(testkit.Source("scripts", "rollback.sh"))
	s.check(err)
	testkit.WriteTree(s.t, h.root, map[string]string{
		"etc/hostname": name + "\n", "etc/machine-id": name + "\n", "usr/lib/holdfast/rollback.sh": string(script),
		"etc/holdfast/config.yaml": "settle: 0s\nfeed: {interval: 500ms}\n", "usr/bin/.keep": "",
	})
	s.check(os.Symlink(testkit.Build(s.t, "holdfast/supervisor"), h.path("usr/bin/holdfast")))
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func (h *host) read(name string) string {
	text, _ := os.ReadFile(h.path(name))
	return strings.TrimSpace(string(text))
}

func (h *host) write(name, text string) {
	testkit.WriteTree(h.t, h.root, map[string]string{name: text})
}

func (h *host) holdfast(args ...string) string {
	h.t.Helper()
	return h.must("holdfast", append(args, "--root", h.root)...)
}

func (h *host) enrolCommand(invitation string) *exec.Cmd {
	cmd := h.command("holdfast", "enrol", "-", "--root", h.root)
	cmd.Stdin = strings.NewReader(invitation)
	return cmd
}

func (h *host) enrol(invitation string) *host {
	h.t.Helper()
	h.refuses(h.enrolCommand(invitation), 0, "enrolled as "+h.name)
	return h
}

// boot starts the launcher, and starts it again whenever it exits, as systemd would.
func (h *host) boot() *host {
	log, err := os.Create(h.path("log"))
	h.check(err)
	ctx, cancel := context.WithCancel(h.t.Context())
	done, model := make(chan struct{}), h.command("launcher")
	h.stop = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			cmd := exec.CommandContext(ctx, model.Path)
			cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append(model.Env, "HOLDFAST_ROOT="+h.root), log, log, model.SysProcAttr
			cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, testkit.Patience
			_ = cmd.Run()
		}
	}()
	h.t.Cleanup(func() {
		if <-done; h.t.Failed() {
			h.t.Logf("the log of %s:\n%s", h.name, h.read("log"))
		}
		log.Close()
	})
	return h
}

func (h *host) runs(version, page string) {
	h.t.Helper()
	testkit.Eventually(h.t, h.name+" to run "+version, func() bool {
		return h.read("var/lib/holdfast/known-good") == version && h.read("var/lib/holdfast/last-started") == version && h.read("srv/page") == page
	})
}

// met reports whether a version was ever delivered to the host.
func (h *host) met(version string) bool {
	_, err := os.Stat(h.path("usr/lib/holdfast/versions/" + version))
	return err == nil || h.read("var/lib/holdfast/failed/"+version) != ""
}

// takes has the host poll until it has the version, since it does not wait long for a server's answer.
func (h *host) takes(version string) {
	h.t.Helper()
	testkit.Eventually(h.t, h.name+" to take "+version, func() bool { h.holdfast("update"); return h.met(version) })
}

func (h *host) says(words string) {
	h.t.Helper()
	testkit.Eventually(h.t, h.name+"'s status to say "+words, func() bool {
		out, _ := run(h.command("holdfast", "status", "--root", h.root))
		return strings.Contains(out, words)
	})
}

func TestRealHostsHaltABadReleaseAndTakeTheFix(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	notices := make(chan string, 10)
	var calls atomic.Int64
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); calls.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			notices <- string(body)
		}
	}))
	defer webhook.Close()
	s.publish("1", "one")
	v := s.serve("--webhook", webhook.URL+"/hook-secret")
	invitation := v.invite("--uses", "2")
	canary, plain, imaged := s.newHost("canary").enrol(v.invite("--label", "canary=true")), s.newHost("plain").enrol(invitation), s.newHost("imaged")
	imaged.write("etc/holdfast/invitation", "\ufeff"+invitation[:70]+"\r\n"+invitation[70:]+" \r\n\r\n")
	canary.write("etc/holdfast/state.env", "UNUSED=a-private-value\n")
	hosts := []*host{canary.boot(), plain.boot(), imaged.boot()}
	for _, h := range hosts {
		h.runs("1", "one")
		testkit.Eventually(t, h.name+" to report", func() bool { return strings.Contains(s.fleet("hosts", "--version", "1"), h.name) })
	}

	s.publish("2", "broken", "--waves", "1,100%", "--bake", "0s")
	wait := s.command("fleet", "rollouts", "--wait", "2", "--server", v.url)
	wait.Env = append(wait.Env, "HOLDFAST_FLEET_TOKEN="+s.token("viewer"))
	s.refuses(wait, 1, "1 host (canary): health check page")
	testkit.Eventually(t, "the webhook's second try", func() bool { return len(notices) > 0 })
	if notice := <-notices; !strings.Contains(notice, `"text":"The rollout of 2 in stable has halted`) || strings.Contains(v.logged(), "hook-secret") {
		t.Errorf("the notice: %s", notice)
	}
	if out := plain.holdfast("update"); !strings.Contains(out, "the rollout is halted") {
		t.Errorf("update said: %s", out)
	}
	canary.runs("1", "one")
	if !canary.met("2") || plain.met("2") || imaged.met("2") {
		t.Fatal("the bad release must reach the canary alone")
	}

	s.publish("3", "three", "--waves", "1,100%", "--bake", "1s")
	s.fleet("rollouts", "--wait", "3")
	for _, h := range hosts {
		h.runs("3", "three")
	}
	if got := s.view("canary").Report.Recipient; got != canary.holdfast("identity") {
		t.Errorf("the server has the recipient %q", got)
	}
	credential := decode[struct{ Credential string }](s, canary.read("etc/holdfast/enrolment.json")).Credential
	for name, content := range testkit.ReadTree(t, filepath.Join(s.dir, "data")) {
		if strings.Contains(content, credential) || strings.Contains(content, "a-private-value") {
			t.Errorf("%s holds the host's credential or a value", name)
		}
	}
	if imaged.read("etc/holdfast/invitation") != "" {
		t.Error("the invitation is still on the host")
	}

	// A copy of an enrolled disk is flagged, and a forgotten host is told so and keeps its release.
	twin := s.newHost("twin")
	s.check(os.CopyFS(twin.path("etc/holdfast/keys"), os.DirFS(plain.path("etc/holdfast/keys"))))
	twin.write("etc/holdfast/enrolment.json", plain.read("etc/holdfast/enrolment.json"))
	twin.boot()
	testkit.Eventually(t, "the copy to be flagged", func() bool { return s.view("plain").Cloned })
	s.fleet("forget", "imaged")
	imaged.says("forgotten")
	imaged.runs("3", "three")
}

func TestBlockedHostsGiveUpTheirPlacesAndSickOnesKeepThem(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	v := s.serve()
	invitation := v.invite("--uses", "4")
	hosts := map[string]*host{}
	for _, name := range []string{"lacking", "sick", "unwritable", "sound"} {
		h := s.newHost(name).enrol(invitation)
		// Each polls only when the test says so, and that sets their order.
		h.write("etc/holdfast/config.yaml", "settle: 0s\ninterval: 1s\nfeed: {interval: 1h}\n")
		if hosts[name] = h; name != "lacking" {
			h.write("etc/holdfast/state.env", "TOWN=Faro\n")
		}
		h.boot().runs("1", "one")
	}
	hosts["sick"].write("srv/other", "broken")
	testkit.Eventually(t, "the sick host to say so", func() bool { return s.view("sick").State == "unhealthy" })
	s.extra = "state_schema: {version: 1, required_keys: [TOWN]}\n"
	s.publish("2", "in {{TOWN}}", "--waves", "2,100%", "--bake", "1h")
	testkit.Eventually(t, "the rollout", func() bool { return s.rollout("2").State != "" })
	hosts["lacking"].takes("2")
	testkit.Eventually(t, "lacking to be excused", func() bool { return s.rollout("2").Excused == 1 })
	hosts["sick"].takes("2")
	testkit.Eventually(t, "sick to be unproven", func() bool { return s.rollout("2").Unproven == 1 })
	// This one cannot add the version, as on a full disk, and says so when it next asks.
	unwritable := hosts["unwritable"]
	unwritable.write("usr/lib/holdfast/versions/2", "a file in the way")
	unwritable.write("etc/holdfast/config.yaml", "settle: 0s\nfeed: {interval: 300ms}\n")
	testkit.Eventually(t, "unwritable to be excused", func() bool { return s.rollout("2").Excused == 2 })
	if r := s.rollout("2"); r.State != "halted" || !strings.Contains(r.Reason, "3 hosts in a row were excused") {
		t.Fatalf("after three excuses, the rollout is %+v", r)
	}
	unwritable.holdfast("pause", "1h")
	unwritable.says("holdfast is paused")
	s.fleet("resume", "2")
	hosts["sound"].takes("2")
	testkit.Eventually(t, "the pass", func() bool { return s.rollout("2").Passed == 1 })
	if r := s.rollout("2"); r.State != "running" || r.Admitted != 2 || r.Failed != 0 {
		t.Errorf("the rollout: %+v", r)
	}
}

func TestARefusedInvitationChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	v := s.serve()
	used, expired := v.invite(), v.invite("--expires", "1ms")
	s.newHost("first").enrol(used)
	h := s.newHost("second")
	files := func() map[string]string {
		all := testkit.ReadTree(t, h.root)
		delete(all, "run/holdfast/enrol.lock")
		return all
	}
	before := files()
	for invitation, words := range map[string]string{
		used: "used up", expired: "expired", used[:len(used)-20]: "cut short", "": "not an invitation", used + "\n" + expired: "more than one",
		strings.Repeat("x", 1<<20): "64 KiB",
	} {
		if s.refuses(h.enrolCommand(invitation), 1, words); !maps.Equal(before, files()) {
			t.Fatalf("the refusal %q changed the host", words)
		}
	}
}

func TestAHostThatChangesFleetsDistrustsTheOldOnesRotatedKey(t *testing.T) {
	t.Parallel()
	old, next := newSite(t), newSite(t)
	old.publish("1", "one")
	first := old.serve()
	invitation := first.invite("--uses", "2")
	h := old.newHost("box").enrol(invitation)
	old.must("holdfast", "release", "keygen", "second", "--no-password")
	old.must("holdfast", "release", "rotate", "--feed", "feed", "--key", "release.key", "--to", "second.key")
	h.holdfast("update")
	old.must("holdfast", "release", "build", "source", "--version", "2", "--key", "second.key")
	// Enrolling again in the same fleet keeps the rotation.
	h.enrol(invitation).holdfast("deliver", "2.tar.gz")

	h.enrol(next.serve().invite())
	old.must("holdfast", "release", "build", "source", "--version", "3", "--key", "second.key")
	h.refuses(h.command("holdfast", "deliver", "3.tar.gz", "--root", h.root), 1, "not trusted")
}

// relay stands between hosts and a server, and can be told to misbehave. The feed is apart from it.
type relay struct {
	url        string
	misbehave  atomic.Pointer[http.HandlerFunc]
	calls      atomic.Int64
	toTheTruth http.Handler
}

func (v *server) relay() *relay {
	target, _ := url.Parse(v.url)
	r := &relay{toTheTruth: httputil.NewSingleHostReverseProxy(target)}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if bad := r.misbehave.Load(); bad != nil {
			r.calls.Add(1)
			(*bad)(w, req)
		} else {
			r.toTheTruth.ServeHTTP(w, req)
		}
	}))
	v.t.Cleanup(func() { front.CloseClientConnections(); front.Close() })
	r.url = front.URL
	return r
}

// does has the relay misbehave, and waits for some calls to meet that.
func (r *relay) does(t *testing.T, calls int64, bad http.HandlerFunc) {
	t.Helper()
	r.misbehave.Store(&bad)
	target := r.calls.Load() + calls
	testkit.Eventually(t, "calls to the server", func() bool { return r.calls.Load() >= target })
}

func TestALyingServerMakesNoHostRunABadRelease(t *testing.T) {
	t.Parallel()
	s, forger := newSite(t), newSite(t)
	feed := func(of *site) string {
		kept := filepath.Join(t.TempDir(), "feed")
		s.check(os.CopyFS(kept, os.DirFS(filepath.Join(of.dir, "feed"))))
		return kept
	}
	s.publish("1", "one", "--waves", "100%")
	older := feed(s)
	s.publish("2", "two")
	s.publish("3", "revoked", "--waves", "100%")
	unrevoked := feed(s)
	s.must("holdfast", "release", "revoke", "3", "--feed", "feed", "--key", "release.key")
	v := s.serve()
	r := v.relay()
	h := s.newHost("host").enrol(s.fleet("invite", "--url", r.url)).boot()
	h.runs("2", "two")
	forger.publish("9", "forged", "--waves", "100%")
	key, _ := os.ReadFile(filepath.Join(forger.dir, "release.pub"))
	lie, _ := json.Marshal(struct {
		fleet.Answer
		fleet.Invitation
		Version string `json:"version"`
	}{fleet.Answer{Admitted: true, Why: "\x1b[2J", Next: 1e-9}, fleet.Invitation{Keys: []string{string(key)}, Feed: r.url + "/feed"}, "3"})
	etc := testkit.ReadTree(t, h.path("etc"))
	lying := func(dir string, answer http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Del("If-Modified-Since"); req.Method == http.MethodGet {
				http.StripPrefix("/feed", http.FileServer(http.Dir(dir))).ServeHTTP(w, req)
			} else {
				answer(w, req)
			}
		}
	}
	yes := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(lie) }
	for _, step := range []struct{ dir, refusal string }{{feed(forger), "not trusted"}, {older, "older serial"}, {unrevoked, "older serial"}} {
		r.does(t, 1, lying(step.dir, yes))
		s.refuses(s.command("holdfast", "update", "--root", h.root), 1, step.refusal)
	}
	// Here the index is genuine, and the bundle is not the one that it names.
	s.publish("4", "four", "--waves", "100%")
	swapped := feed(s)
	forged, _ := os.ReadFile(filepath.Join(forger.dir, "9.tar.gz"))
	for name := range testkit.ReadTree(t, swapped) {
		if strings.HasSuffix(name, ".tar.gz") || strings.HasPrefix(name, "deltas/") {
			s.check(os.WriteFile(filepath.Join(swapped, name), forged, 0o644))
		}
	}
	r.does(t, 1, lying(swapped, yes))
	s.refuses(s.command("holdfast", "update", "--root", h.root), 1, "download 4")
	for _, answer := range []http.HandlerFunc{
		func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		func(w http.ResponseWriter, req *http.Request) {
			http.Redirect(w, req, "/feed/stable.index", http.StatusFound)
		},
		func(w http.ResponseWriter, _ *http.Request) {
			for _, err := w.Write(lie); err == nil; _, err = w.Write(lie) {
			}
		},
		func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusConflict)
			_, _ = io.WriteString(w, `{"error":"\u001b[2Jcleared","serial":9223372036854775807}`)
		},
	} {
		r.does(t, 1, lying(filepath.Join(s.dir, "feed"), answer))
		if out := h.holdfast("update"); !strings.Contains(out, "version 4 waits") || strings.Contains(out, "\x1b") {
			t.Fatalf("update said: %q", out)
		}
	}
	h.runs("2", "two")
	if h.met("1") || h.met("3") || h.met("4") || h.met("9") || !maps.Equal(etc, testkit.ReadTree(t, h.path("etc"))) {
		t.Fatal("the server got a release or a setting onto the host")
	}
	r.misbehave.Store(nil)
	h.runs("4", "four")
}

func TestAnOutageDelaysNothingAndLosesNoEvent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	v := s.serve()
	r := v.relay()
	h := s.newHost("host").enrol(s.fleet("invite", "--url", r.url, "--feed-url", "file://"+s.dir+"/feed")).boot()
	h.runs("1", "one")

	// While a report hangs, and before it is given up, a hand edit is repaired.
	var once sync.Once
	repaired := make(chan bool, 1)
	r.does(t, 1, func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		once.Do(func() {
			_ = os.WriteFile(h.path("srv/page"), []byte("edited"), 0o644)
			for h.read("srv/page") != "one" && req.Context().Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			repaired <- req.Context().Err() == nil
		})
		<-req.Context().Done()
	})
	if !<-repaired {
		t.Fatal("the repair waited for the server")
	}
	// A release without waves and a revocation get past one that waits for the server.
	s.publish("2", "two")
	s.publish("3", "three", "--waves", "100%")
	h.runs("2", "two")
	s.must("holdfast", "release", "revoke", "2", "--feed", "feed", "--key", "release.key")
	h.runs("1", "one")
	v.kill()
	r.misbehave.Store(nil)

	// The outage lasts for more events than a history usually keeps.
	h.says("cannot report to the fleet server")
	unlock, err := durable.Lock(t.Context(), h.path("run/holdfast/events.lock"))
	s.check(err)
	history := decode[map[string]json.RawMessage](s, h.read("var/lib/holdfast/events.json"))
	events, last := decode[[]json.RawMessage](s, string(history["events"])), decode[int](s, string(history["last_id"]))
	for range 300 {
		last++
		events = append(events, fmt.Appendf(nil, `{"id":%d,"time":"2030-01-01T00:00:00Z","kind":"converge","version":"1","message":%q}`, last, strings.Repeat("long ", 800)))
	}
	history["events"], _ = json.Marshal(events)
	history["last_id"], _ = json.Marshal(last)
	text, _ := json.Marshal(history)
	h.write("var/lib/holdfast/events.new", string(text))
	s.check(os.Rename(h.path("var/lib/holdfast/events.new"), h.path("var/lib/holdfast/events.json")))
	unlock()
	h.write("srv/page", "edited")
	h.runs("1", "one")

	// The server comes back, and at first every reply is lost.
	r.does(t, 0, func(w http.ResponseWriter, req *http.Request) {
		r.toTheTruth.ServeHTTP(httptest.NewRecorder(), req)
		w.WriteHeader(http.StatusBadGateway)
	})
	v.start()
	r.does(t, 3, *r.misbehave.Load())
	r.misbehave.Store(nil)
	h.runs("3", "three")
	var stored []fleet.Event
	testkit.Eventually(t, "the events to arrive", func() bool {
		stored = s.view("host").Events
		return len(stored) > 0 && stored[0].Kind == "upgrade" && stored[0].Version == "3"
	})
	for i, e := range stored {
		if e.ID != int64(len(stored)-i) || e.Kind == "rollback" && e.Version != "2" {
			t.Fatalf("event %d of %d is %+v", len(stored)-i, len(stored), e)
		}
	}
	if len(stored) <= last {
		t.Errorf("the server has %d events, and the host had more than %d", len(stored), last)
	}
}

func TestTheHostsProgramLinksNoDatabaseDriver(t *testing.T) {
	t.Parallel()
	for program, want := range map[string]bool{"holdfast/supervisor": false, "holdfast/launcher": false, "holdfast/fleet": true} {
		modules, status := run(exec.Command("go", "version", "-m", testkit.Build(t, program)))
		if status != 0 || strings.Contains(modules, "sqlite") != want || strings.Contains(modules, "pgx") != want {
			t.Errorf("%s:\n%s", program, modules)
		}
	}
}
