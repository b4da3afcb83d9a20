package supervisor

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

var record = flag.Bool("record", false, "have the released program write testdata/released anew")

// released gives the host the programs and the script of the released package. It returns today's program.
func (h *host) released() (current string) {
	script, err := os.ReadFile(testkit.Released(h.t, "usr/lib/holdfast/rollback.sh"))
	h.check(err)
	h.write("usr/lib/holdfast/rollback.sh", string(script))
	current = h.program
	h.program, h.launcher = testkit.Released(h.t, "usr/bin/holdfast"), testkit.Released(h.t, "usr/lib/holdfast/launcher")
	return current
}

// newKinds is a release that the released program cannot read.
func newKinds(edits ...string) map[string]string {
	return site(append(edits, "#surfaces", `- {id: home, kind: directory, out: /srv/home, mode: "0750"}
  - {id: current, kind: link, out: /srv/current, target: home}
  - {id: hosts, kind: block, out: /srv/hosts, template: page.tpl}`)...)
}

const (
	bridge     = "B~program-first"
	eventsFile = "events.json"
)

// feed has the host follow a new feed. The function that it returns publishes version B there.
func (h *host) feed(builder string) (publish func(files map[string]string, program string), revoke func()) {
	dir := h.t.TempDir()
	release := func(args ...string) {
		h.t.Helper()
		if out, status := h.exec(builder, append([]string{"release"}, args...)...); status != 0 {
			h.t.Fatalf("release %q: exit status %d\n%s", args, status, out)
		}
	}
	release("keygen", "--no-password", dir+"/key")
	public, err := os.ReadFile(dir + "/key.pub")
	h.check(err)
	h.write("etc/holdfast/keys/feed.pub", string(public))
	return func(files map[string]string, program string) {
			release("build", h.source(files), "--version", "B", "--program", program, "--key", dir+"/key.key", "-o", dir+"/B.tar.gz")
			release("publish", dir+"/B.tar.gz", "--feed", dir+"/feed", "--key", dir+"/key.key")
			h.write(config, "settle: 0s\nfeed: {url: 'file://"+dir+"/feed', interval: 1s}\n")
		}, func() {
			release("revoke", "B", "--feed", dir+"/feed", "--key", dir+"/key.key")
		}
}

// served lists all that is in /srv, with modes, link targets and content.
func (h *host) served() string {
	out, _ := h.exec("sh", "-c", `cd "$HOLDFAST_ROOT/srv"; find . -printf '%p %M %l\n' | sort; find . -type f | sort | xargs cat`)
	return out
}

func (h *host) serves(want string) {
	h.t.Helper()
	if got := h.served(); got != want {
		h.t.Fatalf("/srv holds:\n%s\nwant:\n%s", got, want)
	}
}

// backOnTheBridge waits until B has failed, and the host is as release A left it.
func (h *host) backOnTheBridge(before string) {
	h.t.Helper()
	h.reaches(bridge, "good")
	h.want(state+"previous-good", "A")
	h.wantNames(state+"failed", "B")
	h.serves(before)
}

func TestAReleasedHostTakesANewProgramWithNewKinds(t *testing.T) {
	h := newHost(t)
	current := h.released()
	publish, revoke := h.feed(current)
	h.withA()
	before := h.served()
	publish(newKinds(), current)
	h.runs("B")
	h.want(state+"previous-good", bridge)
	h.wantNames(versions, "B", bridge)
	h.want("reloads", "A hello\nB hello")

	revoke()
	h.reaches(bridge, "good")
	h.serves(before)
}

func TestNothingStaysOfABadReleaseWithNewKinds(t *testing.T) {
	h := newHost(t)
	current := h.released()
	h.withA()
	before := h.served()
	out, status := h.run("deliver", h.source(newKinds("hello", "sick")), "--version", "B", "--program", current, "--wait")
	if h.says(out, "health check web"); status != 1 {
		t.Errorf("the released program's --wait: exit status %d", status)
	}
	h.backOnTheBridge(before)
}

