package supervisor

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

func TestPinnedVersionStaysAndRetireKeepsTheWayBack(t *testing.T) {
	h := newHost(t).withA()
	h.says(h.refusesB(site("hello", "sick")), "health check web")
	h.says(h.leaves("B"), "health check web")
	h.want(state+"rollback-pinned", "A")
	h.want("reloads", "A hello\nB sick\nA hello")
	h.reconverge()
	h.runs("A")

	h.deliver("C", site(), "--wait")
	h.runs("C")
	h.want(state+"previous-good", "A")
	h.wantNames(versions, "A", "C")
}

func TestArrivalWhileAnotherVersionIsBusy(t *testing.T) {
	for name, b := range map[string]map[string]string{"converging": gated(), "about to fail": gated("hello", "sick")} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).withA()
			h.deliver("B", b)
			h.awaitFile("waiting", "")
			h.write(config, "settle: 1h\n")
			h.deliver("C", site())
			h.write("go", "")
			h.cTakesOver()
		})
	}
	t.Run("on trial", func(t *testing.T) {
		h := newHost(t).withA()
		h.write(config, "settle: 1h\n")
		h.deliver("B", site())
		h.reaches("B", "trial")
		h.deliver("C", site())
		h.cTakesOver()
	})
}

func (h *host) cTakesOver() {
	h.t.Helper()
	h.reaches("C", "trial")
	h.want(state+"start-attempts", "1")
	h.want(state+"known-good", "A")
	h.write(config, "settle: 0s\n")
	h.runs("C")
	h.want(state+"failed/C", "")
	h.want(state+"previous-good", "A")
	h.wantNames(versions, "A", "C")
}

func TestTimesDoNotReorderVersions(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("B", site(), "--wait")
	future, past := time.Now().AddDate(9, 0, 0), time.Now().AddDate(-9, 0, 0)
	h.check(os.Chtimes(h.path(versions+"A"), future, future))
	h.check(os.Chtimes(h.path(versions+"B"), past, past))
	h.reconverge()
	h.restart(syscall.SIGTERM)
	h.runs("B")
}

func TestProgramsThatCannotRunAreLeft(t *testing.T) {
	h := newHost(t).withA()
	data, err := os.ReadFile(h.program)
	h.check(err)
	whole := string(data)
	for _, c := range []struct {
		name, program string
		mode          os.FileMode
		tried         bool
	}{
		{"empty", "", 0o755, false},
		{"not-executable", whole[:4096], 0o644, false},
		{"cut-short", whole[:4096], 0o755, true},
		{"other-cpu", whole[:18] + "\x16\x00" + whole[20:4096], 0o755, true},
		{"exits-0", "#!/bin/sh\nexit 0\n", 0o755, true},
		{"exits-1", "#!/bin/sh\nexit 1\n", 0o755, true},
	} {
		h.write("staged/holdfast", c.program)
		h.check(os.Chmod(h.path("staged/holdfast"), c.mode))
		h.check(os.Rename(h.path("staged"), h.path(versions+c.name)))
		if c.tried {
			h.leaves(c.name)
		} else {
			h.reconverge()
			h.runs("A")
		}
	}
	h.deliver("C", site(), "--wait")
	h.runs("C")
	if got := h.events("rollback"); len(got) != 4 {
		t.Errorf("want one event for each of four rollbacks, got %+v", got)
	}
}

func TestCrashAfterConvergingGoesBackToTheOldFiles(t *testing.T) {
	h := newHost(t).withA()
	b := site("#values", "ADDED: {probe: echo by-B}")
	b["page.tpl"] = "B {{ADDED}}\n"
	h.deliver("B", b, "--program", h.fake(`HOLDFAST_NO_HANDOFF=1 "$real" converge; kill -KILL $$`))
	h.says(h.leaves("B"), "three starts")
	h.want("reloads", "A hello\nB by-B\nA hello")
	h.says(h.read(stateEnv), "ADDED=", "by-B")
}

func TestHangsThatTheInitSystemEndsAreLeft(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("B", site(), "--program", h.fake("exec sleep 600"))
	for start := 1; start <= 3; start++ {
		testkit.Eventually(t, "B to hang", func() bool { return len(strings.Fields(h.read("fake-starts"))) == start })
		h.signal(syscall.SIGKILL)
	}
	h.leaves("B")
}

