package driver

import (
	"testing"

	"golang.org/x/sys/unix"

	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Older programs read these words, so they never change.
func TestAnIdentityIsStoredAsItAlwaysWas(t *testing.T) {
	link := func(target string) txn.State {
		return txn.State{Exists: true, Mode: unix.S_IFLNK | 0o777, Text: target}
	}
	for _, test := range []struct {
		state  txn.State
		stored string
	}{
		{txn.State{}, ""},
		{txn.State{Exists: true, Mode: 0o644, SHA256: "ab12"}, "ab12"},
		{NewDir(), "directory"},
		{link("/x"), "link to /x"},
		{link("directory"), "link to directory"},
		{link("link to y"), "link to link to y"},
	} {
		var e record.Entry
		IdentityOf(test.state).Store(&e)
		if e.SHA256 != test.stored {
			t.Errorf("%+v is stored as %q, want %q", test.state, e.SHA256, test.stored)
		}
		if got := Recorded(&e); !got.Matches(test.state) || got.Exists() != test.state.Exists {
			t.Errorf("%q is read as %+v, which is not %+v", test.stored, got, test.state)
		}
	}
}
