package supervisor

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
	markers "holdfast/internal/versions"
)

// withUpstream adds a second check to a release, which fails while the file "upstream-down" exists.
func withUpstream(files map[string]string) map[string]string {
	files["manifest.yaml"] += `    - {id: upstream, command: '! test -e "$HOLDFAST_ROOT/upstream-down"'}` + "\n"
	return files
}

func (h *host) runsUnproven(version string) {
	h.t.Helper()
	h.await(version+" to be unproven", func(l live) bool { return l.Version == version && l.State == "unproven" })
}

// withUnprovenU leaves A known-good on schema 1, and U unproven on schema 2, with a row from each.
func (h *host) withUnprovenU() *host {
	h.t.Helper()
	h.deliver("A", withUpstream(withData(1, "")), "--program", h.program)
	h.boot()
	h.runs("A")
	h.addRow("a")
	h.write("upstream-down", "")
	h.deliver("U", withUpstream(withData(2, "")))
	h.runsUnproven("U")
	h.addRow("u")
	return h
}

func (h *host) installReleasedScript() {
	h.t.Helper()
	testkit.Shell(h.t, `cp "$1" "$2"`, testkit.Released(h.t, "usr/lib/holdfast/rollback.sh"), h.path("usr/lib/holdfast/rollback.sh"))
}

func TestARollbackGoesToTheUnprovenVersionThatCanRunOnTheData(t *testing.T) {
	failsItsTrial := func(h *host) {
		bad := withUpstream(withData(3, ""))
		bad["manifest.yaml"] = strings.Replace(bad["manifest.yaml"], "/down", "/v-down", 1)
		h.onTrialWith("V", bad)
		h.awaitText("run/holdfast/status.json", "trial_ends")
		h.write("v-down", "")
	}
	crashes := func(h *host) { h.deliver("V", withData(2, ""), "--program", h.fake("exit 2")) }
	byHand := func(h *host) {
		h.onTrialWith("V", withUpstream(withData(2, "")))
		h.rollback()
	}
	for name, leave := range map[string]func(*host){
		"a failed trial": failsItsTrial,
		"a crash":        crashes,
		"by hand":        byHand,
		"a failed trial, with an older script": func(h *host) {
			h.installReleasedScript()
			failsItsTrial(h)
		},
		"by hand, with an older script": func(h *host) {
			h.installReleasedScript()
			byHand(h)
		},
		"without the script": func(h *host) {
			h.remove("usr/lib/holdfast/rollback.sh")
			crashes(h)
		},
		"after the next version is unproven too": func(h *host) {
			h.deliver("V", withUpstream(withData(2, "")))
			h.runsUnproven("V")
			h.restart(syscall.SIGTERM)
			h.rollback()
		},
		"a revocation": func(h *host) {
			h.deliver("V", withData(2, ""))
			h.runs("V")
			h.restart(syscall.SIGTERM)
			host, err := layout.New(h.root)
			h.check(err)
			_, err = markers.On(host).Revoke(h.t.Context(), []string{"V"}, markers.Revoked, markers.RevokedReason)
			h.check(err)
		},
		"after the next version has passed": func(h *host) {
			h.deliver("V", withData(2, ""))
			h.runs("V")
			h.restart(syscall.SIGTERM)
			h.rollback()
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).withUnprovenU()
			leave(h)
			h.awaitText(state+"failed/V", " ")
			h.runsUnproven("U")
			h.want(page, "U hello")
			h.wantRows("0>1 a 1>2 u")
			h.wantNames(state+"failed", "V")
			if got := h.events("rollback"); len(got) != 1 || got[0].Version != "V" || got[0].To != "U" {
				t.Errorf("the rollbacks are %+v", got)
			}
		})
	}
}

func TestAGoodVersionThatCanRunOnTheDataComesBeforeAnUnprovenOne(t *testing.T) {
	h := newHost(t).withDataA()
	h.write("down", "")
	h.deliver("U", withData(2, "readable_by: 1,"))
	h.runsUnproven("U")
	h.onTrialWith("V", withData(2, "readable_by: 1,"))
	h.rollback()
	h.awaitFile(page, "A hello")
}

func TestAnOperatorMayStillChooseAVersionThatNeedsTheSnapshot(t *testing.T) {
	h := newHost(t).withUnprovenU()
	h.rollback("--to", "A")
	h.awaitAWaiting()
	h.must("data", "restore", "db")
	h.want(page, "A hello")
	h.wantRows("0>1 a")
}

func TestAFailingCheckDoesNotUndoARollbackToAnEarlierGoodVersion(t *testing.T) {
	h := newHost(t).withA()
	h.deliver("B", site("/down", "/b-down"))
	h.runs("B")
	h.write(config, "settle: 1h\n")
	h.rollback("--to", "A")
	h.reaches("A", "trial")
	h.awaitText("run/holdfast/status.json", "trial_ends")
	h.write("down", "")
	h.awaitText("run/holdfast/status.json", `"unhealthy":"health check web`)
	h.write(config, "settle: 0s\n")
	h.awaitText(state+"unproven", "A ")
	h.want(page, "A hello")
	h.wantNames(state + "failed")
	h.remove("down")
	h.reconverge()
	h.runs("A")
}

