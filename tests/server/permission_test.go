package server

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/base/config"
	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
)

// gatedManifest has a prepare command that fails while the host's mirror is down, and lasts while it is slow.
const gatedManifest = `manifest_version: 1
surfaces:
  - id: page
    kind: render_from_state
    template: page.tpl
    out: /srv/page
    prepare: 'cd "$HOLDFAST_ROOT"; touch tmp/preparing; while [ -e tmp/slow ]; do sleep 0.05; done; test ! -e tmp/down'
health:
  settle: 0s
  timeout: 1s
  checks: [{id: page, command: 'test ! -e "$HOLDFAST_ROOT"/tmp/allergic || grep -x 1 "$HOLDFAST_ROOT"/srv/page'}]
`

// gatedSite is a site with a server, and hosts that run release 1.
func gatedSite(t *testing.T, names ...string) (*server, []*host) {
	t.Helper()
	s := newSite(t)
	s.publishGated("1")
	v := s.serve()
	invitation := v.invite("--uses", fmt.Sprint(len(names)))
	var hosts []*host
	for _, name := range names {
		h := s.newHost(name).enrol(invitation)
		h.write("tmp/.keep", "")
		h.setWindow("")
		hosts = append(hosts, h.boot())
	}
	for _, h := range hosts {
		h.runs("1", "1")
		h.remove("tmp/preparing")
	}
	return v, hosts
}

// publishGated publishes a release whose page holds its version.
func (s *site) publishGated(version string, flags ...string) {
	s.t.Helper()
	testkit.WriteTree(s.t, s.dir, map[string]string{"source/manifest.yaml": gatedManifest, "source/page.tpl": version})
	s.must("holdfast", "release", "build", "source", "--version", version, "--key", "release.key")
	s.release(append([]string{"publish", version + ".tar.gz"}, flags...)...)
}

func (s *site) release(args ...string) {
	s.t.Helper()
	s.must("holdfast", slices.Concat([]string{"release"}, args, []string{"--feed", "feed", "--key", "release.key"})...)
}

func (s *site) awaitRollout(version, what string, ok func(rollout) bool) {
	s.t.Helper()
	testkit.Eventually(s.t, "the rollout of "+version+" "+what, func() bool { return ok(s.rollout(version)) })
}

func (h *host) remove(name string) { h.check(os.Remove(h.path(name))) }

func (h *host) has(name string) bool {
	_, err := os.Stat(h.path(name))
	return err == nil
}

// windowAt returns a window of four hours, whose middle is so far from now in UTC.
func windowAt(offset time.Duration) string {
	middle := time.Now().UTC().Add(offset)
	return middle.Add(-2*time.Hour).Format("15:04") + "-" + middle.Add(2*time.Hour).Format("15:04")
}

// setWindow replaces config.yaml in one step. The host's zone is UTC unless a test has given it another.
func (h *host) setWindow(window string) {
	if !h.has("etc/localtime") {
		h.setZone(0)
	}
	h.write("etc/holdfast/.new", fmt.Sprintf("settle: 0s\ninterval: 1s\nfeed: {interval: 500ms, window: %q}\n", window))
	h.check(os.Rename(h.path("etc/holdfast/.new"), h.path("etc/holdfast/config.yaml")))
}

func (h *host) openWindow()  { h.setWindow(windowAt(0)) }
func (h *host) closeWindow() { h.setWindow(windowAt(12 * time.Hour)) }

// setZone gives the host a zone that is so many hours ahead of UTC, in the first version of the TZif format.
func (h *host) setZone(hours int) {
	ahead := hours * 3600
	header := "TZif" + strings.Repeat("\x00", 16+4*4) + "\x00\x00\x00\x01" + "\x00\x00\x00\x04"
	h.write("etc/localtime", header+string([]byte{0, 0, byte(ahead >> 8), byte(ahead), 0, 0})+"ZZZ\x00")
}

// prepares waits until the host is in the prepare command of a release that it has taken.
func (h *host) prepares() {
	h.t.Helper()
	testkit.Eventually(h.t, h.name+" to prepare", func() bool { return h.has("tmp/preparing") })
}

