package events

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
	"holdfast/internal/versions"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func list(t *testing.T, host layout.Layout) []Event {
	t.Helper()
	history, err := List(host)
	must(t, err)
	return history
}

func TestHistoryIsBoundedAndKeepsWhatIsQueued(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	must(t, update(host, func(f *file) bool {
		f.add(Event{Kind: Failure, Message: "before on_event was set"})
		f.Queueing = true
		f.add(Event{Kind: Failure, Message: strings.Repeat("é", textLimit)})
		for range 2 * keep {
			f.add(Event{Kind: Converge})
		}
		return true
	}))
	if history := list(t, host); len(history) != keep+1 || history[0].ID != 2 || len(history[0].Message) > textLimit+3 {
		t.Fatalf("%d events, from %.80v", len(history), history[0])
	}

	sent := host.Path("/sent")
	if err := Send(t.Context(), host, "echo secret; exit 7"); err == nil || err.Error() != "on_event exited with status 7" {
		t.Fatalf("got %v", err)
	}
	for range 2 {
		must(t, Send(t.Context(), host, "cat >>"+sent))
	}
	if data, _ := os.ReadFile(sent); strings.Count(string(data), "\n") != 1 || decode(data).ID != 2 {
		t.Errorf("sent %.80q", data)
	}
	_, err := Record(host, Event{Kind: Converge})
	if must(t, err); len(list(t, host)) != keep {
		t.Error("an event that was sent is still kept")
	}
}

func TestConcurrentRecordsAreAllKept(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if _, err := Record(host, Event{Kind: Converge}); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if history := list(t, host); len(history) != 8 || history[7].ID != 8 {
		t.Errorf("got %+v", history)
	}
}

func TestFieldsOfLaterProgramsSurvive(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	testkit.WriteTree(t, host.State(), map[string]string{FileName: `{"last_id":1,"events":[{"id":1,"kind":"new","extra":true}]}`})
	id, err := Record(host, Event{Kind: Upgrade})
	must(t, err)
	if data, _ := os.ReadFile(host.State(FileName)); id != 2 || !strings.Contains(string(data), `"extra":true`) {
		t.Errorf("event %d in %s", id, data)
	}
}

func TestEachRollbackIsRecordedOnce(t *testing.T) {
	host := layout.Layout{Root: t.TempDir()}
	b, revoked := map[string]string{"B": "it crashed"}, map[string]string{"A": versions.RevokedReason, "C": versions.RevokedReason}
	testkit.WriteTree(t, host.Versions(), map[string]string{"A/holdfast": "", "B/holdfast": "", "C/holdfast": ""})
	for i, step := range []struct {
		running, pin string
		failed       map[string]string
		at           int64
		total        int
	}{
		{"B", "", b, 1, 0}, // marked, and still running
		{"A", "A", b, 1, 1},
		{"A", "A", b, 1, 1},
		{"A", "A", b, 2, 2}, // retried, and failed again unseen
		{"C", "", nil, 0, 2},
		{"A", "A", nil, 0, 3}, // pinned by hand
		{"D", "", revoked, 1, 4},
	} {
		testkit.WriteTree(t, host.State("failed"), step.failed)
		for name := range step.failed {
			must(t, os.Chtimes(host.State("failed", name), time.Time{}, time.Unix(step.at, 0)))
		}
		total, err := Observe(host, step.running, versions.State{Pin: step.pin, Failed: step.failed})
		if must(t, err); total != step.total {
			t.Fatalf("step %d: %d rollbacks, want %d", i, total, step.total)
		}
	}
	var got []string
	for _, e := range list(t, host) {
		got = append(got, fmt.Sprint(e.Kind, " ", e.Version, ">", e.To))
	}
	if want := "rollback B>A, rollback B>A, rollback C>A, rollback A>D, failure C>"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
}