// killUntilFailed kills each supervisor of B once it has converged.
func (h *host) killUntilFailed() {
	for range 3 {
		h.reaches("B", "trial")
		h.restart(syscall.SIGKILL)
	}
}

func TestNothingStaysWhenTheNewProgramCrashesAfterItsCommit(t *testing.T) {
	h := newHost(t)
	current := h.released()
	h.write(config, "")
	h.deliver("A", site("  timeout:", "  settle: 0s\n  timeout:"), "--program", h.program)
	h.boot()
	h.runs("A")
	before := h.served()
	h.deliver("B", newKinds("  timeout:", "  settle: 1h\n  timeout:"), "--program", current)
	h.awaitFile(page, "B hello")
	h.killUntilFailed()
	h.backOnTheBridge(before)
}

func TestANewProgramThatFailsFirstNeverAppliesItsRelease(t *testing.T) {
	h := newHost(t)
	current := h.released()
	h.withA().write(config, "settle: 1h\n")
	h.deliver("B", newKinds(), "--program", current)
	h.must("converge")
	h.reaches("B", "trial")
	status, _ := h.exec(current, "status")
	h.says(status, "first runs the earlier release")
	h.killUntilFailed()
	h.leaves("B")
	h.want("reloads", "A hello")

	h.write(config, "settle: 0s\n")
	h.must("retry", "B")
	h.runs("B")
}

// No supervisor runs between two versions either, so a command cannot tell that from a stopped service.
func TestAConvergeWithNoSupervisorWaitsForTheNewProgramsTrial(t *testing.T) {
	h := newHost(t)
	current := h.released()
	h.withA().shutDown()
	before := h.served()
	h.deliver("B", newKinds(), "--program", current)
	h.says(h.must("converge"), "first runs the earlier release")
	h.serves(before)

	h.boot()
	h.runs("B")
	h.want("reloads", "A hello\nB hello")
}

func TestAReleaseWithNewKindsCanMendAReleasedHost(t *testing.T) {
	for name, spoil := range map[string]func(h *host){
		"unhealthy": func(h *host) { h.write("down", "") },
		"blocked":   func(h *host) { h.write(stateEnv, "") },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			current := h.released()
			h.write(stateEnv, "WORD=hello\n")
			h.deliver("A", site("{default: hello}", "{}"), "--program", h.program)
			h.boot()
			h.runs("A")
			spoil(h)
			h.deliver("B", newKinds("/down", "/other"), "--program", current)
			h.runs("B")
		})
	}
}

func TestAReleaseThatTheOldProgramReadsNeedsNoBridge(t *testing.T) {
	h := newHost(t)
	current := h.released()
	h.withA().deliver("B", site(), "--program", current, "--wait")
	h.wantNames(versions, "A", "B")
}

// writeHistory has a program leave one event of each kind, and a change that it had to undo.
func (h *host) writeHistory() {
	h.write(config, "settle: 0s\non_event: 'false'\n")
	h.withA().deliver("B", site("hello", "invalid"))
	h.leaves("B")
	h.write(stateEnv, "WORD=sick\n")
	h.reaches("A", "failed")
	h.shutDown()
}

// readsHistory shows that the host's program knows the events, and adds to them.
// Another program has its own fingerprint of the undone change, so it tries that once more.
func (h *host) readsHistory() {
	h.t.Helper()
	h.write(config, `{settle: 0s, on_event: 'cat >>"$HOLDFAST_ROOT/received"'}`)
	h.remove("reloads")
	h.boot()
	h.says(h.reaches("A", "failed").Reason, "health check web")
	h.want("reloads", "A sick\nA hello")
	h.awaitText("received", `"kind":"failure"`)
	h.says(h.read("received"), `"kind":"upgrade"`, `"kind":"rollback"`)
	h.says(h.read(metrics), "holdfast_rollbacks_total 1\n")
	rollbacks, failures := h.events("rollback"), h.events("failure")
	if len(rollbacks) != 1 || rollbacks[0].Version != "B" || rollbacks[0].To != "A" || len(failures) != 2 {
		h.t.Fatalf("the history is:\n%s", h.must("history"))
	}
	h.write(stateEnv, "")
	h.deliver("C", site("#page", "mode: '0600'"))
	h.runs("C")
	if upgrades := h.events("upgrade"); upgrades[len(upgrades)-1].ID <= failures[1].ID {
		h.t.Errorf("an event's ID was used again: %+v", upgrades)
	}
}

