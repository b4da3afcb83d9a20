package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// PrepareRestore gets ready to set the data aside, for the given reason, and to put a copy in its place.
// The caller goes on with Restore and AdmitRestored, and ends as it does a Migration.
func (d *Data) PrepareRestore(want Want, wanted Copy, why string) error {
	if err := d.dropUnbegun(); err != nil {
		return err
	}
	dir, err := d.realDir()
	if err != nil {
		return err
	}
	dirs := d.dirsOf(dir, wanted)
	for i, path := range wanted.Paths() {
		if err := d.checkReach(wanted, path, dirs[i]); err != nil {
			return err
		}
	}
	aside := Copy{Why: why, Schema: d.Schema, Time: now(), Whole: wanted.Whole, Writes: someWrites}
	if wanted.Why == BeforeMigration && why != ByHand && d.Pristine != "" {
		aside.Writes = noWrites
		aside.Pristine = d.Pristine
	}
	if err := d.prepare(want.Surface, dirs, &aside); err != nil {
		return err
	}
	for _, path := range wanted.Paths() {
		if err := durable.MkdirAll(d.host.Path(path+topSuffix), 0o700); err != nil {
			return err
		}
	}
	forward := d.without(wanted)
	forward.describe(want.Surface)
	forward.takeSchema(wanted.Schema)
	forward.Labelled.Current = false
	forward.Moved = nil
	forward.MadeAlso = nil
	if want.Number > 0 {
		forward.Needed = want.Number
	}
	forward = forward.with(aside)
	forward.Swap = d.swapOf(dir, wanted, aside)
	back := d.State
	back.Swap = d.swapOf(dir, aside, wanted)
	// In this order, since back.json on its own means that the restore has begun.
	if err := d.write(forwardFile, forward); err != nil {
		return err
	}
	return d.write(backFile, back)
}

// checkReach makes sure that a directory of a copy is there, and can be moved to dir.
func (d *Data) checkReach(c Copy, path, dir string) error {
	if _, err := os.Stat(d.host.Path(path)); err != nil {
		err = fmt.Errorf("the copy of %s is missing: %w", c.Date(), err)
		return report.Hint(err, "if the data's disk is not mounted, mount it")
	}
	at := dir
	if !isDir(dir) {
		at = existing(filepath.Dir(dir))
	}
	if !durable.OneMount(at, d.host.Path(path)) {
		err := fmt.Errorf("the copy in %s is no longer on the same filesystem as %s", path, d.host.HostPath(dir))
		return report.Hint(err, "stop the data's users, and copy it by hand")
	}
	return nil
}

// dropUnbegun tidies up after a restore that never began, and whose journal is lost.
func (d *Data) dropUnbegun() error {
	if !d.has(forwardFile) {
		return nil
	}
	_, err := WithKey(d.host, d.Key()).Tidy(false)
	return err
}

// KeepTop has a restore of the copy keep the owner and mode that the data directory itself has now.
func (d *Data) KeepTop(c Copy) error {
	dir, err := d.realDir()
	if err != nil || !isDir(dir) {
		return err
	}
	return durable.MatchDir(dir, d.host.Path(c.Path))
}

// Restore swaps the prepared copy in, once the data's users are stopped.
func (d *Data) Restore(ctx context.Context) error { return d.swap(ctx, forwardFile) }

// AdmitRestored comes before the data's users start on a restored copy.
// An undo takes what they write back into that copy.
func (d *Data) AdmitRestored(ctx context.Context) error {
	back := WithKey(d.host, d.Key())
	if err := back.read(backFile); err != nil || back.Swap == nil {
		return err
	}
	c, ok := back.find(func(c Copy) bool { return c.Path == back.Swap.Aside })
	if !ok || c.HoldsWrites() {
		return nil
	}
	c.Pristine = fingerprint(ctx, treesOf(d.dirsOf(d.host.Path(back.Swap.Dir), c)))
	if c.Pristine == "" {
		c.Writes = someWrites
	}
	// A full disk must not stop a rollback.
	return unlessFull(back.write(backFile, back.with(c)))
}

// Changed reports whether Undo has anything to do, and so needs the data's users stopped.
func (d *Data) Changed() bool {
	begun := d.has(backFile) && !d.has(forwardFile)
	return begun || d.has(emptyingFile) || d.has(fillingFile)
}

