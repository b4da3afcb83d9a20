package supervisor

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

func (h *host) headline() string {
	line, _, _ := strings.Cut(h.must("status"), "\n")
	return line
}

// script runs rollback.sh as an operator would, so that it waits for the result.
func (h *host) script(args ...string) (string, int) {
	return h.exec("sh", append([]string{h.path("usr/lib/holdfast/rollback.sh")}, args...)...)
}

func TestALateFailureAndItsRecoveryAreReported(t *testing.T) {
	h := newHost(t)
	h.write(config, `{settle: 0s, interval: 1s, on_event: 'cat >>"$HOLDFAST_ROOT/received"'}`)
	h.withA().deliver("B", site(), "--wait")
	h.says(h.read(metrics), "holdfast_healthy 1\n")

	h.write("down", "")
	h.reaches("B", "unhealthy")
	h.says(h.headline(), "B, known-good, unhealthy: health check web")
	h.says(h.read(metrics), "holdfast_healthy 0\n")
	h.awaitText("received", `"kind":"unhealthy"`)
	h.restart(syscall.SIGKILL)
	h.reaches("B", "unhealthy")
	h.shutDown()
	if out, status := h.run("check"); status != 1 || !strings.Contains(out, "error: health check web") {
		t.Errorf("check: exit status %d\n%s", status, out)
	}

	h.remove("down")
	h.must("check")
	h.boot()
	h.runs("B")
	h.says(h.read(metrics), "holdfast_healthy 1\n")
	h.awaitText("received", `"kind":"recovered"`)
	if got := h.headline(); !strings.HasSuffix(got, "B, known-good") || len(h.events("unhealthy")) != 1 || len(h.events("recovered")) != 1 {
		t.Errorf("%s\n%s", got, h.must("history"))
	}
	h.wantNames(state + "failed")
}

func TestAnUnprovenVersionIsNoWayBackWhileAGoodOneCanRun(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("B", site(), "--wait")
	h.write("down", "")
	h.says(h.must("deliver", h.source(site()), "--version", "C", "--wait"), "C: it runs, but is unproven", "health check web")
	var waited struct{ Passed, Unproven bool }
	h.check(json.Unmarshal([]byte(h.must("deliver", h.source(site()), "--version", "D", "--wait", "--json")), &waited))
	if waited.Passed || !waited.Unproven {
		t.Errorf("--wait --json gives %+v", waited)
	}
	h.says(h.headline(), "D, unproven, unhealthy: health check web")
	h.says(h.must("status"), "D (selected, unproven)", "a rollback goes to B")
	h.says(h.read(metrics), "holdfast_unproven 1\n", "holdfast_trial 0\n")
	h.wantNames(versions, "A", "B", "D")

	// Its trial is over, so kills do not add up.
	for range 4 {
		h.restart(syscall.SIGKILL)
	}
	h.want(page, "D hello")

	h.deliver("E", site("hello", "invalid"))
	h.reaches("B", "unhealthy")
	h.want(page, "B hello")

	h.deliver("F", site(), "--wait")
	if out, status := h.script(); status != 0 || !strings.Contains(out, "B serves, but is unhealthy: health check web") {
		t.Errorf("rollback.sh: exit status %d\n%s", status, out)
	}
	h.want(page, "B hello")

	h.deliver("G", site(), "--wait")
	h.remove("down")
	h.reconverge()
	h.runs("G")
	h.want(state+"previous-good", "B")
	h.wantNames(versions, "B", "G")
}

func TestAFailedVersionNeverBecomesPreviousGood(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("B", site(), "--wait")
	h.write(config, "settle: 1h\n")
	h.rollback()
	h.reaches("A", "trial")
	h.says(h.must("status"), "B (failed)\n")
	h.deliver("C", site())
	h.reaches("C", "trial")
	h.write(config, "settle: 0s\n")
	h.runs("C")
	h.want(state+"previous-good", "A")
	h.wantNames(versions, "A", "C")
}

func TestTouchingAFileDoesNotKeepASickTrialGoing(t *testing.T) {
	for name, disturb := range map[string]func(h *host){
		"touched":   func(h *host) { _ = os.Chtimes(h.path(page), time.Time{}, time.Now()) }, // it is gone for a moment in a repair
		"rewritten": func(h *host) { h.write(page, "by the service") },
		"an input":  func(h *host) { h.write(stateEnv, fmt.Sprintf("# %s\n", time.Now())) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).withA()
			h.write(config, "settle: 1h\n")
			h.deliver("B", site("/down", "/b-down", "200ms", "2s"))
			h.reaches("B", "trial")
			testkit.Eventually(t, "B to fail", func() bool {
				disturb(h)
				h.write("b-down", "")
				return h.read(state+"failed/B") != ""
			})
			h.says(h.read(state+"failed/B"), "health check web")
		})
	}
}

