package supervisor

import (
	"encoding/json"
	"strings"
	"testing"

	"holdfast/internal/base/evidence"
)

// talkative is a release whose check fails, and says why long before its last words.
func talkative(edits ...string) map[string]string {
	const check = `{id: talk, command: 'echo the early cause; printf "%0900d\n" 1 2 3; test ! -e "$HOLDFAST_ROOT/srv/new"'}`
	return site(append(edits,
		"#surfaces", "- {id: new, kind: render_from_state, template: page.tpl, out: /srv/new}",
		"  checks:\n", "  checks:\n    - "+check+"\n")...)
}

func TestEvidenceReachesOnEventOnlyIfTheReleaseSharesIt(t *testing.T) {
	h := newHost(t)
	h.write(config, `{settle: 0s, on_event: 'cat >>"$HOLDFAST_ROOT/events"'}`)
	h.withA()
	if out, status := h.run("why"); status != 1 || !strings.Contains(out, "no evidence") {
		t.Errorf("status %d: %s", status, out)
	}
	h.says(h.refusesB(talkative()), "holdfast why B")
	h.deliver("C", talkative("health:\n", "health:\n  share_evidence: true\n"))
	h.leaves("C")
	h.awaitText("events", `"kind":"rollback","version":"C"`)
	for line := range strings.Lines(h.read("events")) {
		var e struct {
			Kind, Version string
			Evidence      evidence.Evidence
		}
		h.check(json.Unmarshal([]byte(line), &e))
		if has := strings.Contains(e.Evidence.Text(), "the early cause"); has != (e.Version == "C") {
			t.Errorf("the %s of %s has evidence: %v", e.Kind, e.Version, has)
		}
	}
	if strings.Contains(h.must("history", "--json"), "the early cause") {
		t.Error("the history has evidence")
	}
	h.says(h.must("why"), "version C failed at", "health check talk:\n  the early cause")
	h.says(h.must("why", "B", "--json"), `"version": "B"`, `"shared": false`, `"the early cause"`)
	out, _ := h.run("why", "A")
	h.says(out, "no evidence of a failure of version A", "it has that of: C, B")
}

func TestEveryWayOfFailingATrialLeavesEvidence(t *testing.T) {
	h := newHost(t)
	h.write(config, "settle: 1h\n")
	h.deliver("first", site("! grep sick", "echo gone down; ! grep sick"), "--program", h.program)
	h.boot()
	h.reaches("first", "trial")
	h.write("down", "")
	h.reaches("first", "failed")
	h.says(h.must("why", "first"), "health check web:\n  gone down")
	h.remove("down")
	h.write(config, "settle: 0s\n")
	h.deliver("A", site(), "--wait")

	h.deliver("crashes", site(), "--program", h.fake("exit 1"))
	h.leaves("crashes")
	h.says(h.must("why"), "version crashes failed", "crashed, hung or was killed")

	h.refusesB(site("! grep invalid", "echo it is no good; ! grep hello"))
	h.says(h.must("why", "B"), "validate refused the new /srv/page:\n  it is no good")
}