// swapProgram puts another program into the versions, in place of the one that wrote the state.
func (h *host) swapProgram(program string) {
	h.program = program
	if out, status := h.exec("cp", "--remove-destination", program, h.path(versions+"A/holdfast")); status != 0 {
		h.t.Fatal(out)
	}
}

func TestWeReadTheHistoryOfTheReleasedProgram(t *testing.T) {
	h := newHost(t)
	current := h.released()
	h.writeHistory()
	golden := testkit.Source("tests/supervisor/testdata/released")
	if *record {
		testkit.WriteTree(t, golden, map[string]string{eventsFile: h.read(state+eventsFile) + "\n", "undone": h.read(state+"undone") + "\n"})
	}
	h.swapProgram(current)
	h.readsHistory()
}

// A later change to the code or the tests cannot move these files, as it could what the released program is made to write.
func TestWeReadTheGoldenHistory(t *testing.T) {
	h := newHost(t)
	files := testkit.ReadTree(t, testkit.Source("tests/supervisor/testdata/released"))
	h.write(state+eventsFile, files[eventsFile])
	h.says(h.must("history"), "upgrade    A: passed its trial", "rollback   B -> A: page: validate refused", "failure    A: health check web")

	// The fingerprint depends on where the host is, so the note gets this host's.
	h.withA().write(stateEnv, "WORD=sick\n")
	h.reaches("A", "failed")
	h.shutDown()
	var ours, theirs struct{ Fingerprint string }
	h.check(errors.Join(json.Unmarshal([]byte(h.read(state+"undone")), &ours), json.Unmarshal([]byte(files["undone"]), &theirs)))
	h.write(state+"undone", strings.NewReplacer(theirs.Fingerprint, ours.Fingerprint, "A sick", "as stored").Replace(files["undone"]))
	h.boot()
	h.says(h.reaches("A", "failed").Reason, "health check web", "as stored")
}

func TestTheReleasedProgramReadsOurHistory(t *testing.T) {
	h := newHost(t)
	h.writeHistory()
	// These kinds of event are new to it.
	h.write(stateEnv, "")
	h.write("down", "")
	undone := h.read(state + "undone")
	h.boot()
	h.awaitText(state+eventsFile, `"unhealthy"`)
	h.shutDown()
	h.remove("down")
	h.write(stateEnv, "WORD=sick\n")
	h.write(state+"undone", undone)
	h.released()
	h.swapProgram(h.program)
	h.says(h.must("history"), "unhealthy")
	h.readsHistory()
}

func TestAProgramThatKnowsNoLocksRefusesALockedRelease(t *testing.T) {
	h := newHost(t)
	current := h.released()
	h.withA()
	files := site()
	files["locks/bookworm-amd64.lock"] = "holdfast-lock 1\nfor bookworm/amd64\nend\n"
	key := h.path("release.key")
	for _, args := range [][]string{
		{"release", "keygen", key, "--no-password"},
		{"release", "build", h.source(files), "--version", "B", "--key", key, "-o", h.path("B.tar.gz")},
	} {
		if out, status := h.exec(current, args...); status != 0 {
			t.Fatal(out)
		}
	}
	h.write("etc/holdfast/keys/release.pub", string(testkit.Must(os.ReadFile(h.path("release.pub")))))
	out, status := h.run("deliver", h.path("B.tar.gz"))
	if h.says(out, "locked"); status != 1 {
		t.Errorf("exit status %d", status)
	}
	h.runs("A")
}
