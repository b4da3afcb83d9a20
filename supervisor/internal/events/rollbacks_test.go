package events

import (
	"os"
	"testing"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

func TestAFailureIsKnownByItsTryAndNotByItsTime(t *testing.T) {
	host, err := layout.New(t.TempDir())
	must(t, err)
	failed := map[string]string{"B": "it broke"}
	testkit.WriteTree(t, host.State("failed"), failed)
	must(t, os.MkdirAll(host.Versions("B"), 0o755))
	for _, step := range []struct {
		what          string
		arrival, time int64
		events        int
	}{
		{"it fails", 2, 100, 1},
		{"the markers are restored from a copy", 2, 200, 1},
		{"it is delivered once more, and stays failed", 3, 200, 1},
		{"it is retried, and fails again unseen", 4, 300, 2},
		{"it is retired, and the markers are copied", 0, 400, 2},
	} {
		st := versions.State{Failed: failed, Versions: []versions.Version{{Name: "B", Arrival: step.arrival}}}
		if step.arrival == 0 {
			st.Versions = nil
			must(t, os.Remove(host.Versions("B")))
		}
		must(t, os.Chtimes(host.State("failed", "B"), time.Time{}, time.Unix(step.time, 0)))
		_, err := Observe(host, "A", st)
		must(t, err)
		if got := len(list(t, host)); got != step.events {
			t.Fatalf("after %s, the history has %d events, want %d", step.what, got, step.events)
		}
	}
}

func TestTheReleaseAfterAFailedFirstOneIsNoRollback(t *testing.T) {
	host, err := layout.New(t.TempDir())
	must(t, err)
	st := versions.State{
		Failed:   map[string]string{"A": "it broke"},
		Versions: []versions.Version{{Name: "B", Arrival: 2}, {Name: "A", Arrival: 1}},
	}
	testkit.WriteTree(t, host.State("failed"), st.Failed)
	must(t, os.MkdirAll(host.Versions("A"), 0o755))
	rollbacks, err := Observe(host, "B", st)
	must(t, err)
	if history := list(t, host); rollbacks != 0 || len(history) != 1 || history[0].Kind != Failure {
		t.Errorf("%d rollbacks are counted, and the history is %+v", rollbacks, history)
	}
}
