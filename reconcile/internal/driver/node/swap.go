package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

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
	// Removed lists what holdfast has taken out of it. The copy gets that back.
	Removed []record.Entry `json:"removed,omitempty"`
	// From is what the new directory is a copy of.
	From string `json:"from,omitempty"`
}

func treesOf(c *txn.Change) trees {
	t, _ := driver.DetailOf[trees](c) // most changes have none
	return t
}

// OnlyAttrs reports whether a change leaves a directory where it is, and sets only its mode or owner.
func OnlyAttrs(c *txn.Change) bool { return c.Old.IsDir() && c.New.IsDir() }

// Paths returns the real paths of a change's target, of what is staged for it, and of what is kept for an undo.
func (s Swap) Paths(c *txn.Change) (target, staged, kept string) {
	target = s.Sys.Host.Path(c.Target)
	return target, Staged(target), Sibling(target, "old")
}

func (s Swap) Stage(ctx context.Context, c *txn.Change) error {
	target, staged, _ := s.Paths(c)
	if err := refuseImmutable(target); err != nil {
		return err
	}
	if !c.New.Exists {
		return nil
	}
	// A journal that was damaged may have left something staged.
	if err := RemoveSibling(staged); err != nil {
		return err
	}
	switch {
	case OnlyAttrs(c):
		return nil
	case driver.IsLink(c.New):
		return stageLink(c, staged)
	case c.New.IsDir():
		return s.stageDir(ctx, c, staged)
	}
	return stageFile(ctx, c, target, staged)
}

func stageLink(c *txn.Change, staged string) error {
	if err := durable.Symlink(c.New.Text, staged); err != nil {
		return err
	}
	return durable.OwnLink(staged, driver.Attrs(c.New))
}

func (s Swap) stageDir(ctx context.Context, c *txn.Change, staged string) error {
	from := treesOf(c).From
	if from == "" {
		return durable.Mkdir(staged, driver.Attrs(c.New))
	}
	if err := driver.CopyTree(ctx, s.Sys.Host.Path(from), staged); err != nil {
		return err
	}
	return durable.SetDirAttrs(staged, driver.Attrs(c.New))
}

func stageFile(ctx context.Context, c *txn.Change, target, staged string) error {
	attrs := driver.Attrs(c.New)
	if c.Old.SHA256 != "" {
		attrs.XattrsFrom = target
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
	if err := durable.Create(staged, r, attrs); err != nil {
		return fmt.Errorf("stage %s: %w", c.Target, err)
	}
	return nil
}

// refuseImmutable names what the kernel would only call "operation not permitted".
func refuseImmutable(target string) error {
	for _, path := range []string{target, filepath.Dir(target)} {
		var st unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &st)
		if err == nil && st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0 {
			immutable := fmt.Errorf("%s is immutable or append-only, so it cannot be changed", path)
			return report.Hint(immutable, "allow changes with: chattr -ia %s", report.Quote(path))
		}
	}
	return nil
}

// checkUnchanged fails if someone wrote to the target after it was planned: their
// bytes have not been saved, and the new content may be built on the old.
func (s Swap) checkUnchanged(ctx context.Context, c *txn.Change) error {
	now, err := driver.ReadPath(ctx, s.Sys.Host.Path(c.Target))
	if err != nil {
		return err
	}
	if now != c.Old {
		return driver.Moved(c.Target)
	}
	return nil
}

func (s Swap) Keep(ctx context.Context, c *txn.Change) error {
	target, _, kept := s.Paths(c)
	if err := s.checkUnchanged(ctx, c); err != nil {
		return err
	}
	if c.Old.IsDir() { // Set renames it aside
		return nil
	}
	if err := durable.RemoveIfThere(kept); err != nil {
		return err
	}
	if !c.Old.Exists {
		return nil
	}
	return durable.Link(target, kept)
}

