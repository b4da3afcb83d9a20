package supervisor

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/testkit"
)

const metrics = "run/holdfast/holdfast.prom"

// counted adds a line to the file "converges" at each converge.
func counted() map[string]string {
	return site("#surfaces", `- {id: count, kind: network_apply, scope: count, applier: 'echo x >>"$HOLDFAST_ROOT/converges"'}`, "#page", "sha_key: PAGE_SHA")
}

func TestEveryInputIsWatched(t *testing.T) {
	h := newHost(t)
	h.write(config, "settle: 0s\ninterval: 1h\n")
	h.withA()
	// Each edit follows the last repair by a moment.
	for i := range 5 {
		h.write(page, fmt.Sprint("edit ", i))
		h.awaitFile(page, "A hello")
	}
	h.reconverge() // the last repair's action must have read the page
	h.remove("srv")
	h.awaitFile(page, "A hello")
	h.write(stateEnv, "WORD=changed\n")
	h.awaitFile(page, "A changed")
	h.write("etc/holdfast/overrides/page.tpl", "mine {{WORD}}\n")
	h.awaitFile(page, "mine changed")
	h.remove("etc/holdfast/overrides")
	h.awaitFile(page, "A changed")
	h.says(h.must("history"), "repair /srv/page")
}

func TestOwnWritesAndUnrelatedFilesWakeNothing(t *testing.T) {
	h := newHost(t)
	h.write(config, "settle: 0s\ninterval: 1h\n")
	h.deliver("A", counted(), "--program", h.program)
	h.boot()
	h.runs("A")
	for _, name := range []string{"srv/other", "srv/.page.swp", "etc/holdfast/.state.env.swp", state + "other"} {
		h.write(name, "unrelated")
	}
	h.stays("one converge", func() bool { return h.read("converges") == "x" })
	h.replace(page, "edited")
	h.awaitFile("converges", "x\nx")
	h.stays("two converges", func() bool { return h.read("converges") == "x\nx" })
	h.reconverge()
	h.want("converges", "x\nx\nx")
}

func TestIdleSupervisorWritesNothingOutsideRun(t *testing.T) {
	h := newHost(t, "faults")
	h.env = append(h.env, "HOLDFAST_FAULT_LOG="+h.path("steps"))
	h.write(config, "settle: 0s\ninterval: 1s\nmetrics_file: /var/lib/textfiles/holdfast.prom\non_event: 'true'\n")
	h.deliver("A", counted(), "--program", h.program)
	h.boot()
	h.runs("A")
	h.awaitText(state+"events.json", `"queue":[]`)
	h.reconverge()
	before, converges := h.read("steps"), h.read("converges")
	h.awaitText("converges", converges+"\nx\nx")
	for step := range strings.Lines(strings.TrimSpace(strings.TrimPrefix(h.read("steps"), before))) {
		if !strings.Contains(step, h.path("run/holdfast")) {
			t.Errorf("an idle supervisor did: %s", step)
		}
	}
	h.says(h.read("var/lib/textfiles/holdfast.prom"), `holdfast_config_hash_info{key="PAGE_SHA"`)
}

func TestPause(t *testing.T) {
	h := newHost(t).withA()
	h.must("pause", "1h")
	h.reaches("A", "paused")
	h.write(page, "maintenance")
	h.awaitText("log", "/srv/page is not as holdfast left it")
	h.deliver("B", site())
	h.stays("hands off", func() bool { return h.read(page) == "maintenance" && h.live().Version == "A" })
	h.says(h.must("status"), "paused until", "holdfast resume")

	// The launcher takes no new version either, whatever restarts it.
	h.restart(syscall.SIGTERM)
	h.reaches("A", "paused")

	// An operator's choice does run, but its trial waits, and kills add up to no rollback.
	h.write(config, "settle: 1h\n")
	h.rollback("--to", "B")
	for range 5 {
		h.restart(syscall.SIGKILL)
		h.reaches("B", "paused")
	}
	h.write(config, "settle: 0s\n")
	h.want(page, "maintenance")
	h.want(state+"known-good", "A")
	h.must("resume")
	h.runs("B")

	h.must("pause", "1h")
	h.reaches("B", "paused")
	h.write(page, "maintenance")
	h.must("pause", "1s")
	h.awaitFile(page, "B hello")
}

func TestStatusAtNight(t *testing.T) {
	h := newHost(t).withA()
	h.refusesB(site("hello", "sick"))
	h.leaves("B")
	failed, err := os.Stat(h.path(state + "failed/B"))
	h.check(err)
	screen := h.must("status")
	t.Log("\n" + screen + h.must("history"))
	h.says(screen, "running     A, known-good", "version B failed at "+failed.ModTime().Format(time.DateTime), "health check web", "holdfast retry B")
	if strings.Count(screen, "\n") > 23 || strings.Contains(screen, "\x1b") {
		t.Errorf("want one screen of plain text:\n%q", screen)
	}
	h.says(h.read(metrics), `holdfast_version_info{version="A",known_good="A"} 1`, "holdfast_rollbacks_total 1\n", "holdfast_pinned 1\n")

	// Another root's supervisor is not this one's, and a broken program is not asked.
	if other := h.must("status", "--root", t.TempDir()); !strings.Contains(other, "running     nothing") {
		t.Errorf("an empty root has:\n%s", other)
	}
	h.remove("run/holdfast/status.json")
	h.says(h.must("status"), "running     A")
	h.shutDown()
	h.write(versions+"A/holdfast", "broken")
	h.says(h.must("status"), "running     nothing", "not running", "version B failed")
}

