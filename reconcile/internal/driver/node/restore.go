package node

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

func (s Swap) Restore(ctx context.Context, c *txn.Change) error {
	target, staged, kept := s.Paths(c)
	now, err := driver.ReadPath(ctx, target)
	if err != nil {
		return err
	}
	if OnlyAttrs(c) && now.IsDir() && now != c.Old {
		return durable.SetDirAttrs(target, driver.Attrs(c.Old))
	}
	if c.Old.Exists && !durable.Present(kept) { // it was never set, or an earlier undo got this far
		return nil
	}
	// The kept file may be this very one, and overlayfs can refuse to rename a file onto itself.
	if now == c.Old && !now.IsDir() {
		return nil
	}
	if now.IsDir() {
		filledByChange := treesOf(c).From != "" && !durable.Present(staged)
		if !c.Old.Exists && !filledByChange {
			return nil // Clean removes it, unless a service has put its own files there
		}
		if err := s.ClearDir(ctx, c.Target); err != nil {
			return err
		}
	}
	now, err = s.beforeRestore(ctx, c)
	if err != nil {
		return err
	}
	// A rename cannot put a directory in the place of a file or link.
	if now.Exists && (!c.Old.Exists || c.Old.IsDir()) {
		if err := durable.Remove(target); err != nil {
			return err
		}
	}
	if !c.Old.Exists {
		return nil
	}
	return durable.Rename(kept, target)
}

// beforeRestore returns what is at the target. If that is neither the old file nor the new, it saves it: someone edited
// it between a kill and the recovery. It also keeps private content out of the messages of the actions that follow.
func (s Swap) beforeRestore(ctx context.Context, c *txn.Change) (txn.State, error) {
	target, _, kept := s.Paths(c)
	if c.Private {
		s.Sys.HideFile(target)
		s.Sys.HideFile(kept)
	}
	now, err := driver.ReadPath(ctx, target)
	if err != nil {
		return now, err
	}
	expected := c.Late || driver.SameContent(now, c.Old) || driver.SameContent(now, c.New)
	if !now.Exists || expected {
		return now, nil
	}
	saved, err := driver.Save(ctx, s.Sys.Host, c.Target, now, driver.SavedEdit)
	if err != nil {
		return now, err
	}
	const format = "%s was edited during an unfinished converge; that content is in %s"
	s.Sys.Note(report.Warnf("edit-saved", format, c.Target, s.Sys.Host.Path(saved)))
	return now, nil
}

// ClearDir removes a directory that is in the way of an undo. If any file is in it, it is saved first.
func (s Swap) ClearDir(ctx context.Context, dir string) error {
	host := s.Sys.Host
	real := host.Path(dir)
	found, err := findInTree(ctx, host, dir, func(_ string, entry fs.DirEntry) bool {
		return !entry.IsDir() && !IsSibling(entry.Name())
	})
	if err != nil {
		return err
	}
	if found != "" {
		saved := driver.NewTreePath(host, dir, driver.SavedEdit)
		if err := driver.SaveTree(ctx, host, real, saved); err != nil {
			return err
		}
		s.Sys.Note(report.Infof("edit-saved", "what %s held is saved as %s", dir, host.Path(saved)))
	}
	// The rename makes it go all at once, and Clean removes it.
	if err := RemoveSibling(Staged(real)); err != nil {
		return err
	}
	if err := durable.Rename(real, Staged(real)); !errors.Is(err, unix.EXDEV) {
		return err
	}
	return durable.RemoveAll(real) // it is in a lower layer of an overlay
}

func (s Swap) Look(ctx context.Context, c *txn.Change) string {
	return driver.LookAtPath(ctx, s.Sys.Host, c.Target, c.Old)
}
