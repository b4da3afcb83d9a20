package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"holdfast/internal/durable"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/txn"
)

// sibling names a hidden file beside path. The leading dot hides it from a
// glob, and the trailing tilde from programs that read a whole directory but
// skip editors' backups. The name is a hash, so that any target's fits.
func sibling(path, role string) string {
	dir, name := filepath.Split(path)
	return dir + ".holdfast-" + release.Hash([]byte(name))[:16] + "-" + role + "~"
}

// swap replaces a file by a rename, and keeps the old one by a hard link, so that an undo needs no free space.
type swap struct {
	Idle
	*View
}

func (s swap) paths(c *txn.Change) (target, staged, kept string) {
	target = s.Sys.Host.Path(c.Target)
	return target, sibling(target, "new"), sibling(target, "old")
}

func (s swap) Stage(ctx context.Context, c *txn.Change) error {
	target, staged, _ := s.paths(c)
	if err := refuseImmutable(target); err != nil || !c.New.Exists {
		return err
	}
	a := attrs(c.New)
	if c.Old.SHA256 != "" {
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
		r = verified(ctx, content, c.New.SHA256, "the source of "+c.Target)
	}
	// A journal that was damaged may have left a staged file.
	if err = durable.RemoveIfThere(staged); err == nil {
		err = durable.Create(staged, r, a)
	}
	if err != nil {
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
func (s swap) unchanged(ctx context.Context, c *txn.Change) error {
	now, err := readAny(ctx, s.Sys.Host.Path(c.Target))
	if err == nil && now != c.Old {
		err = Moved(c.Target)
	}
	return err
}

// Moved returns the error for a target that someone changed during a converge.
func Moved(target string) error {
	return report.Hint(fmt.Errorf("%s was changed by someone else during the converge", target), "converge again")
}

func (s swap) Keep(ctx context.Context, c *txn.Change) error {
	target, _, kept := s.paths(c)
	if err := cmp.Or(s.unchanged(ctx, c), durable.RemoveIfThere(kept)); err != nil || !c.Old.Exists {
		return err
	}
	return durable.Link(target, kept)
}

func (s swap) Set(_ context.Context, c *txn.Change) error {
	target, staged, _ := s.paths(c)
	if !c.New.Exists {
		return durable.Remove(target)
	}
	return durable.Rename(staged, target)
}

// beforeRestore saves what is at the target if it is neither the old file nor the new: someone edited it
// between a kill and the recovery. It also keeps private content out of the messages of the actions that follow.
func (s swap) beforeRestore(ctx context.Context, c *txn.Change) (now txn.State, err error) {
	target, _, kept := s.paths(c)
	if c.Private {
		s.Sys.HideFile(target)
		s.Sys.HideFile(kept)
	}
	now, err = readAny(ctx, target)
	if err != nil || !now.Exists || c.Late || mark(now) == mark(c.Old) || mark(now) == mark(c.New) {
		return now, err
	}
	saved, err := save(ctx, s.Sys.Host, c.Target, now, savedEdit)
	if err == nil {
		s.Sys.Note(report.Warnf("edit-saved", "%s was edited during an unfinished converge; that content is in %s", c.Target, s.Sys.Host.Path(saved)))
	}
	return now, err
}

func (s swap) Restore(ctx context.Context, c *txn.Change) error {
	target, _, kept := s.paths(c)
	now, err := s.beforeRestore(ctx, c)
	_, lost := os.Lstat(kept)
	switch {
	case c.Old.Exists && errors.Is(lost, fs.ErrNotExist): // an earlier undo got this far
	case err != nil:
		return err
	case c.Old.Exists:
		return durable.Rename(kept, target)
	case now.Exists:
		return durable.Remove(target)
	}
	return nil
}

func (s swap) Clean(c *txn.Change, _ bool) error {
	_, staged, kept := s.paths(c)
	return errors.Join(durable.RemoveIfThere(staged), durable.RemoveIfThere(kept))
}
