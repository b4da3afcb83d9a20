package packages

import (
	"context"
	"testing"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// draftReader is a driver that only looks at the draft.
type draftReader struct {
	driver.Idle
	read func(driver.Draft)
}

func (r draftReader) Complete(_ context.Context, d driver.Draft) (driver.Addition, error) {
	r.read(d)
	return driver.Addition{}, nil
}

func TestWhichDroppedPathsGoBackBeforeDpkgRuns(t *testing.T) {
	file := driver.NewFile(false)
	link := txn.State{Exists: true, Mode: unix.S_IFLNK | 0o777, Text: "/elsewhere"}
	for _, c := range []struct {
		name, path, op   string
		old, new         txn.State
		shipped, managed bool
		want             bool
	}{
		{name: "a package's file", path: "/a", op: "restore", old: file, new: file, shipped: true, want: true},
		{name: "the host's own file", path: "/a", op: "restore", old: file, new: file},
		{name: "a file with no original", path: "/a", op: "remove", old: file, shipped: true},
		{name: "a file that stays managed", path: "/a", op: "restore", old: file, new: file, shipped: true, managed: true},
		{name: "a link that a script may have made", path: "/a", op: "restore", new: link, want: true},
		{name: "a file whose directory has gone", path: "/gone/a", op: "restore", new: file, shipped: true},
	} {
		host := testkit.Must(layout.New(t.TempDir()))
		planning := &driver.Planning{
			Sys:    system.New(host, false),
			Places: driver.NewPlaces(host),
			Known:  map[string]*record.Entry{c.path: {Target: c.path}},
		}
		var next record.Record
		if c.managed {
			next.Entries = []record.Entry{{Target: c.path}}
		}
		st := driver.NewStep(driver.File, c.path, c.old, c.new)
		st.Op = c.op
		var got bool
		reader := draftReader{read: func(d driver.Draft) {
			got = len(toGiveBack(planning.View(), d, map[string]bool{c.path: c.shipped})) > 0
		}}
		_, _, err := driver.Set{"reader": reader}.Complete(t.Context(), []*driver.Step{st}, &next)
		if got != c.want || err != nil {
			t.Errorf("%s goes back first: %v, %v", c.name, got, err)
		}
	}
}