// putsOff waits until the host has put version 2 off for a reason, and checks that it has never had its page.
func (h *host) putsOff(reason string) {
	h.t.Helper()
	testkit.Eventually(h.t, h.name+" to put 2 off", func() bool {
		return strings.Contains(h.holdfast("history"), reason+"; it has changed nothing, and is put off")
	})
	h.runs("1", "1")
	if history := h.holdfast("history"); strings.Contains(history, "2: update /srv/page") || strings.Contains(history, " rollback ") {
		h.t.Fatalf("the history of %s:\n%s", h.name, history)
	}
}

// reportsAgain waits for a few more reports of each host, and so for its polls and tries in between.
func (s *site) reportsAgain(hosts ...*host) {
	s.t.Helper()
	until := time.Now().Add(2 * time.Second)
	for _, h := range hosts {
		testkit.Eventually(s.t, h.name+" to go on reporting", func() bool { return s.view(h.name).LastSeen.After(until) })
	}
}

func changed(hosts []*host) []*host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return h.read("srv/page") != "2" })
}

func TestRealHostsChangeOnlyInTheirWave(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a", "b", "c", "d", "e")
	wantChanged := func(when string, want int) {
		t.Helper()
		if got := len(changed(hosts)); got != want {
			t.Fatalf("%s, %d hosts have release 2, want %d: %+v", when, got, want, v.rollout("2"))
		}
	}
	for _, h := range hosts {
		h.write("tmp/down", "")
	}
	v.publishGated("2", "--waves", "1,2,100%", "--bake", "1h")
	v.awaitRollout("2", "to halt", func(r rollout) bool { return r.State == "halted" })
	if r := v.rollout("2"); r.Excused != 3 || !strings.Contains(r.Reason, "prepare failed") {
		t.Fatalf("the rollout: %+v", r)
	}

	// A host that was excused says why, and repairs the files of its known-good version.
	excused := hosts[slices.IndexFunc(hosts, func(h *host) bool { return h.has("tmp/preparing") })]
	excused.says("version 2 was blocked, and is put off: page: prepare failed")
	for _, h := range hosts {
		h.remove("tmp/down")
	}
	excused.write("srv/page", "edited")
	excused.runs("1", "1")
	v.reportsAgain(hosts...)
	wantChanged("after the halt and the outage", 0)

	resumed := time.Now()
	v.fleet("resume", "2")
	v.awaitRollout("2", "to have a pass", func(r rollout) bool { return r.Passed == 1 })
	v.reportsAgain(hosts...)
	wantChanged("in the first wave", 1)

	// That host dies in the bake, which is then cut short.
	first := changed(hosts)[0]
	first.stop()
	others := slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return h == first })
	bake := time.Since(resumed) + time.Second
	v.release("publish", "2", "--waves", "1,2,100%", "--bake", bake.String(), "--deadline", "2s")
	v.awaitRollout("2", "to halt again", func(r rollout) bool { return r.State == "halted" })
	v.reportsAgain(others...)
	if r := v.rollout("2"); r.Wave != 1 || r.Failed != 1 {
		t.Fatalf("the rollout: %+v", r)
	}
	wantChanged("after a death in the bake", 1)

	v.release("publish", "2", "--waves", "1,2,100%", "--bake", "1s", "--deadline", "30m")
	v.awaitRollout("2", "to have the new plan", func(r rollout) bool { return r.BakeSeconds == 1 })
	v.fleet("resume", "2")
	v.fleet("rollouts", "--wait", "2")
	for _, h := range others {
		h.runs("2", "2")
	}
}