// stalledMirror returns a release whose download never ends.
func stalledMirror(t *testing.T) map[string]string {
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush() // the client may have gone
		select {
		case <-r.Context().Done():
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(mirror.Close)
	files := site("#surfaces", "- {id: big, kind: sync_verified, source: '"+mirror.URL+"/f', checksum_source: sums, out: /srv/f}")
	files["sums"] = strings.Repeat("0", 64) + "  f\n"
	return files
}

func TestALongWaitGivesWay(t *testing.T) {
	for name, interrupt := range map[string]func(h *host){
		"a delivery": func(h *host) { h.deliver("C", site()); h.runs("C"); h.wantNames(state + "failed") },
		"a rollback": func(h *host) { h.rollback(); h.runs("A") },
		"a stop":     func(h *host) { h.shutDown(); h.want(state+"start-attempts", "0"); h.want(page, "A hello") },
	} {
		t.Run("a download, to "+name, func(t *testing.T) {
			h := newHost(t).withA()
			h.deliver("B", stalledMirror(t))
			h.awaitText("run/holdfast/status.json", `"doing":"downloading`)
			h.says(h.must("status"), "doing       downloading")
			interrupt(h)
		})
		t.Run("a prepare, to "+name, func(t *testing.T) {
			h := newHost(t).withA()
			h.deliver("B", gated())
			h.awaitText("run/holdfast/status.json", `"doing":"running`)
			interrupt(h)
		})
	}
}

func TestACommandsPrepareGivesWayToADelivery(t *testing.T) {
	h := newHost(t)
	h.deliver("A", gated(), "--program", h.program)
	ended := make(chan string, 1)
	go func() { out, _ := h.run("converge"); ended <- out }()
	h.awaitFile("waiting", "")
	h.deliver("B", site())
	h.awaitFile(page, "B hello")
	h.says(<-ended, "converged")
}

func TestARevocationInterruptsTheFirstConverge(t *testing.T) {
	h := newHost(t)
	publish, revoke := h.feed(h.program)
	h.withA()
	publish(gated(), h.program)
	h.awaitFile("waiting", "")
	revoke()
	h.says(h.leaves("B"), "revoked")
}

func TestTheScriptSaysWhatServes(t *testing.T) {
	h := newHost(t)
	h.deliver("A", site("{default: hello}", "{}"), "--program", h.program)
	h.write(stateEnv, "WORD=hello\n")
	h.boot()
	h.runs("A")
	b := site()
	b["page.tpl"] = "B alone\n"
	h.deliver("B", b, "--wait")
	h.write(stateEnv, "")
	out, status := h.script()
	if h.says(out, "A is pinned but cannot converge, so B still serves", "WORD"); status != 1 {
		t.Errorf("exit status %d\n%s", status, out)
	}
	h.want(page, "B alone")

	h.must("retry", "B")
	h.reaches("B", "good")
	h.write(stateEnv, "WORD=again\n")
	out, status = h.script()
	if h.says(out, "A serves"); status != 0 {
		t.Errorf("exit status %d\n%s", status, out)
	}
	h.want(page, "A again")
}

func TestAPauseEndsThoughTheClockWentBack(t *testing.T) {
	h := newHost(t).withA()
	h.must("pause", "3s")
	// The markers are as they would be had the clock since gone back by a day.
	until := h.read(state + "paused-until")
	later := fmt.Sprint(time.Now().Add(24 * time.Hour).Unix())
	h.write(state+"paused-for", strings.Replace(h.read(state+"paused-for"), until, later, 1))
	h.write(state+"paused-until", later)
	h.write(page, "maintenance")
	h.awaitFile(page, "A hello")

	// An older program notes no length, but no pause is longer than the limit.
	h.write(state+"paused-until", fmt.Sprint(time.Now().AddDate(1, 0, 0).Unix()))
	h.write(page, "maintenance")
	h.awaitFile(page, "A hello")
}

func TestARebootLoopFailsTheTrial(t *testing.T) {
	h := newHost(t).withA()
	h.write(config, "settle: 1h\n")
	h.deliver("B", site())
	for range 5 {
		h.reaches("B", "trial")
		h.shutDown()
		// The marker is as it would be had it been written in an earlier boot.
		noted := strings.Fields(h.read(state + "trial-boots"))
		h.write(state+"trial-boots", noted[0]+" earlier "+noted[2])
		h.boot()
	}
	h.says(h.leaves("B"), "rebooted 5 times")
	h.rollback("--to", "B")
	h.reaches("B", "trial")
}

func TestARebootIsSkippedUnderARoot(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("B", site("[reload]", "[reload, boot]", "actions:", "actions:\n  boot: {reboot: true}"), "--wait")
	h.says(h.read("log"), "skipped under a root: reboot")
}