func (s Swap) Set(ctx context.Context, c *txn.Change) error {
	target, staged, kept := s.Paths(c)
	if OnlyAttrs(c) {
		return durable.SetDirAttrs(target, driver.Attrs(c.New))
	}
	// A rename cannot put a directory in the place of a file or link.
	becomesDir := c.Old.Exists && c.New.IsDir()
	if c.Old.IsDir() {
		if err := s.moveAside(ctx, c); err != nil {
			return err
		}
		// The directory is copied only after the rename, when no program can reach it by its name.
		if err := s.saveOldDir(ctx, c, kept); err != nil {
			return err
		}
	} else if !c.New.Exists || becomesDir {
		if err := durable.Remove(target); err != nil {
			return err
		}
	}
	if !c.New.Exists {
		return nil
	}
	return durable.Rename(staged, target)
}

// moveAside gives an old directory the name under which it is kept. overlayfs refuses to rename
// one of a lower layer, so that is copied, and is removed only once the copy is whole.
func (s Swap) moveAside(ctx context.Context, c *txn.Change) error {
	target, _, kept := s.Paths(c)
	if err := durable.Rename(target, kept); !errors.Is(err, unix.EXDEV) {
		return err
	}
	copied := Sibling(target, "copy")
	if err := RemoveSibling(copied); err != nil {
		return err
	}
	if err := driver.CopyTree(ctx, target, copied); err != nil {
		return err
	}
	if err := durable.SetDirAttrs(copied, driver.Attrs(c.Old)); err != nil {
		return err
	}
	if err := durable.SyncFilesystem(copied); err != nil {
		return err
	}
	if err := durable.Rename(copied, kept); err != nil {
		return err
	}
	if err := durable.SyncDir(filepath.Dir(kept)); err != nil {
		return err
	}
	return durable.RemoveAll(target)
}

// saveOldDir saves a directory, which is now at kept, as it would be without holdfast, if the change asks for that.
func (s Swap) saveOldDir(ctx context.Context, c *txn.Change, kept string) error {
	t := treesOf(c)
	if t.Save == "" {
		return nil
	}
	host := s.Sys.Host
	if err := driver.SaveTree(ctx, host, kept, t.Save); err != nil {
		return err
	}
	if err := removeSiblingsIn(host.Path(t.Save)); err != nil {
		return err
	}
	for _, e := range t.Ours {
		path := host.Path(t.Save + strings.TrimPrefix(e.Target, c.Target))
		if err := durable.Remove(path); err != nil {
			return err
		}
	}
	for _, e := range slices.Concat(t.Ours, t.Removed) {
		path := host.Path(t.Save + strings.TrimPrefix(e.Target, c.Target))
		if err := s.putOriginal(ctx, path, e.Original); err != nil {
			return err
		}
	}
	return durable.SyncFilesystem(host.Path(t.Save))
}

// putOriginal puts an original, which may be nil, at a free path in a saved directory.
func (s Swap) putOriginal(ctx context.Context, path string, original *record.Original) error {
	if original == nil {
		return nil
	}
	if driver.IsLink(original.State) {
		return durable.Symlink(original.Text, path)
	}
	attrs := driver.Attrs(original.State)
	saved := s.Sys.Host.Path(original.Saved)
	hasCopy := original.Saved != "" && durable.Present(saved)
	switch {
	case original.IsDir() && hasCopy:
		if err := driver.CopyTree(ctx, saved, path); err != nil {
			return err
		}
		return durable.SetDirAttrs(path, attrs)
	case original.IsDir():
		return durable.Mkdir(path, attrs)
	case driver.IsFile(original.State) && hasCopy:
		return driver.CopyFile(ctx, durable.Create, saved, path, attrs)
	}
	return nil
}

// Clean does all of its work, even if a part fails.
func (s Swap) Clean(c *txn.Change, stands bool) error {
	target, staged, kept := s.Paths(c)
	var errs []error
	if c.Old.IsDir() {
		errs = append(errs, RemoveSibling(Sibling(target, "copy")))
	}
	errs = append(errs, RemoveSibling(staged))
	errs = append(errs, RemoveSibling(kept))
	saved := treesOf(c).Save
	if stands {
		if saved != "" {
			driver.PruneTrees(s.Sys.Host, c.Target)
		}
		return errors.Join(errs...)
	}
	if saved != "" {
		errs = append(errs, RemoveSibling(s.Sys.Host.Path(saved)))
	}
	if !c.Old.Exists && c.New.IsDir() {
		errs = append(errs, RemoveEmptyDir(s.Sys.Host, c.Target))
	}
	return errors.Join(errs...)
}
