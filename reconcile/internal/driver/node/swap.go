package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Sibling names a hidden file beside path. The leading dot hides it from a
// glob, and the trailing tilde from programs that read a whole directory but
// skip editors' backups. The name is a hash, so that any target's fits.
func Sibling(path, role string) string {
	dir, name := filepath.Split(path)
	return dir + ".holdfast-" + release.Hash([]byte(name))[:16] + "-" + role + "~"
}

// Swap puts a file, a link, a directory or nothing in the place of any of these, by a rename. So that an
// undo needs no free space, it keeps an old file or link by a hard link, and renames an old directory aside.
type Swap struct {
	driver.Idle
	driver.View
}

// trees is the Detail of a change to a directory with content. Its paths are the host's.
type trees struct {
	// Save is where the old directory is copied to.
	Save string `json:"save,omitempty"`
	// Ours lists the files and links in it that holdfast wrote. The copy gets their originals in their place.
	Ours []record.Entry `json:"ours,omitempty"`
	// From is what the new directory is a copy of.
	From string `json:"from,omitempty"`
}

func treesOf(c *txn.Change) trees {
	t, _ := driver.DetailOf[trees](c) // most changes have none
	return t
}

func OnlyAttrs(c *txn.Change) bool { return c.Old.IsDir() && c.New.IsDir() }

func (s Swap) Paths(c *txn.Change) (target, staged, kept string) {
	target = s.Sys.Host.Path(c.Target)
	return target, Sibling(target, "new"), Sibling(target, "old")
}

func (s Swap) Stage(ctx context.Context, c *txn.Change) error {
	target, staged, _ := s.Paths(c)
	if err := refuseImmutable(target); err != nil || !c.New.Exists {
		return err
	}
	a := driver.Attrs(c.New)
	// A journal that was damaged may have left something staged.
	switch err := RemoveSibling(staged); {
	case err != nil, OnlyAttrs(c):
		return err
	case driver.IsLink(c.New):
		return cmp.Or(durable.Symlink(c.New.Text, staged), durable.OwnLink(staged, a))
	case c.New.IsDir() && treesOf(c).From != "":
		return cmp.Or(driver.CopyTree(ctx, s.Sys.Host.Path(treesOf(c).From), staged), durable.SetDirAttrs(staged, a))
	case c.New.IsDir():
		return durable.Mkdir(staged, a)
	case c.Old.SHA256 != "":
		a.XattrsFrom = target
	}
	content, err := c.Content()
	if err != nil {
		return err
	}
	defer content.Close()
	var r io.Reader
	if inMemory, ok := content.(txn.Memory); ok {
		r = inMemory.Reader
	} else {
		r = driver.Verified(ctx, content, c.New.SHA256, "the source of "+c.Target)
	}
	if err := durable.Create(staged, r, a); err != nil {
		return fmt.Errorf("stage %s: %w", c.Target, err)
	}
	return nil
}

// refuseImmutable names what the kernel would only call "operation not permitted".
func refuseImmutable(target string) error {
	for _, path := range []string{target, filepath.Dir(target)} {
		var st unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil && st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0 {
			return report.Hint(fmt.Errorf("%s is immutable or append-only, so it cannot be changed", path), "allow changes with: chattr -ia %s", report.Quote(path))
		}
	}
	return nil
}

// unchanged fails if someone wrote to the target after it was planned: their
// bytes have not been saved, and the new content may be built on the old.
func (s Swap) unchanged(ctx context.Context, c *txn.Change) error {
	now, err := driver.ReadPath(ctx, s.Sys.Host.Path(c.Target))
	if err == nil && now != c.Old {
		err = driver.Moved(c.Target)
	}
	return err
}

func (s Swap) Keep(ctx context.Context, c *txn.Change) error {
	target, _, kept := s.Paths(c)
	if err := s.unchanged(ctx, c); err != nil || c.Old.IsDir() {
		return err
	}
	if err := durable.RemoveIfThere(kept); err != nil || !c.Old.Exists {
		return err
	}
	return durable.Link(target, kept)
}

func (s Swap) Set(ctx context.Context, c *txn.Change) (err error) {
	target, staged, kept := s.Paths(c)
	switch {
	case OnlyAttrs(c):
		return durable.SetDirAttrs(target, driver.Attrs(c.New))
	case c.Old.IsDir():
		// The directory is copied only after the rename, when no program can reach it by its name.
		if err = durable.Rename(target, kept); err == nil && treesOf(c).Save != "" {
			err = s.saveOld(ctx, c.Target, kept, treesOf(c))
		}
	case !c.New.Exists, c.Old.Exists && c.New.IsDir():
		err = durable.Remove(target)
	}
	if err != nil || !c.New.Exists {
		return err
	}
	return durable.Rename(staged, target)
}