func TestARollbackThatFailsIsTriedUntilItWorks(t *testing.T) {
	h := newHost(t)
	release := site("#page", "renderer: ./render")
	release["render"] = "#!/bin/sh\n! test -e \"$HOLDFAST_ROOT/broken\" && echo A rendered >\"$4\"\n"
	h.deliver("A", release, "--program", h.program)
	h.boot()
	h.runs("A")
	h.deliver("B", site())
	h.runs("B")
	h.write(config, "settle: 0s\ninterval: 1h\n")
	h.write("broken", "")
	h.rollback("--to", "A")
	h.await("A to say why it cannot converge", func(l live) bool { return l.Version == "A" && l.Reason != "" })
	h.awaitText(state+eventsFile, "is as the later release left it")
	// Nothing watches this file, so only the backoff finds that it has gone.
	h.remove("broken")
	h.runs("A")
	h.wantNames(state + "failed")
}

func TestOnlyTheLastFewVersionsThatDidNotPassStay(t *testing.T) {
	for name, bad := range map[string]map[string]string{
		"failed":  site("hello", "invalid"),
		"blocked": site("{default: hello}", "{probe: 'false'}"),
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).withA()
			for i := 1; i <= 6; i++ {
				h.run("deliver", h.source(bad), "--version", fmt.Sprint("B", i), "--wait")
			}
			want := map[string]string{"failed": "A B4 B5 B6", "blocked": "A B3 B4 B5 B6"}[name]
			testkit.Eventually(t, "only "+want, func() bool { return strings.Join(h.names(versions), " ") == want })
			h.want(page, "A hello")
			if failures := h.names(state + "failed"); name == "failed" && len(failures) != 6 {
				t.Errorf("the host remembers only the failures of %q", failures)
			}
		})
	}
}

func TestTheDownloadsOfFailedVersionsGoWithThem(t *testing.T) {
	h := newHost(t).withA()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	t.Cleanup(server.Close)
	downloading := func(name string, edits ...string) map[string]string {
		surface := fmt.Sprintf("- {id: blob, kind: sync_verified, source: '%s/%s', checksum_source: SHA256SUMS, out: /srv/blob}", server.URL, name)
		files := site(append(edits, "#surfaces", surface)...)
		files["SHA256SUMS"] = fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte("/"+name)), name)
		return files
	}
	h.deliver("B", downloading("good"), "--wait")
	needed := strings.Join(h.names(state+"cache"), " ")
	for i := range 5 {
		name := fmt.Sprint("bad", i)
		out, _ := h.run("deliver", h.source(downloading(name, "hello", "sick")), "--version", name, "--wait")
		h.says(out, "health check web")
	}
	testkit.Eventually(t, "only "+needed, func() bool { return needed != "" && strings.Join(h.names(state+"cache"), " ") == needed })
}

func TestTheVersionWhoseFilesAreInstalledStaysForItsRollback(t *testing.T) {
	h := newHost(t).withA()
	h.onTrialWith("B", site())
	for i := 1; i <= 5; i++ {
		h.run("deliver", h.source(site("{default: hello}", "{probe: 'false'}")), "--version", fmt.Sprint("C", i), "--wait")
	}
	testkit.Eventually(t, "C1 to go", func() bool { return strings.Join(h.names(versions), " ") == "A B C2 C3 C4 C5" })
}

func TestStatusCallsOnlyTheMarkedVersionKnownGood(t *testing.T) {
	h := newHost(t).withA()
	h.onTrialWith("B", site())
	// This is how a supervisor looks between its start and its first word.
	h.signal(syscall.SIGSTOP)
	defer h.signal(syscall.SIGCONT)
	h.remove("run/holdfast/status.json")
	h.says(h.must("status"), "B, on trial, starting")
	h.says(strings.Join(strings.Fields(h.must("status", "--json")), ""), `"on_trial":true`)
}

func TestALintThatIsKilledIsAskedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		afterwards string
		bridged    bool
	}{
		"and refuses":       {"exit 1", true},
		"and accepts":       {"exit 0", false},
		"and never answers": {"kill -KILL $$", true},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t).withA()
			h.shutDown()
			h.remove(versions + "A/holdfast")
			h.write(versions+"A/holdfast", "#!/bin/sh\ncd \"$HOLDFAST_ROOT\"\ntest -e asked || { : >asked; kill -KILL $$; }\n"+c.afterwards+"\n")
			h.deliver("B", site(), "--program", h.program)
			h.boot()
			h.runs("B")
			h.want(state+"previous-good", map[bool]string{true: "B~program-first", false: "A"}[c.bridged])
		})
	}
}

func TestUninstallRefusesAHalfChangedHost(t *testing.T) {
	h := newHost(t)
	h.must("converge", "--from", h.source(site()))
	h.run("converge", "--from", h.source(site("hello", "new", `run: 'cat`, `run: 'test -e "$HOLDFAST_ROOT/killed" || { : >"$HOLDFAST_ROOT/killed"; kill -KILL $PPID; }; cat`)))
	out, status := h.run("service", "uninstall")
	if status != 1 || h.read("usr/lib/holdfast/rollback.sh") == "" {
		t.Fatalf("exit status %d\n%s", status, out)
	}
	h.says(out, "half changed", "holdfast converge")
	h.must("converge", "--from", h.source(site()))
	h.must("service", "uninstall")
	h.want("usr/lib/holdfast/rollback.sh", "")
}