func TestKillsOnTrialAddUpAndOrderlyStopsDoNot(t *testing.T) {
	h := newHost(t).withA()
	for range 10 {
		h.restart(syscall.SIGKILL)
	}
	h.runs("A")
	h.write(config, "settle: 1h\n")
	h.deliver("B", site())
	h.reaches("B", "trial")
	for range 10 {
		h.restart(syscall.SIGTERM)
	}
	h.reaches("B", "trial")
	h.wantNames(state + "failed")
	for range 3 {
		h.restart(syscall.SIGKILL)
	}
	h.leaves("B")
}

func TestWaitFollowsItsOwnVersionThroughASlowConverge(t *testing.T) {
	h := newHost(t)
	h.deliver("A", gated(), "--program", h.program)
	h.write("go", "")
	h.boot()
	h.runs("A")
	// A is held up in a converge that would fail.
	h.remove("go")
	h.remove("waiting")
	h.write(stateEnv, "WORD=sick\n")
	h.awaitFile("waiting", "")

	b, waited := gated(), make(chan string)
	b["page.tpl"] = "B fixed\n"
	source := h.source(b)
	go func() {
		out, status := h.run("deliver", source, "--version", "B", "--wait")
		if status == 0 {
			out = ""
		}
		waited <- out
	}()
	h.awaitText(versions+"B/arrival", "2")
	h.awaitText("log", "started version B")
	h.write("go", "")
	if failure := <-waited; failure != "" {
		t.Fatalf("deliver --wait failed: %s", failure)
	}
	h.runs("B")
	h.want("reloads", "A hello\nB fixed")
}

func TestGarbledMarkersStartSomethingSound(t *testing.T) {
	h := newHost(t).withA()
	for _, marker := range []string{"start-attempts", "last-started", "known-good", "previous-good", "rollback-pinned", "hold", "paused-until", "undone", "events.json"} {
		for _, garbage := range []string{"\xff\x00../ {\n\n", "gone\n"} {
			h.shutDown()
			h.write(state+marker, garbage)
			h.boot()
			h.runs("A")
		}
	}
	h.wantNames(state + "failed")
}

func TestFullDiskKeepsKnownGoodUntilThereIsRoom(t *testing.T) {
	h := newHost(t, "faults")
	// The disk is full while the log of steps is longer than this.
	h.env = append(h.env, "HOLDFAST_FAULT_LOG="+h.path("steps"), "HOLDFAST_FAULT=5000+:ENOSPC")
	h.withA().shutDown()
	h.deliver("B", site())
	h.write("steps", strings.Repeat("\n", 5000))
	starts := h.started()
	h.boot()
	h.awaitText("log", "this version stays although version B is selected")
	h.stays("A runs, started once", func() bool { return h.started() == starts+1 && h.read(page) == "A hello" })
	h.check(os.Truncate(h.path("steps"), 0))
	h.runs("B")
	h.wantNames(state + "failed")
}

func TestStartAfterAnInterruptedDeliveryAndRetire(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("B", site(), "--wait")
	h.shutDown()
	h.deliver("C", site())
	// What a power cut leaves: C passed and nothing was retired, beside halves of other versions.
	h.write(state+"previous-good", "B\n")
	h.write(state+"known-good", "C\n")
	h.write(versions+".incoming/holdfast", "#!/bin/sh\n")
	h.write(versions+".retired-old/arrival", "9\n")
	h.boot()
	h.runs("C")
	h.wantNames(versions, "B", "C")
}

func TestReplacedProgramStandsAside(t *testing.T) {
	h := newHost(t).withA()
	old := h.live().PID
	if out, status := h.exec("sh", "-c", `cp "$0" "$0.new" && mv "$0.new" "$0"`, h.path(versions+"A/holdfast")); status != 0 {
		t.Fatal(out)
	}
	h.await("a new process", func(l live) bool { return l.PID != old })
	h.runs("A")
	h.says(h.read("log"), "this program has been replaced\ninit: ended: <nil>")
}

func TestSecondSupervisorIsRefused(t *testing.T) {
	h := newHost(t).withA()
	out, status := h.exec(testkit.Build(t, "holdfast/launcher"))
	if h.says(out, "already running"); status != 1 {
		t.Errorf("exit status %d", status)
	}
	h.want(state+"start-attempts", "0") // or three of these would be a rollback
	h.reconverge()
}