// saveOld saves a directory, which is now at kept, as it would be without holdfast.
func (s Swap) saveOld(ctx context.Context, dir, kept string, t trees) error {
	host := s.Sys.Host
	err := driver.SaveTree(ctx, host, kept, t.Save)
	for _, e := range t.Ours {
		path := host.Path(t.Save + strings.TrimPrefix(e.Target, dir))
		if err = cmp.Or(err, durable.Remove(path)); err != nil || e.Original == nil {
			continue
		} else if driver.IsLink(e.Original.State) {
			err = durable.Symlink(e.Original.Text, path)
		} else if saved := host.Path(e.Original.Saved); driver.IsFile(e.Original.State) && Exists(saved) {
			err = driver.CopyFile(ctx, durable.Create, saved, path, driver.Attrs(e.Original.State))
		}
	}
	return cmp.Or(err, durable.SyncFilesystem(host.Path(t.Save)))
}

// beforeRestore saves what is at the target if it is neither the old file nor the new: someone edited it
// between a kill and the recovery. It also keeps private content out of the messages of the actions that follow.
func (s Swap) beforeRestore(ctx context.Context, c *txn.Change) (now txn.State, err error) {
	target, _, kept := s.Paths(c)
	if c.Private {
		s.Sys.HideFile(target)
		s.Sys.HideFile(kept)
	}
	now, err = driver.ReadPath(ctx, target)
	if err != nil || !now.Exists || c.Late || driver.Mark(now) == driver.Mark(c.Old) || driver.Mark(now) == driver.Mark(c.New) {
		return now, err
	}
	saved, err := driver.Save(ctx, s.Sys.Host, c.Target, now, driver.SavedEdit)
	if err == nil {
		s.Sys.Note(report.Warnf("edit-saved", "%s was edited during an unfinished converge; that content is in %s", c.Target, s.Sys.Host.Path(saved)))
	}
	return now, err
}

func (s Swap) Restore(ctx context.Context, c *txn.Change) error {
	target, staged, kept := s.Paths(c)
	now, err := driver.ReadPath(ctx, target)
	switch {
	case err != nil:
		return err
	case OnlyAttrs(c) && now.IsDir() && now != c.Old:
		return durable.SetDirAttrs(target, driver.Attrs(c.Old))
	case c.Old.Exists && !Exists(kept): // it was never set, or an earlier undo got this far
		return nil
	case now.IsDir() && !c.Old.Exists && (treesOf(c).From == "" || Exists(staged)):
		return nil // Clean removes it, unless a service has put its own files there
	case now.IsDir():
		if err := s.ClearDir(ctx, c.Target); err != nil {
			return err
		}
	}
	// A rename cannot put a directory in the place of a file or link.
	if now, err = s.beforeRestore(ctx, c); err == nil && now.Exists && (!c.Old.Exists || c.Old.IsDir()) {
		err = durable.Remove(target)
	}
	if err != nil || !c.Old.Exists {
		return err
	}
	return durable.Rename(kept, target)
}

func (s Swap) Look(ctx context.Context, c *txn.Change) string {
	return driver.LookAtPath(ctx, s.Sys.Host, c.Target, c.Old)
}

// ClearDir removes a directory that is in the way of an undo. If any file is in it, it is saved first.
func (s Swap) ClearDir(ctx context.Context, dir string) error {
	host := s.Sys.Host
	found, err := driver.FindInTree(ctx, host, dir, func(_ string, entry fs.DirEntry) bool { return !entry.IsDir() && !driver.IsSibling(entry.Name()) })
	if saved := driver.NewTreePath(host, dir, driver.SavedEdit); found != "" {
		if err = driver.SaveTree(ctx, host, host.Path(dir), saved); err == nil {
			s.Sys.Note(report.Infof("edit-saved", "what %s held is saved as %s", dir, host.Path(saved)))
		}
	}
	if err != nil {
		return err
	}
	// The rename makes it go all at once, and Clean removes it.
	if err := RemoveSibling(Sibling(host.Path(dir), "new")); err != nil {
		return err
	}
	return durable.Rename(host.Path(dir), Sibling(host.Path(dir), "new"))
}

func (s Swap) Clean(c *txn.Change, stands bool) error {
	_, staged, kept := s.Paths(c)
	err := errors.Join(RemoveSibling(staged), RemoveSibling(kept))
	if saved := treesOf(c).Save; saved != "" && stands {
		driver.PruneTrees(s.Sys.Host, c.Target)
	} else if saved != "" {
		err = errors.Join(err, RemoveSibling(s.Sys.Host.Path(saved)))
	}
	if !stands && !c.Old.Exists && c.New.IsDir() {
		err = errors.Join(err, driver.RemoveEmptyDir(s.Sys.Host, c.Target))
	}
	return err
}

func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// RemoveSibling removes one of holdfast's own hidden files or directories, if it is there.
func RemoveSibling(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return durable.RemoveAll(path)
	}
	return durable.RemoveIfThere(path)
}
