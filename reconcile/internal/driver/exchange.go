package driver

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/report"
	"holdfast/internal/stored"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// exchange puts a file, a link, a directory or nothing in the place of any of these.
// An old directory cannot be kept by a hard link, so it is renamed aside instead.
type exchange struct{ swap }

// trees is the Detail of a change to a directory with content. Its paths are the host's.
type trees struct {
	// Save is where the old directory is copied to.
	Save string `json:"save,omitempty"`
	// Ours lists the files and links in it that holdfast wrote. The copy gets their originals in their place.
	Ours []record.Entry `json:"ours,omitempty"`
	// From is what the new directory is a copy of.
	From string `json:"from,omitempty"`
}

func treesOf(c *txn.Change) (t trees) {
	_ = stored.Unmarshal(c.Detail, &t) // most changes have none
	return t
}

func (t trees) detail() []byte {
	data, _ := stored.Marshal(&t) // it holds only strings
	return data
}

func onlyAttrs(c *txn.Change) bool { return c.Old.IsDir() && c.New.IsDir() }

func (x exchange) Stage(ctx context.Context, c *txn.Change) error {
	target, staged, _ := x.paths(c)
	if !c.New.Exists || isFile(c.New) {
		return x.swap.Stage(ctx, c)
	}
	if err := cmp.Or(refuseImmutable(target), removeSibling(staged)); err != nil || onlyAttrs(c) {
		return err
	}
	switch from := treesOf(c).From; {
	case isLink(c.New):
		return cmp.Or(durable.Symlink(c.New.Text, staged), durable.OwnLink(staged, attrs(c.New)))
	case from != "":
		return cmp.Or(copyTree(ctx, x.Sys.Host.Path(from), staged), durable.SetDirAttrs(staged, attrs(c.New)))
	}
	return durable.Mkdir(staged, attrs(c.New))
}

func (x exchange) Keep(ctx context.Context, c *txn.Change) error {
	if c.Old.IsDir() {
		return x.unchanged(ctx, c)
	}
	return x.swap.Keep(ctx, c)
}

func (x exchange) Set(ctx context.Context, c *txn.Change) (err error) {
	target, _, kept := x.paths(c)
	switch {
	case onlyAttrs(c):
		return durable.SetDirAttrs(target, attrs(c.New))
	case c.Old.IsDir():
		// It is copied once it is out of everyone's way.
		if err = durable.Rename(target, kept); err == nil && treesOf(c).Save != "" {
			err = x.saveOld(ctx, c.Target, kept, treesOf(c))
		}
	case c.Old.Exists && c.New.IsDir():
		err = durable.Remove(target)
	}
	if err != nil {
		return err
	}
	return x.swap.Set(ctx, c)
}

// saveOld saves a directory, which is now at kept, as it would be without holdfast.
func (x exchange) saveOld(ctx context.Context, dir, kept string, t trees) error {
	host := x.Sys.Host
	err := saveTree(ctx, host, kept, t.Save)
	for _, e := range t.Ours {
		path := host.Path(t.Save + strings.TrimPrefix(e.Target, dir))
		if err = cmp.Or(err, durable.Remove(path)); err != nil || e.Original == nil {
			continue
		} else if isLink(e.Original.State) {
			err = durable.Symlink(e.Original.Text, path)
		} else if saved := host.Path(e.Original.Saved); isFile(e.Original.State) && exists(saved) {
			err = CopyFile(ctx, durable.Create, saved, path, attrs(e.Original.State))
		}
	}
	return cmp.Or(err, durable.SyncFilesystem(host.Path(t.Save)))
}

func (x exchange) Restore(ctx context.Context, c *txn.Change) error {
	target, staged, kept := x.paths(c)
	now, err := readAny(ctx, target)
	switch {
	case err != nil:
		return err
	case onlyAttrs(c) && now.IsDir() && now != c.Old:
		return durable.SetDirAttrs(target, attrs(c.Old))
	case c.Old.Exists && !exists(kept): // it was never set, or an earlier undo got this far
		return nil
	case now.IsDir() && !c.Old.Exists && (treesOf(c).From == "" || exists(staged)):
		return nil // Clean removes it, unless a service has put its own files there
	case now.IsDir():
		err = x.clearDir(ctx, c.Target)
	case now.Exists && c.Old.IsDir():
		if _, err = x.beforeRestore(ctx, c); err == nil {
			err = durable.Remove(target)
		}
	}
	if err != nil {
		return err
	}
	return x.swap.Restore(ctx, c)
}

// clearDir removes a directory that is in the way of an undo. If any file is in it, it is saved first.
func (x exchange) clearDir(ctx context.Context, dir string) error {
	host := x.Sys.Host
	found, err := findInTree(ctx, host, dir, func(_ string, entry fs.DirEntry) bool { return !entry.IsDir() && !isSibling(entry.Name()) })
	if saved := newTreePath(host, dir, savedEdit); found != "" {
		if err = saveTree(ctx, host, host.Path(dir), saved); err == nil {
			x.Sys.Note(report.Infof("edit-saved", "what %s held is saved as %s", dir, host.Path(saved)))
		}
	}
	if err != nil {
		return err
	}
	// The rename makes it go all at once, and Clean removes it.
	if err := removeSibling(sibling(host.Path(dir), "new")); err != nil {
		return err
	}
	return durable.Rename(host.Path(dir), sibling(host.Path(dir), "new"))
}

func (x exchange) Clean(c *txn.Change, stands bool) error {
	_, staged, kept := x.paths(c)
	err := errors.Join(removeSibling(staged), removeSibling(kept))
	if saved := treesOf(c).Save; saved != "" && stands {
		pruneTrees(x.Sys.Host, c.Target)
	} else if saved != "" {
		err = errors.Join(err, removeSibling(x.Sys.Host.Path(saved)))
	}
	if !stands && !c.Old.Exists && c.New.IsDir() {
		err = errors.Join(err, removeEmptyDir(x.Sys.Host, c.Target))
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// removeSibling removes one of holdfast's own hidden files or directories, if it is there.
func removeSibling(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return durable.RemoveAll(path)
	}
	return durable.RemoveIfThere(path)
}
