package supervisor

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

func TestHostFaultBlocksTheTrialAndCausesNoRollback(t *testing.T) {
	h := newHost(t).withA()
	h.says(h.refusesB(site("{default: hello}", "{probe: 'cat \"$HOLDFAST_ROOT/word\"'}")), "blocked by the host", "WORD")
	for range 4 {
		h.restart(syscall.SIGKILL)
		h.reaches("B", "blocked")
	}
	h.want(page, "A hello")
	h.write(config, "settle: 1h\n")
	h.reconverge()
	// Nothing watches this file, so only the backoff finds it.
	h.replace("word", "late")
	h.awaitText("run/holdfast/status.json", "trial_ends")
	h.write(config, "settle: 0s\n")
	h.runs("B")
	h.wantNames(state + "failed")
}

func TestSickHostDoesNotFailANewVersion(t *testing.T) {
	h := newHost(t).withA()
	h.write("down", "")
	h.must("deliver", "--program", h.program, "--version", "program-only", "--wait")
	h.deliver("B", site(), "--wait")
	h.want(page, "B hello")
	h.remove("down")
	h.reconverge()
	h.runs("B")
}

func TestOperatorsBadValueOnTrialIsNotTheReleases(t *testing.T) {
	h := newHost(t).withA()
	h.write(config, "settle: 1h\n")
	h.deliver("B", site())
	h.reaches("B", "trial")
	if out, status := h.run("set", "WORD=sick"); status != 1 {
		t.Fatalf("set: exit status %d\n%s", status, out)
	}
	h.write(stateEnv, "WORD=invalid\n")
	h.says(h.reaches("B", "blocked").Reason, "validate refused")
	h.restart(syscall.SIGTERM)
	h.write(stateEnv, "WORD=fine\n")
	h.write(config, "settle: 0s\n")
	h.runs("B")
	h.wantNames(state + "failed")
}

func TestHealthThatFailsDuringTheSettleIsLeft(t *testing.T) {
	h := newHost(t).withA()
	h.write(config, "settle: 1h\n")
	h.deliver("B", site("/down", "/b-down"))
	h.reaches("B", "trial")
	h.write("b-down", "")
	h.says(h.leaves("B"), "health check web")
}

func TestSlowStarterIsNotBlamedAfterAReboot(t *testing.T) {
	h := newHost(t).withA()
	h.write(config, "settle: 1h\n")
	h.deliver("B", site("200ms", "1m", "command: '", `command: 'echo round >>"$HOLDFAST_ROOT/rounds"; `))
	h.reaches("B", "trial")
	h.shutDown()
	h.write("down", "")
	h.write("rounds", "")
	h.write(config, "settle: 0s\n")
	h.boot()
	h.awaitText("rounds", "round\nround\nround")
	h.want(state+"known-good", "A")
	h.remove("down")
	h.runs("B")
}

func TestBadFirstReleaseStaysUpAndTakesTheNext(t *testing.T) {
	h := newHost(t)
	h.must("deliver", "--program", h.program, "--version", "package")
	h.boot()
	h.reaches("package", "good")
	h.says(h.refusesB(site("hello", "sick")), "has failed", "health check web")
	h.reconverge()
	h.restart(syscall.SIGKILL)
	h.reaches("B", "failed")
	if got := strings.Count(h.read("reloads"), "sick"); got != 1 {
		t.Errorf("the bad configuration was applied %d times", got)
	}
	h.deliver("C", site(), "--wait")
	h.runs("C")
}

func TestKnownGoodDoesNotRepeatAnUndoneChange(t *testing.T) {
	h := newHost(t).withA()
	h.write(stateEnv, "WORD=sick\n")
	h.says(h.reaches("A", "failed").Reason, "health check web")
	h.reconverge()
	h.restart(syscall.SIGKILL)
	h.says(h.reaches("A", "failed").Reason, "health check web")
	h.want("reloads", "A hello\nA sick\nA hello")
	h.want(state+"start-attempts", "0")
	if got := h.events("failure"); len(got) != 1 {
		t.Errorf("want one failure, got %+v", got)
	}
	h.says(h.must("status"), "health check web", "holdfast retry")
	if out, status := h.run("check"); status != 1 || !strings.Contains(out, "health check web") {
		t.Errorf("check: exit status %d\n%s", status, out)
	}

	h.must("retry")
	h.awaitFile("reloads", "A hello\nA sick\nA hello\nA sick\nA hello")
	h.write(stateEnv, "WORD=well\n")
	h.runs("A")
	h.want("reloads", "A hello\nA sick\nA hello\nA sick\nA hello\nA well")
	h.want(state+"undone", "")
}

