package driver

import (
	"cmp"
	"errors"
	"fmt"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// A block's mode, owner and group are those of its whole file, which gets its own back when no block sets them.

func formersByFile(installed *record.Record) map[string]record.Former {
	byFile := map[string]record.Former{}
	for _, e := range installed.Entries {
		if e.Driver != manifest.Block {
			continue
		}
		path := txn.PathOf(e.Target)
		others := byFile[path]
		byFile[path] = record.Former{
			Mode: cmp.Or(others.Mode, e.Former.Mode),
			UID:  cmp.Or(others.UID, e.Former.UID),
			GID:  cmp.Or(others.GID, e.Former.GID),
		}
	}
	return byFile
}

// joinPermissions adds a block's permissions to those of the file's other blocks, unless they contradict those.
func joinPermissions(others, p permissions) (permissions, error) {
	all := permissions{
		mode:   cmp.Or(others.mode, p.mode),
		uid:    cmp.Or(others.uid, p.uid),
		gid:    cmp.Or(others.gid, p.gid),
		secret: others.secret || p.closes(),
	}
	differs := func(own, first *int) bool { return own != nil && *own != *first }
	if differs(p.mode, all.mode) || differs(p.uid, all.uid) || differs(p.gid, all.gid) {
		return others, report.Hint(errors.New("its blocks give it different modes, owners or groups"), "give them in one block only")
	}
	if all.secret && all.mode != nil && *all.mode&othersBits != 0 {
		err := fmt.Errorf("one block gives it the mode %04o, and another puts a secret into it", *all.mode)
		return others, report.Hint(err, "if every user may read the secret, give its block that mode too")
	}
	return all, nil
}

// showPermissions adds a change of the file's permissions to the diff of one of its blocks.
func showPermissions(st *Step, live, wanted txn.State) {
	lines := st.Diff
	st.Diff = func() string {
		const format = "mode %04o, owner %d:%d -> mode %04o, owner %d:%d\n"
		return fmt.Sprintf(format, live.Mode, live.UID, live.GID, wanted.Mode, wanted.UID, wanted.GID) + lines()
	}
}
