package supervisor

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// following has the host follow a feed of files, with more settings of the feed's.
func (h *host) following(more string) *host {
	h.must("release", "keygen", h.path("release"), "--no-password")
	h.write("etc/holdfast/keys/release.pub", h.read("release.pub"))
	h.write(config, "settle: 0s\nfeed: {url: 'file://"+h.path("feed")+"', "+more+"}\n")
	return h
}

func (h *host) release(args ...string) {
	h.t.Helper()
	h.must(append(append([]string{"release"}, args...), "--feed", h.path("feed"), "--key", h.path("release.key"))...)
}

func (h *host) publish(version string, files map[string]string, flags ...string) {
	h.t.Helper()
	h.must("release", "build", h.source(files), "--version", version, "--key", h.path("release.key"), "-o", h.path("bundle"))
	h.release(append([]string{"publish", h.path("bundle")}, flags...)...)
}

func TestANewHostWhoseFirstReleaseFailsTakesTheOneBefore(t *testing.T) {
	closed := time.Now().Add(6*time.Hour).Format("15:04") + "-" + time.Now().Add(7*time.Hour).Format("15:04")
	invalid := site()
	invalid["page.tpl"] = "invalid"
	for name, start := range map[string]func(h *host){
		"from the package":           func(h *host) { h.must("deliver", "--program", h.program, "--version", "packaged") },
		"with nothing to go back to": func(h *host) { h.must("update") },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).following("interval: 1h, window: '" + closed + "'")
			h.publish("A", site())
			h.publish("B", invalid)
			start(h)
			h.boot()
			h.leaves("B")
		})
	}
}

func TestAReleaseThatReplacesTheFeedsKeyFailsItsTrial(t *testing.T) {
	h := newHost(t).following("interval: 100ms")
	h.publish("A", site())
	h.must("update")
	h.boot()
	h.runs("A")
	h.must("release", "keygen", h.path("other"), "--no-password")
	files := site("surfaces:\n", "surfaces:\n  - {id: key, kind: render_from_state, template: key, out: /etc/holdfast/keys/release.pub}\n")
	files["key"] = h.read("other.pub")
	h.publish("B", files)
	h.says(h.leaves("B"), "no key for its feed")
	h.publish("C", site())
	h.runs("C")
}

func TestARollbackTakesNoRotationBack(t *testing.T) {
	h := newHost(t).following("interval: 100ms")
	// The release manages the old key's file, and so keeps putting it back.
	files := site("surfaces:\n", "surfaces:\n  - {id: key, kind: render_from_state, template: key, out: /etc/holdfast/keys/release.pub}\n")
	files["key"] = h.read("release.pub")
	h.publish("A", files)
	h.must("update")
	h.boot()
	h.runs("A")
	stolen, index := h.read("release.key"), h.read("feed/stable.index")
	h.must("release", "keygen", h.path("next"), "--no-password")
	h.release("rotate", "--to", h.path("next.key"))
	h.write("release.key", h.read("next.key"))
	h.publish("B", site())
	h.runs("B")
	h.release("revoke", "B")
	h.leaves("B")
	h.awaitFile("etc/holdfast/keys/release.pub", h.read("release.pub"))

	h.check(os.Rename(h.path("feed"), h.path("genuine")))
	h.write("feed/stable.index", index+"\n")
	h.write("release.key", stolen)
	h.publish("evil", site(), "--deltas", "0")
	testkit.Eventually(t, "the refusal", func() bool { out, _ := h.run("status"); return strings.Contains(out, "is retired") })
	h.check(os.RemoveAll(h.path("feed")))
	h.check(os.Rename(h.path("genuine"), h.path("feed")))
	h.write("release.key", h.read("next.key"))
	h.publish("C", files)
	h.runs("C")
	h.want(state+"failed/evil", "")
}

func TestEachFaultOfTheFeedIsOneEvent(t *testing.T) {
	h := newHost(t).following("interval: 50ms")
	h.publish("A", site())
	h.withA()
	events := func(n int) bool { return len(h.events("feed")) == n }
	status := func(part string) {
		t.Helper()
		testkit.Eventually(t, part+" in the status", func() bool { out, _ := h.run("status"); return strings.Contains(out, part) })
	}
	h.publish("B", site(), "--rollout", "0")
	status("version B waits: its rollout does not include this host yet")
	status("channel stable")

	damaged, _ := filepath.Glob(h.path("feed/*s/*.[td]*[za]"))
	for _, path := range damaged {
		h.check(os.Truncate(path, 10))
	}
	h.release("rollout", "B", "100")
	testkit.Eventually(t, "an event each for the delta and the bundle", func() bool { return events(2) })
	h.restart(syscall.SIGTERM)
	status("wrong hash")
	h.stays("two events", func() bool { return events(2) })
	h.replace("feed/stable.index", "<html>")
	testkit.Eventually(t, "an event for the index", func() bool { return events(3) })
}

func TestAReleaseThatIsKnownToBeRevokedIsRefusedByHandToo(t *testing.T) {
	h := newHost(t).following("interval: 1h")
	h.publish("A", site())
	h.publish("B", site())
	h.release("revoke", "B")
	h.must("update")
	tagged := h.source(site("@RELEASE_TAG@", "B"))
	for _, args := range [][]string{{h.path("bundle")}, {h.source(site()), "--version", "B"}, {tagged, "--version", "renamed"}} {
		if out, status := h.run(append([]string{"deliver"}, args...)...); status != 1 || !strings.Contains(out, "release B is revoked") {
			t.Errorf("deliver %q: exit status %d\n%s", args, status, out)
		}
		h.wantNames(versions, "A")
	}
	h.deliver("C", site())
}