func TestPermissionThatIsLostDuringALongPrepareStopsTheChange(t *testing.T) {
	t.Parallel()
	waves := []string{"--waves", "1,100%"}
	for name, c := range map[string]struct {
		flags      []string
		lose, gain func(*server, *host)
		reason     string
	}{
		"the window closes": {
			waves, func(_ *server, h *host) { h.closeWindow() }, func(_ *server, h *host) { h.openWindow() }, "the window is closed",
		},
		"the time zone changes": {
			nil, func(_ *server, h *host) { h.setZone(9) }, func(_ *server, h *host) { h.setZone(0) }, "the window is closed",
		},
		"the rollout halts": {
			waves, func(v *server, _ *host) { v.fleet("halt", "2") }, func(v *server, _ *host) { v.fleet("resume", "2") }, "the rollout is halted",
		},
		"the percentage is set to 0": {
			nil, func(v *server, _ *host) { v.release("rollout", "2", "0") }, func(v *server, _ *host) { v.release("rollout", "2", "100") }, "does not include this host yet",
		},
		"the server goes down": {
			waves, func(v *server, _ *host) { v.kill() }, func(v *server, _ *host) { v.start() }, "connection refused",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, hosts := gatedSite(t, "a")
			h := hosts[0]
			h.openWindow()
			h.write("tmp/slow", "")
			v.publishGated("2", c.flags...)
			h.prepares()
			c.lose(v, h)
			h.remove("tmp/slow")
			h.putsOff(c.reason)
			if c.flags != nil && strings.Contains(c.reason, "window") {
				v.awaitRollout("2", "to free the place", func(r rollout) bool { return r.Admitted == 0 })
			}

			// The host has kept its download.
			for _, pattern := range []string{"feed/bundles/*.gz", "feed/deltas/*"} {
				files, _ := filepath.Glob(filepath.Join(v.dir, pattern))
				for _, file := range files {
					v.check(os.Remove(file))
				}
			}
			c.gain(v, h)
			h.runs("2", "2")
			testkit.Eventually(t, "the download to go", func() bool { return !h.has("var/lib/holdfast/feed/download") })
		})
	}
}

func TestARevocationIsReadJustBeforeTheChange(t *testing.T) {
	t.Parallel()
	v, h := stoppedHostWithRelease2(t)
	v.release("revoke", "2")
	h.refuses(h.command("holdfast", "converge", "--root", h.root), 1, "its release was revoked")
	h.boot().putsOff("its release was revoked")
}

func TestAMovedHostDoesNotApplyAReleaseOfTheChannelThatItHasLeft(t *testing.T) {
	t.Parallel()
	v, h := stoppedHostWithRelease2(t)
	v.release("promote", "1", "--from", "stable", "--to", "acme")
	move := func(e *config.Enrolment) { e.Channel = "acme" }
	h.check(config.EditEnrolment(t.Context(), layout.Layout{Root: h.root}, move))
	h.boot().putsOff("the channel that the host follows now does not have it")
}

func TestAPrunedReleaseMakesNoFirstChange(t *testing.T) {
	t.Parallel()
	v, h := stoppedHostWithRelease2(t)
	v.release("rollout", "2", "0")
	v.publishGated("3", "--rollout", "0")
	v.release("prune", "--keep", "1")
	h.refuses(h.command("holdfast", "converge", "--root", h.root), 1, "the feed no longer lists it")
	h.boot().putsOff("the feed no longer lists it")

	// A release that is in place is still repaired, and one that has been in place is still the way back.
	v.publishGated("4", "--rollout", "100")
	h.runs("4", "4")
	v.release("prune", "--keep", "1")
	v.release("revoke", "4")
	h.runs("1", "1")
	h.write("srv/page", "edited")
	h.runs("1", "1")
}

func TestARetryOfAPrunedReleaseThatCameByHandNeverAsks(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	v.must("holdfast", "release", "build", "source", "--version", "2", "--key", "release.key")
	h.holdfast("deliver", "2.tar.gz", "--wait")
	v.release("publish", "2.tar.gz", "--rollout", "0")
	h.holdfast("update") // from now on, it counts as taken
	v.publishGated("3", "--rollout", "0")
	v.release("prune", "--keep", "1")
	h.awaitReport("2")
	v.orders(0, "rolled back from 2 to 1", signed("rollback", "a")...)
	h.runs("1", "1")
	h.holdfast("retry")
	h.runs("2", "1")
}

