package block

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/kinds/block/blocks"
	"holdfast/reconcile/internal/txn"
)

// blockFileLimit bounds a file that holds blocks.
const blockFileLimit = 16 << 20

// blockSwap replaces a file that holds blocks. Unlike a plain swap,
// its undo keeps the lines that the host has written since.
type blockSwap struct{ node.Base }

// blockDetail is what an undo needs, if the host has changed its own lines in the meantime.
type blockDetail struct {
	IDs     []string `json:"ids"`
	InPlace bool     `json:"in_place,omitempty"`
}

func detailOf(c *txn.Change) blockDetail {
	detail, _ := driver.DetailOf[blockDetail](c) // it may have none
	return detail
}

func parseBlocks(path string, open txn.Content) (*blocks.File, error) {
	data, err := driver.ReadContent(open, blockFileLimit+1)
	if len(data) > blockFileLimit {
		return nil, &durable.LimitError{Name: path, Limit: blockFileLimit}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	text, err := blocks.Parse(string(data))
	if err != nil {
		damaged := fmt.Errorf("the markers in %s are damaged: %w", path, err)
		return nil, report.Hint(damaged, "mend them by hand, or delete the block's markers and lines")
	}
	return text, nil
}

// writer returns the driver that writes the file, which is in place if it is mounted, as /etc/hosts is in a container.
func (b blockSwap) writer(c *txn.Change) txn.Driver {
	if detailOf(c).InPlace {
		return node.InPlace(b)
	}
	return b.Swap
}

// writtenMarker names the file that is there once a write in place is complete.
// From then on, what differs from the new text is the host's edit, and not a torn write.
func writtenMarker(target string) string { return node.Sibling(target, "set") }

func (b blockSwap) Keep(ctx context.Context, c *txn.Change) error { return b.writer(c).Keep(ctx, c) }

func (b blockSwap) Set(ctx context.Context, c *txn.Change) error {
	if err := b.writer(c).Set(ctx, c); err != nil {
		return err
	}
	if !detailOf(c).InPlace {
		return nil
	}
	target, staged, _ := b.Paths(c)
	return durable.Rename(staged, writtenMarker(target))
}

// Restore puts the old blocks back. If the host has written to the file since the commit, its lines stay.
func (b blockSwap) Restore(ctx context.Context, c *txn.Change) error {
	target, _, _ := b.Paths(c)
	now, err := driver.ReadFile(ctx, target)
	if err == nil && editedSince(c, now) && b.canMerge(c) {
		// If the merge fails, as it does on a full disk, the edit is saved instead.
		if merged, err := b.merge(c, now); err == nil {
			c = merged
		}
	}
	if err := durable.RemoveIfThere(writtenMarker(target)); err != nil {
		return err
	}
	return b.writer(c).Restore(ctx, c)
}

// editedSince reports whether a file is neither the change's old one nor its new one.
func editedSince(c *txn.Change, now txn.State) bool {
	return now.Exists && now.SHA256 != c.Old.SHA256 && now.SHA256 != c.New.SHA256
}

// canMerge reports whether the change was written whole, and its old blocks are still known.
func (b blockSwap) canMerge(c *txn.Change) bool {
	detail := detailOf(c)
	target, _, kept := b.Paths(c)
	if len(detail.IDs) == 0 {
		return false
	}
	if c.Old.Exists && !durable.Present(kept) {
		return false
	}
	return !detail.InPlace || durable.Present(writtenMarker(target))
}

// merge puts the old blocks among the lines that the file has now, and keeps the
// result in the place of the old file. It returns the change whose undo brings that back.
func (b blockSwap) merge(c *txn.Change, now txn.State) (*txn.Change, error) {
	target, staged, kept := b.Paths(c)
	text, err := parseBlocks(c.Target, driver.Opener(target))
	if err != nil {
		return nil, err
	}
	old, err := parseBlocks(c.Target, driver.Opener(kept))
	if err != nil {
		return nil, err
	}
	places := old.Places()
	for _, id := range detailOf(c).IDs {
		if lines := old.Block(id); lines != "" {
			text.Set(id, lines, places)
		} else {
			text.Remove(id, false)
		}
	}

	merged := *c
	merged.Old = now
	merged.New = now
	if c.Old.Exists && driver.Attrs(now) == driver.Attrs(c.New) { // the host has left the permissions alone
		merged.Old = c.Old
	}
	merged.Old.SHA256 = release.Hash([]byte(text.String()))
	attrs := driver.Attrs(merged.Old)
	attrs.XattrsFrom = target
	if err := durable.RemoveIfThere(staged); err != nil {
		return nil, err
	}
	if err := durable.Create(staged, strings.NewReader(text.String()), attrs); err != nil {
		return nil, err
	}
	if err := durable.Rename(staged, kept); err != nil {
		return nil, err
	}
	return &merged, nil
}

// Look takes a file that is neither old nor new for the old blocks among lines that the host has written since.
func (b blockSwap) Look(ctx context.Context, c *txn.Change) string {
	now, err := driver.ReadPath(ctx, b.Sys.Host.Path(c.Target))
	if err == nil && editedSince(c, now) {
		return ""
	}
	return b.Swap.Look(ctx, c)
}

// Clean does all of its work, even if a part fails.
func (b blockSwap) Clean(c *txn.Change, stands bool) error {
	swapErr := b.writer(c).Clean(c, stands)
	markerErr := durable.RemoveIfThere(writtenMarker(b.Sys.Host.Path(c.Target)))
	return errors.Join(swapErr, markerErr)
}
