package versions

import (
	"os"
	"testing"
	"time"

	"holdfast/internal/base/layout"
)

func TestAFailureIsPastOnceALaterVersionHasPassed(t *testing.T) {
	host, err := layout.New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	store := On(host)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	arrive := func(name string) {
		t.Helper()
		check(os.MkdirAll(host.Versions(name), 0o755))
		check(os.WriteFile(host.Versions(name, ProgramName), []byte("#!/bin/sh\n"), 0o755))
		_, err := store.Stamp(t.Context())
		check(err)
	}
	want := func(when string, past bool, names ...string) {
		t.Helper()
		for _, name := range names {
			// The clock was wrong when it failed, and in the way that would mislead.
			at := time.Unix(1, 0)
			if past {
				at = time.Now().Add(time.Hour)
			}
			check(os.Chtimes(host.State(failedFile(name)), at, at))
			if got := store.Read().FailureIsPast(name); got != past {
				t.Errorf("%s, %s is past: %v", when, name, got)
			}
		}
	}

	arrive("A")
	check(store.Pass(t.Context(), "A"))
	arrive("crashed")
	check(store.write(failedFile("crashed"), CrashedReason))
	arrive("faulty")
	_, err = store.Revoke(t.Context(), []string{"faulty", "refused"}, Faulty, "it is no good")
	check(err)
	all := []string{"crashed", "faulty", "refused"}
	want("while only an earlier version is good", false, all...)

	arrive("B")
	want("while a later one is on trial", false, all...)
	check(store.Pass(t.Context(), "B"))
	want("once that has passed", true, all...)
	_, err = store.Retire(t.Context(), "B")
	check(err)
	want("once they are retired", true, all...)

	_, err = store.Revoke(t.Context(), []string{"B", "never-here"}, Revoked, RevokedReason)
	check(err)
	want("when known-good itself has failed", false, "B", "never-here")
}