func TestEveryTryAsksForPermission(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	converge := func(words string) {
		t.Helper()
		h.refuses(h.command("holdfast", "converge", "--root", h.root), 1, words)
	}

	// The host is switched off while it is blocked, and comes back after the window.
	h.write("tmp/down", "")
	v.publishGated("2")
	h.says("prepare failed")
	h.stop()
	h.remove("tmp/down")
	h.closeWindow()
	converge("the window is closed")
	h.boot().putsOff("the window is closed")

	// An operator's update opens the window for one trial, and a retry needs another.
	h.write("tmp/allergic", "")
	h.refuses(h.command("holdfast", "update", "--wait", "--root", h.root), 1, "version 2 has failed")
	h.runs("1", "1")
	h.remove("tmp/allergic")
	h.stop()
	h.holdfast("retry", "2")
	converge("the window is closed")
	h.holdfast("update")
	h.boot().runs("2", "2")

	// A rollback asks nobody, and neither does a repair.
	v.release("revoke", "2")
	h.runs("1", "1")
	h.write("srv/page", "edited")
	h.runs("1", "1")

	// A command asks the server too.
	h.stop()
	v.publishGated("3", "--waves", "1,100%")
	h.takes("3")
	v.fleet("halt", "3")
	converge("the rollout is halted")
	v.fleet("resume", "3")
	h.holdfast("converge")
	v.fleet("halt", "3")
	// The change has been made, so the halt no longer concerns this host.
	h.write("srv/page", "edited")
	h.boot().runs("3", "3")
}

func TestARetryRightAfterARollbackAsksForPermission(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	v.publishGated("2", "--waves", "1,100%", "--bake", "1h")
	h.awaitReport("2")
	// Version 1 stays on trial, so the markers still call 2 known-good.
	h.write("etc/holdfast/.new", "settle: 1h\nfeed: {interval: 500ms}\n")
	h.check(os.Rename(h.path("etc/holdfast/.new"), h.path("etc/holdfast/config.yaml")))
	v.orders(0, "rolled back from 2 to 1", signed("rollback", "a")...)
	v.awaitRollout("2", "to halt", func(r rollout) bool { return r.State == "halted" })
	v.orders(0, "forgot that 2 failed", "retry", "a")
	testkit.Eventually(t, "2 to be put off", func() bool { return strings.Contains(h.read("log"), "is put off") })
	h.runs("1", "1")

	v.fleet("resume", "2")
	h.says("2, on trial until")
}

// stoppedHostWithRelease2 returns a host that has taken release 2, and has not applied it.
func stoppedHostWithRelease2(t *testing.T) (*server, *host) {
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	h.stop()
	v.publishGated("2")
	h.holdfast("update")
	return v, h
}

func TestARollbackDoesNotApplyAReleaseThatWasOvertaken(t *testing.T) {
	t.Parallel()
	v, h := stoppedHostWithRelease2(t)
	v.publishGated("3")
	h.holdfast("update")
	h.holdfast("converge")
	v.release("rollout", "2", "0")
	v.release("revoke", "3")
	h.holdfast("update")
	h.holdfast("converge")
	if page := h.read("srv/page"); page != "1" {
		t.Fatalf("after the revocation, the page is %q", page)
	}
	h.boot().runs("1", "1")
	v.release("rollout", "2", "100")
	h.runs("2", "2")
}

func TestAReleaseThatIsDeliveredByHandNeverAsks(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	h.stop()
	v.publishGated("2", "--rollout", "0")
	h.holdfast("deliver", "2.tar.gz")
	h.holdfast("update") // from now on, it counts as taken
	h.holdfast("converge")
	h.boot().runs("2", "2")
}

func TestANewProgramDoesNotCarryAReleaseThatWaits(t *testing.T) {
	t.Parallel()
	v, h := stoppedHostWithRelease2(t)
	v.release("rollout", "2", "0")
	h.holdfast("deliver", "--program", testkit.Build(t, "holdfast/supervisor"), "--version", "new-program")
	h.boot().runs("new-program", "1")
	v.release("rollout", "2", "100")
	h.runs("2", "2")
}

