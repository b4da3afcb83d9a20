package node

import (
	"testing"

	"golang.org/x/sys/unix"

	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

func TestWhatADiffShowsWithoutReadingAFile(t *testing.T) {
	holding := func(sum string) txn.State { return txn.State{Exists: true, Mode: 0o644, SHA256: sum} }
	link := func(to string) txn.State { return txn.State{Exists: true, Mode: unix.S_IFLNK | 0o777, Text: to} }
	for _, c := range []struct {
		name, driver string
		from, to     txn.State
		private      bool
		want         string
	}{
		{"a mode", driver.File, fileWith(0o644, 0, 0), fileWith(0o4755, 0, 0), false, "mode 0644 becomes 4755\n"},
		{"an owner", driver.File, fileWith(0o644, 0, 0), fileWith(0o644, 1, 2), false, "owner 0:0 becomes 1:2\n"},
		{"a secret", driver.File, holding("aa"), holding("bb"), true, NoPrivateDiff},
		{"a new directory", driver.Node, txn.State{}, driver.NewDir(), false, "+a directory\n"},
		{"a link that moves", driver.Node, link("/a"), link("/b"), false, "a link to /a becomes a link to /b\n"},
		{"a file that must be absent", driver.Node, holding("aa"), txn.State{}, false, "-a file\n"},
	} {
		st := driver.NewStep(c.driver, "/x", c.from, c.to)
		st.Private = c.private
		if got := Diff(driver.View{}, st); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// A later program recovers from a journal by these names.
func TestSiblingsKeepTheirNames(t *testing.T) {
	if got := Staged("/etc/a"); got != "/etc/.holdfast-ca978112ca1bbdca-new~" {
		t.Errorf("a file is staged as %s", got)
	}
	for name, want := range map[string]bool{Sibling("a", "old"): true, ".holdfast-data": false, "a~": false} {
		if IsSibling(name) != want {
			t.Errorf("%s is a sibling: %v", name, !want)
		}
	}
}
