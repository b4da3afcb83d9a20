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

// planPermissions fills in what an edit does to its file's permissions, and returns what the entry must remember.
func (b *block) planPermissions(edit *blockEdit, f *blockFile, w *Want, known *record.Entry, hash string) (former record.Former, err error) {
	path := txn.PathOf(w.Target)
	if edit.set, err = permissionsOf(b.View, w.Surface); err != nil {
		return former, err
	}
	edit.set.spareIfLongOpen(b.View, w, known, f.live, known != nil && known.SHA256 == hash)
	if err := f.admit(edit.set); err != nil {
		return former, report.BlameRelease(Firm{fmt.Errorf("%s: %w", path, err)})
	}
	if known != nil {
		former = known.Former
	}
	edit.back, former = edit.set.lapsed(former)
	_, shared := edit.set.lapsed(b.formers()[path])
	former.Mode = cmp.Or(former.Mode, shared.Mode)
	former.UID = cmp.Or(former.UID, shared.UID)
	former.GID = cmp.Or(former.GID, shared.GID)
	if !isFile(f.live) {
		return edit.set.remember(former, newFile(false)), nil
	}
	return edit.set.remember(former, f.live), nil
}

// admit refuses permissions that contradict those of the file's other blocks, and else adds them to those.
func (f *blockFile) admit(p permissions) error {
	all := permissions{
		mode:   cmp.Or(f.demanded.mode, p.mode),
		uid:    cmp.Or(f.demanded.uid, p.uid),
		gid:    cmp.Or(f.demanded.gid, p.gid),
		secret: f.demanded.secret || p.closes(),
	}
	differs := func(own, first *int) bool { return own != nil && *own != *first }
	if differs(p.mode, all.mode) || differs(p.uid, all.uid) || differs(p.gid, all.gid) {
		return report.Hint(errors.New("its blocks give it different modes, owners or groups"), "give them in one block only")
	}
	if all.secret && all.mode != nil && *all.mode&othersBits != 0 {
		err := fmt.Errorf("one block gives it the mode %04o, and another puts a secret into it", *all.mode)
		return report.Hint(err, "if every user may read the secret, give its block that mode too")
	}
	f.demanded = all
	return nil
}

// showPermissions adds a change of the file's permissions to the diff of one of its blocks.
func showPermissions(st *Step, live, wanted txn.State) {
	lines := st.Diff
	st.Diff = func() string {
		const format = "mode %04o, owner %d:%d -> mode %04o, owner %d:%d\n"
		return fmt.Sprintf(format, live.Mode, live.UID, live.GID, wanted.Mode, wanted.UID, wanted.GID) + lines()
	}
}
