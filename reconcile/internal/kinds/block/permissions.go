package block

import (
	"cmp"
	"errors"
	"fmt"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// A block's mode, owner and group are those of its whole file, which gets its own back when no block sets them.

func formersByFile(v driver.View) map[string]record.Former {
	byFile := map[string]record.Former{}
	for e := range v.InstalledEntries() {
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
func (b *block) planPermissions(
	edit *blockEdit,
	f *blockFile,
	w *driver.Want,
	known *record.Entry,
	linesHash string,
) (record.Former, error) {
	path := txn.PathOf(w.Target)
	set, err := node.PermissionsOf(b.View, w.Surface)
	if err != nil {
		return record.Former{}, err
	}
	sameLines := known != nil && recall(known).lines == linesHash
	set.SpareIfLongOpen(b.View, w, known, f.live, sameLines)
	f.demanded, err = joinPermissions(f.demanded, set)
	if err != nil {
		return record.Former{}, report.BlameRelease(driver.Final{Err: fmt.Errorf("%s: %w", path, err)})
	}
	var former record.Former
	if known != nil {
		former = known.Former
	}
	edit.set = set
	edit.back, former = set.Lapsed(former)
	// Another block may have changed the file's permissions first.
	_, shared := set.Lapsed(b.formers()[path])
	former.Mode = cmp.Or(former.Mode, shared.Mode)
	former.UID = cmp.Or(former.UID, shared.UID)
	former.GID = cmp.Or(former.GID, shared.GID)
	if !driver.IsFile(f.live) {
		return set.Remember(former, driver.NewFile(false)), nil
	}
	return set.Remember(former, f.live), nil
}

// joinPermissions adds a block's permissions to those of the file's other blocks, unless they contradict those.
func joinPermissions(others, p node.Permissions) (node.Permissions, error) {
	all := node.Permissions{
		Mode:   cmp.Or(others.Mode, p.Mode),
		UID:    cmp.Or(others.UID, p.UID),
		GID:    cmp.Or(others.GID, p.GID),
		Secret: others.Secret || p.Closes(),
	}
	differs := func(own, first *int) bool { return own != nil && *own != *first }
	if differs(p.Mode, all.Mode) || differs(p.UID, all.UID) || differs(p.GID, all.GID) {
		err := errors.New("its blocks give it different modes, owners or groups")
		return others, report.Hint(err, "give them in one block only")
	}
	if all.Secret && all.Mode != nil && *all.Mode&node.OthersBits != 0 {
		err := fmt.Errorf("one block gives it the mode %04o, and another puts a secret into it", *all.Mode)
		return others, report.Hint(err, "if every user may read the secret, give its block that mode too")
	}
	return all, nil
}

// showPermissions adds a change of the file's permissions to the diff of one of its blocks.
func showPermissions(st *driver.Step, live, wanted txn.State) {
	lines := st.Diff
	st.Diff = func() string {
		const format = "mode %04o, owner %d:%d -> mode %04o, owner %d:%d\n"
		return fmt.Sprintf(format, live.Mode, live.UID, live.GID, wanted.Mode, wanted.UID, wanted.GID) + lines()
	}
}
