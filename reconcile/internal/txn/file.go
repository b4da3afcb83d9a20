package txn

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
	"holdfast/internal/layout"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/system"
)

// sibling names a hidden file beside path. The leading dot hides it from a
// glob, and the trailing tilde from programs that read a whole directory but
// skip editors' backups. The name is a hash, so that any target's fits.
func sibling(path, role string) string {
	dir, name := filepath.Split(path)
	return dir + ".holdfast-" + release.Hash([]byte(name))[:16] + "-" + role + "~"
}

// Candidate returns where a change's new file is staged.
func Candidate(host layout.Layout, c *Change) string { return sibling(host.Path(c.Target), "new") }

// file swaps a file by rename, and keeps the old one by a hard link, so that
// undo needs no free space.
type file struct{ sys *system.System }

func (f file) paths(c *Change) (target, staged, kept string) {
	target = f.sys.Host.Path(c.Target)
	return target, sibling(target, "new"), sibling(target, "old")
}

func (f file) read(ctx context.Context, target string) (State, error) {
	return ReadFile(ctx, f.sys.Host.Path(target))
}

func attrs(s State) durable.Attrs { return durable.Attrs{Mode: s.Mode, UID: s.UID, GID: s.GID} }

func (f file) stage(ctx context.Context, c *Change) error {
	target, staged, _ := f.paths(c)
	if err := refuseImmutable(target); err != nil || !c.New.Exists {
		return err
	}
	a := attrs(c.New)
	if c.Old.Exists {
		a.XattrsFrom = target
	}
	content, err := c.Content()
	if err != nil {
		return err
	}
	defer content.Close()
	var r io.Reader = content
	if inMemory, ok := content.(memory); ok {
		r = inMemory.Reader
	} else {
		r = Verified(Paced(ctx, r), c.New.SHA256, "the source of "+c.Target)
	}
	err = durable.Create(staged, r, a)
	if errors.Is(err, fs.ErrExist) { // left by a journal that was damaged; nothing was read yet
		if err = durable.Remove(staged); err == nil {
			err = durable.Create(staged, r, a)
		}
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
func (f file) unchanged(ctx context.Context, c *Change) error {
	now, err := f.read(ctx, c.Target)
	if err == nil && now != c.Old {
		err = Moved(c.Target)
	}
	return err
}

// Moved returns the error for a file that someone changed during a converge.
func Moved(target string) error {
	return report.Hint(fmt.Errorf("%s was changed by someone else during the converge", target), "converge again")
}

func (f file) keep(ctx context.Context, c *Change) error {
	if err := f.unchanged(ctx, c); err != nil || !c.Old.Exists {
		return err
	}
	target, _, kept := f.paths(c)
	if err := removeIfThere(kept); err != nil {
		return err
	}
	return durable.Link(target, kept)
}

func (f file) set(_ context.Context, c *Change) error {
	target, staged, _ := f.paths(c)
	if !c.New.Exists {
		return durable.Remove(target)
	}
	return durable.Rename(staged, target)
}

// saveStranger saves what is at the target if it is neither the old file nor
// the new: someone edited it between a kill and the recovery.
func (f file) saveStranger(ctx context.Context, c *Change) (now State, err error) {
	now, err = f.read(ctx, c.Target)
	if err != nil || !now.Exists || c.Late || now.SHA256 == c.Old.SHA256 || now.SHA256 == c.New.SHA256 {
		return now, err
	}
	saved, err := Save(ctx, f.sys.Host, c.Target, now, Edit)
	if err == nil {
		f.sys.Note(report.Warnf("edit-saved", "%s was edited during an unfinished converge; that content is in %s", c.Target, f.sys.Host.Path(saved)))
	}
	return now, err
}

func (f file) restore(ctx context.Context, c *Change) error {
	target, _, kept := f.paths(c)
	if _, err := os.Lstat(kept); c.Old.Exists && errors.Is(err, fs.ErrNotExist) {
		return nil // an earlier undo got this far
	}
	now, err := f.saveStranger(ctx, c)
	switch {
	case err != nil:
		return err
	case c.Old.Exists:
		return durable.Rename(kept, target)
	case now.Exists:
		return durable.Remove(target)
	}
	return nil
}

func (f file) clean(c *Change, _ State) error {
	_, staged, kept := f.paths(c)
	return errors.Join(removeIfThere(staged), removeIfThere(kept))
}

// removeIfThere looks first, because on a read-only disk even removing nothing fails.
func removeIfThere(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return durable.Remove(path)
}

// inPlace writes over a file that exists, for one that is bind-mounted
// somewhere. That is not atomic, so it keeps a synced copy.
type inPlace struct{ file }

func (p inPlace) keep(ctx context.Context, c *Change) error {
	target, _, kept := p.paths(c)
	if err := p.unchanged(ctx, c); err != nil {
		return err
	}
	// The second copy holds room for an undo on a filesystem that never writes over a block.
	for _, copied := range []string{kept, sibling(target, "room")} {
		if err := cmp.Or(removeIfThere(copied), CopyFile(ctx, durable.Create, target, copied, durable.Perm(0o600))); err != nil {
			return err
		}
	}
	return nil
}

func (p inPlace) set(ctx context.Context, c *Change) error {
	target, staged, _ := p.paths(c)
	return CopyFile(ctx, durable.Overwrite, staged, target, attrs(c.New))
}

func (p inPlace) restore(ctx context.Context, c *Change) error {
	target, staged, kept := p.paths(c)
	// On a full disk, this makes the room for the old bytes.
	if err := errors.Join(removeIfThere(staged), removeIfThere(sibling(target, "room"))); err != nil {
		return err
	}
	now, err := p.saveStranger(ctx, c)
	if now == c.Old {
		return nil
	}
	// What a full disk cannot save here is the torn write that it caused.
	if err != nil && !durable.Full(err) {
		return err
	}
	if !now.Exists {
		return CopyFile(ctx, durable.Create, kept, target, attrs(c.Old))
	}
	return CopyFile(ctx, durable.Overwrite, kept, target, attrs(c.Old))
}

func (p inPlace) clean(c *Change, final State) error {
	target, _, _ := p.paths(c)
	durable.Trim(target)
	return errors.Join(p.file.clean(c, final), removeIfThere(sibling(target, "room")))
}

// CopyFile gives the bytes of one file to write, for another.
func CopyFile(ctx context.Context, write func(string, io.Reader, durable.Attrs) error, from, to string, a durable.Attrs) error {
	r, err := OpenFile(from)
	if err != nil {
		return err
	}
	defer r.Close()
	return write(to, Paced(ctx, r), a)
}