func TestBrokenConfigIsTheHosts(t *testing.T) {
	h := newHost(t)
	h.write(config, "settle: [\n")
	h.deliver("A", site(), "--program", h.program)
	h.boot()
	h.says(h.reaches("A", "blocked").Reason, "config.yaml")
	h.want(page, "")
	h.write(config, "settle: 0s\n")
	h.runs("A")

	h.write(config, "settle: soon\n")
	h.deliver("B", site(), "--wait")
	h.runs("B")
	h.says(h.must("status"), "config.yaml:1", "last good")
}

func TestTrialPollsOnceAndARefusingFeedIsNoRollback(t *testing.T) {
	h := newHost(t).withA()
	var asked atomic.Bool
	answer := make(chan struct{})
	feed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The question whether the feed answers at all asks for one byte, and a poll for the whole index.
		if r.Header.Get("Range") == "" {
			asked.Store(true)
			select {
			case <-answer:
			case <-t.Context().Done():
			}
		}
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	t.Cleanup(feed.Close)
	h.shutDown()
	h.write("etc/holdfast/keys/feed.pub", "untrusted comment: test\nRWQ"+strings.Repeat("B", 53)+"\n")
	h.write(config, "settle: 0s\nfeed: {url: '"+feed.URL+"'}\n")
	h.deliver("B", site())
	h.boot()
	testkit.Eventually(t, "a poll", asked.Load)

	// The poll hangs, and holds up the trial but no converge.
	h.write(page, "edited")
	h.awaitFile(page, "B hello")
	h.stays("B is on trial", func() bool { return h.read(state+"known-good") == "A" })
	close(answer)
	h.runs("B")
	h.says(h.must("status"), "429")
	h.awaitText(metrics, "holdfast_feed_up 0")
}

func TestAValueThatKnownGoodRefusesTooIsNotANewVersions(t *testing.T) {
	for word, edits := range map[string][]string{"invalid": nil, "sick": nil, "a: [": {"#page", "renderer: yaml"}} {
		t.Run(word, func(t *testing.T) {
			h := newHost(t).withA()
			h.deliver("A2", site(edits...), "--wait")
			h.write(stateEnv, "WORD="+word+"\n")
			h.reaches("A2", "failed")
			h.says(h.refusesB(site(edits...)), "blocked by the host", "known-good version fails")
			h.write(stateEnv, "WORD=fine\n")
			h.runs("B")
			h.wantNames(state + "failed")
		})
	}
}

func TestABadValueIsTheHostsHoweverEachReleaseWordsItsError(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("A2", site("#page", "renderer: yaml"), "--wait")
	h.write(stateEnv, "WORD=a: [\n")
	h.reaches("A2", "failed")
	h.says(h.refusesB(site("#page", "renderer: yaml", "id: page", "id: renamed")), "known-good version fails")
	h.write(stateEnv, "WORD=fine\n")
	h.runs("B")
	h.wantNames(state + "failed")
}

func TestAReleaseThatCannotBePlannedFailsOnceTheHostsValueIsMended(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("A2", site("#page", "renderer: yaml"), "--wait")
	h.write(stateEnv, "WORD=a: [\nOTHER=b: [\n")
	h.reaches("A2", "failed")
	broken := site("#page", "renderer: yaml")
	broken["page.tpl"] = "{{WORD}} {{OTHER}}\n"
	h.says(h.refusesB(broken), "known-good version fails")
	h.write(stateEnv, "WORD=fine\nOTHER=b: [\n")
	h.awaitText(state+"failed/B", "page")
	h.runs("A2")
}

func TestAValueThatIsMendedWhileItFailsTheConvergeCausesNoRollback(t *testing.T) {
	h := newHost(t).withA()
	h.shutDown()
	h.write(stateEnv, "WORD=sick\n")
	// The action stands in for an operator who mends the value just after the commit.
	h.deliver("B", site(`run: 'cat`, `run: 'echo WORD=well >"$HOLDFAST_ROOT/`+stateEnv+`"; cat`))
	h.boot()
	h.runs("B")
	h.want(page, "B well")
}