func TestEventsArriveOnceAfterTheReceiverReturns(t *testing.T) {
	h := newHost(t)
	h.write(config, `{settle: 0s, on_event: 'echo token-in-output; cat >>"$HOLDFAST_ROOT/receiver/events"'}`)
	h.withA()
	h.deliver("B", site(), "--program", h.fake("exit 1"))
	h.leaves("B")
	h.deliver("C", site(), "--wait")
	h.rollback("--to", "A")
	h.runs("A")
	h.restart(syscall.SIGKILL)
	h.run("set", "WORD=invalid")
	h.awaitText("run/holdfast/status.json", "on_event exited with status")
	h.says(h.must("check"), "on_event exited with status")

	h.check(os.Mkdir(h.path("receiver"), 0o755))
	h.awaitText("receiver/events", "failure")
	var got []string
	for line := range strings.Lines(h.read("receiver/events")) {
		var e event
		h.check(json.Unmarshal([]byte(line), &e))
		got = append(got, e.Kind+" "+e.Version)
	}
	if want := "upgrade A, rollback B, upgrade C, rollback C, upgrade A, failure A"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
	if strings.Contains(h.read("log"), "token-in-output") {
		t.Error("the command's output reached the log")
	}
}

func TestSystemdHearsReadinessBeforeASlowConverge(t *testing.T) {
	h := newHost(t)
	address := fmt.Sprintf("@holdfast-test-%d", os.Getpid())
	systemd, err := net.ListenPacket("unixgram", address)
	h.check(err)
	defer systemd.Close()
	h.env = append(h.env, "NOTIFY_SOCKET="+address, "WATCHDOG_USEC=90000")
	hears := func(want string) {
		t.Helper()
		h.check(systemd.SetReadDeadline(time.Now().Add(testkit.Patience)))
		for buf := make([]byte, 4096); ; {
			n, _, err := systemd.ReadFrom(buf)
			if h.check(err); string(buf[:n]) == want {
				return
			}
		}
	}
	h.deliver("A", gated(), "--program", h.program)
	h.boot()
	hears("READY=1")
	for range 15 {
		hears("WATCHDOG=1")
	}
	h.want(page, "")
	h.write("go", "")
	hears("STATUS=A, known-good")
}

func TestLocalReleaseFollowsTheCheckout(t *testing.T) {
	h := newHost(t)
	testkit.WriteTree(t, h.path("checkout"), site())
	h.write(config, "settle: 0s\ninterval: 1h\ncheckout: /checkout\nrelease: local\n")
	h.deliver("A", site(), "--program", h.program)
	h.boot()
	h.reaches("A", "good")
	h.write("checkout/page.tpl", "local {{WORD}}\n")
	h.awaitFile(page, "local hello")
}

func TestEverythingAtOnce(t *testing.T) {
	const each = 5
	h := newHost(t).withA()
	source, client := h.source(site()), h.client()
	var all sync.WaitGroup
	repeat := func(do func(i int)) {
		all.Go(func() {
			for i := range each {
				do(i)
			}
		})
	}
	command := func(args ...string) {
		if out, status := h.run(args...); status != 0 {
			t.Errorf("holdfast %q: exit status %d\n%s", args, status, out)
		}
	}
	for _, worker := range []string{"X", "Y"} {
		repeat(func(int) { command("converge") })
		repeat(func(i int) { command("set", fmt.Sprintf("%s%d=set", worker, i), fmt.Sprintf("WORD=%s%d", worker, i)) })
		repeat(func(i int) { command("deliver", source, "--version", fmt.Sprint(worker, i)) })
	}
	repeat(func(i int) {
		// The socket comes and goes with each version.
		for end := time.Now().Add(testkit.Patience); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
			if status, body, err := client.try("PATCH", "/v1/state", fmt.Sprintf(`{"Z%d": "set"}`, i)); status == 200 {
				return
			} else if err == nil && status != 503 {
				t.Errorf("PATCH: %d %s", status, body)
				return
			}
		}
	})
	all.Wait()

	h.deliver("last", site(), "--wait")
	h.runs("last")
	values := h.read(stateEnv)
	for i := range each {
		h.says(values, fmt.Sprint("X", i, "="), fmt.Sprint("Y", i, "="), fmt.Sprint("Z", i, "="))
	}
	word := strings.TrimPrefix(h.read(page), "last ")
	if h.says(strings.ReplaceAll(values, "'", ""), "WORD="+word); word != fmt.Sprint("X", each-1) && word != fmt.Sprint("Y", each-1) {
		t.Errorf("the page has %q, which was not the last word", word)
	}
	h.wantNames(state + "failed")
	h.wantNames(filepath.Dir(page), filepath.Base(page))
	h.must("plan", "--exit-code")
}

func TestAWaitingCommandGoesToTheVersionSelectedMeanwhile(t *testing.T) {
	h := newHost(t)
	h.deliver("A", site(), "--program", h.program)
	lock := h.path("run/holdfast/converge.lock")
	unlock, err := durable.Lock(t.Context(), lock)
	h.check(err)
	var out strings.Builder
	set := exec.CommandContext(t.Context(), h.program, "set", "WORD=late")
	set.Env, set.Stdout, set.Stderr = h.env, &out, &out
	h.check(set.Start())
	testkit.Eventually(t, "set to wait for its turn", func() bool { return testkit.HasOpen(set, lock) })

	announcing := h.source(map[string]string{"program": "#!/bin/sh\necho \"B's program: $1\"; exec '" + h.program + "' \"$@\"\n"})
	h.deliver("B", site(), "--program", announcing+"/program")
	h.remove(versions + "A")
	unlock()
	if err := set.Wait(); err != nil {
		t.Fatalf("set: %v\n%s", err, &out)
	}
	h.says(out.String(), "B's program: set")
	h.want("reloads", "B late")
}