// Undo brings back the data as it was before the change under way, and sets aside what is
// there now. It can be repeated, and it finishes what an interrupted call began.
func (d *Data) Undo(ctx context.Context) error {
	if !d.Changed() {
		return nil
	}
	if err := d.finishSwap(ctx); err != nil || !d.has(backFile) {
		return err
	}
	return d.swap(ctx, backFile)
}

// Tidy deletes what a change no longer needs, once it stands or has been undone. It can
// be repeated. It returns the copy that the change has set aside, if there is one.
func (d *Data) Tidy(stands bool) (aside Copy, err error) {
	if !stands && d.Changed() {
		return aside, nil // the snapshot is still needed
	}
	names, err := entries(d.dir, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return aside, nil
	}
	if err != nil {
		return aside, err
	}
	// The names are sorted, so back.json goes before forward.json.
	for _, name := range names {
		if name == backFile || name == forwardFile || strings.HasPrefix(name, ".") {
			if err := durable.Delete(d.file(name)); err != nil {
				return aside, err
			}
		}
	}
	if err := d.read(stateFile); err != nil {
		return aside, err
	}
	swap := d.Swap
	if stands && swap == nil && d.Probation { // the release that migrated the data stands
		d.Probation = false
		d.Needed = d.Number
	}
	if swap != nil && !d.Labelled.Current {
		if err := unlessFull(d.relabel()); err != nil {
			return aside, err
		}
	}
	err = d.deleteScrap()
	aside, _ = d.find(func(c Copy) bool { return swap != nil && c.Path == swap.Aside && (stands || c.Why == Undone) })
	return aside, err
}

func (d *Data) deleteScrap() error {
	for _, c := range d.Copies {
		for _, path := range c.Paths() {
			if err := durable.RemoveEmptyDir(d.host.Path(path + topSuffix)); err != nil {
				return err
			}
		}
		if (c.Why == Undone || c.Why == TrialFailed) && d.isEmpty(c) {
			d.State = d.without(c)
		}
	}
	emptied, err := d.deletePaths(d.Scrap)
	if err != nil {
		return err
	}
	if dir, err := d.realDir(); err == nil && isDir(dir) {
		_ = durable.RemoveIfThere(filepath.Join(dir, probeName)) // a run was killed while it proved the way back
	}
	emptied = append(emptied, d.MadeAlso...)
	if d.Number == 0 {
		emptied = append(emptied, d.Made...)
		d.Made = nil
	}
	for _, dir := range emptied {
		if err := durable.RemoveEmptyDir(d.host.Path(dir)); err != nil {
			return err
		}
	}
	// The deletions must be on the disk before the list of them is dropped.
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(emptied))) {
		if err := durable.SyncDir(existing(d.host.Path(dir))); err != nil {
			return err
		}
	}
	d.Scrap = nil
	d.MadeAlso = nil
	d.Swap = nil
	if d.Number == 0 && len(d.Copies) == 0 {
		return errors.Join(durable.Delete(d.file(stateFile)), durable.RemoveEmptyDir(d.dir))
	}
	// A full disk may keep the list of scrap, which does no harm.
	return unlessFull(d.write(stateFile, d.State))
}

// isEmpty reports whether all the directories of a copy are there, and hold nothing.
func (d *Data) isEmpty(c Copy) bool {
	return !slices.ContainsFunc(c.Paths(), func(path string) bool {
		names, err := entries(d.host.Path(path), []string{labelFile})
		return err != nil || len(names) > 0
	})
}

// deletePaths deletes directories of copies, and returns the directories above them, which may be empty now.
func (d *Data) deletePaths(paths []string) (above []string, err error) {
	snapshot, _ := d.Snapshot()
	for _, path := range paths {
		for _, dir := range []string{path, path + topSuffix} {
			if err := durable.RemoveAll(d.host.Path(dir)); err != nil {
				return nil, err
			}
		}
		store := filepath.Dir(path)
		// The disk may be full by the time that the snapshot is needed.
		if !slices.ContainsFunc(snapshot.Paths(), func(kept string) bool { return filepath.Dir(kept) == store }) {
			if err := durable.Remove(d.host.Path(filepath.Join(store, reserveName))); err != nil {
				return nil, err
			}
		}
		above = append(above, store)
		if filepath.Base(filepath.Dir(store)) == storeName {
			above = append(above, filepath.Dir(store))
		}
	}
	return above, nil
}