func TestPuttingOffKeepsTheVersionThatAnOperatorPinned(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	v.publishGated("1.5")
	h.runs("1.5", "1.5")
	h.write("var/lib/holdfast/rollback-pinned", "1\n")
	h.runs("1", "1")
	h.write("tmp/down", "")
	v.publishGated("2", "--waves", "1,100%")
	v.awaitRollout("2", "to excuse the host", func(r rollout) bool { return r.Excused == 1 })
	h.says("version 2 was blocked")
	v.reportsAgain(h)
	h.runs("1", "1")
	if r := v.rollout("2"); r.Failed != 0 {
		t.Errorf("the rollout: %+v", r)
	}
}

func TestAHostThatStaysBlockedRecordsThatOnceAndRecovers(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	h.write("tmp/down", "")
	v.publishGated("2", "--waves", "100%")
	testkit.Eventually(t, "a third try", func() bool { return strings.Count(h.read("log"), "is put off until") >= 3 })
	testkit.Eventually(t, "update to name the fault", func() bool {
		out, status := run(h.command("holdfast", "update", "--wait", "--root", h.root))
		return status == 1 && strings.Contains(out, "version 2 is blocked by the host: page: prepare failed")
	})
	if history := h.holdfast("history"); strings.Count(history, "prepare failed") != 1 {
		t.Errorf("the history:\n%s", history)
	}
	h.remove("tmp/down")
	h.runs("2", "2")
	v.fleet("rollouts", "--wait", "2")
}

func TestAHostWaitsForTheNewestReleaseAfterAHalt(t *testing.T) {
	t.Parallel()
	v, hosts := gatedSite(t, "a")
	h := hosts[0]
	h.stop()
	for _, version := range []string{"3", "4"} {
		v.publishGated(version, "--waves", "1,100%")
		v.awaitRollout(version, "to begin", func(r rollout) bool { return r.State != "" })
		v.fleet("halt", version)
	}
	h.holdfast("update")
	h.boot()
	for until := time.Now().Add(2 * time.Second); ; {
		view := v.view("a")
		if strings.Contains(view.Note, "waits for 3") {
			t.Fatalf("the host %s", view.Note)
		}
		if view.LastSeen.After(until) && strings.Contains(view.Note, "waits for 4") {
			return
		}
		if time.Since(until) > testkit.Patience {
			t.Fatalf("the host: %+v", view)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func TestANewHostGetsTheLastCompletedReleaseAfterAPrune(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one", "--waves", "100%")
	v := s.serve()
	s.newHost("old").enrol(v.invite()).boot().runs("1", "one")
	s.publish("2", "broken", "--waves", "1,100%")
	s.awaitRollout("2", "to halt", func(r rollout) bool { return r.State == "halted" })
	s.release("prune", "--keep", "1")
	s.newHost("new").enrol(v.invite()).boot().runs("1", "one")
}

func TestAFirstBootFromAnOldImageKeepsAKeyAndReportsNoFault(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.publish("1", "one")
	v := s.serve("--public-feed") // to the host, the feed is on another server
	r := v.relay()
	invitation := s.fleet("invite", "--url", r.url, "--feed-url", v.url+"/feed")
	s.must("holdfast", "release", "keygen", "next", "--no-password")
	s.release("rotate", "--to", "next.key")
	s.check(os.Rename(filepath.Join(s.dir, "next.key"), filepath.Join(s.dir, "release.key")))
	h := s.newHost("imaged")
	h.write("etc/holdfast/invitation", invitation)
	h.holdfast("check")

	// The enrolment ends only after the host has followed the rotation.
	r.does(t, 0, http.NotFound)
	h.boot().runs("1", "one")
	r.misbehave.Store(nil)
	testkit.Eventually(t, "the enrolment", func() bool { return !h.has("etc/holdfast/invitation") })
	keys, _ := filepath.Glob(h.path("etc/holdfast/keys/*.pub"))
	if len(keys) != 1 || !strings.Contains(keys[0], "rotated-") {
		t.Errorf("the host's keys are %q", keys)
	}
	s.publish("2", "two")
	h.runs("2", "two")
	if history := h.holdfast("history"); strings.Contains(history, " failure ") || strings.Contains(history, " feed ") {
		t.Errorf("the history:\n%s", history)
	}
}
