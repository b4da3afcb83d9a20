package node

import (
	"context"
	"io"
	"os"

	"holdfast/internal/base/durable"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

// InPlace writes over a file that exists, for one that is bind-mounted
// somewhere. That is not atomic, so it keeps a synced copy.
type InPlace struct{ Base }

func (p InPlace) Keep(ctx context.Context, c *txn.Change) error {
	target, staged, kept := p.Paths(c)
	if err := p.checkUnchanged(ctx, c); err != nil {
		return err
	}
	if err := durable.RemoveIfThere(kept); err != nil {
		return err
	}
	if err := driver.CopyFile(ctx, durable.Create, target, kept, durable.Perm(0o600)); err != nil {
		return err
	}
	// A second copy, at the end of the staged file, holds room for an undo
	// on a filesystem that never writes over a block.
	appendTo := func(path string, r io.Reader, _ durable.Attrs) error { return durable.Append(path, r, 0o600) }
	return driver.CopyFile(ctx, appendTo, kept, staged, durable.Attrs{})
}

func (p InPlace) Set(ctx context.Context, c *txn.Change) error {
	target, staged, kept := p.Paths(c)
	both, err := os.Lstat(staged)
	if err != nil {
		return err
	}
	old, err := os.Lstat(kept)
	if err != nil {
		return err
	}
	overwrite := func(path string, r io.Reader, a durable.Attrs) error {
		return durable.Overwrite(path, io.LimitReader(r, both.Size()-old.Size()), a)
	}
	return driver.CopyFile(ctx, overwrite, staged, target, driver.Attrs(c.New))
}

func (p InPlace) Restore(ctx context.Context, c *txn.Change) error {
	target, staged, kept := p.Paths(c)
	// On a full disk, this makes the room for the old bytes.
	if err := durable.RemoveIfThere(staged); err != nil {
		return err
	}
	now, err := p.beforeRestore(ctx, c)
	switch {
	case now == c.Old:
		return nil
	case err != nil && !durable.Full(err): // what a full disk cannot save here is the torn write that it caused
		return err
	case !now.Exists:
		return driver.CopyFile(ctx, durable.Create, kept, target, driver.Attrs(c.Old))
	}
	return driver.CopyFile(ctx, durable.Overwrite, kept, target, driver.Attrs(c.Old))
}

func (p InPlace) Clean(c *txn.Change, stands bool) error {
	target, _, _ := p.Paths(c)
	durable.Trim(target)
	return p.Base.Clean(c, stands)
}
