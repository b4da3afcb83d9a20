package driver

import (
	"cmp"
	"context"
	"errors"

	"holdfast/internal/durable"
	"holdfast/reconcile/internal/txn"
)

// inPlace writes over a file that exists, for one that is bind-mounted
// somewhere. That is not atomic, so it keeps a synced copy.
type inPlace struct{ file }

func init() { register(inPlaceName, func(v *View) Driver { return inPlace{file{newNode(v)}} }) }

func (p inPlace) Keep(ctx context.Context, c *txn.Change) error {
	target, _, kept := p.paths(c)
	if err := p.unchanged(ctx, c); err != nil {
		return err
	}
	// The second copy holds room for an undo on a filesystem that never writes over a block.
	for _, copied := range []string{kept, sibling(target, "room")} {
		if err := cmp.Or(durable.RemoveIfThere(copied), CopyFile(ctx, durable.Create, target, copied, durable.Perm(0o600))); err != nil {
			return err
		}
	}
	return nil
}

func (p inPlace) Set(ctx context.Context, c *txn.Change) error {
	target, staged, _ := p.paths(c)
	return CopyFile(ctx, durable.Overwrite, staged, target, attrs(c.New))
}

func (p inPlace) Restore(ctx context.Context, c *txn.Change) error {
	target, staged, kept := p.paths(c)
	// On a full disk, this makes the room for the old bytes.
	if err := errors.Join(durable.RemoveIfThere(staged), durable.RemoveIfThere(sibling(target, "room"))); err != nil {
		return err
	}
	now, err := p.beforeRestore(ctx, c)
	switch {
	case now == c.Old:
		return nil
	case err != nil && !durable.Full(err): // what a full disk cannot save here is the torn write that it caused
		return err
	case !now.Exists:
		return CopyFile(ctx, durable.Create, kept, target, attrs(c.Old))
	}
	return CopyFile(ctx, durable.Overwrite, kept, target, attrs(c.Old))
}

func (p inPlace) Clean(c *txn.Change, stands bool) error {
	target, _, _ := p.paths(c)
	durable.Trim(target)
	return errors.Join(p.file.Clean(c, stands), durable.RemoveIfThere(sibling(target, "room")))
}
