package block

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"holdfast/internal/blocks"
	"holdfast/internal/durable"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/txn"
)

// blockFileLimit bounds a file that holds blocks.
const blockFileLimit = 16 << 20

// blockSwap replaces a file that holds blocks. Unlike a plain swap, its undo keeps the lines that the host has written since.
type blockSwap struct{ node.Base }

// blockDetail is what an undo needs, if the host has changed its own lines in the meantime.
type blockDetail struct {
	IDs     []string `json:"ids"`
	InPlace bool     `json:"in_place,omitempty"`
}

func parseBlocks(path string, open txn.Content) (*blocks.File, error) {
	data, err := driver.ReadContent(open, blockFileLimit+1)
	if len(data) > blockFileLimit {
		return nil, &durable.LimitError{Name: path, Limit: blockFileLimit}
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	text, err := blocks.Parse(string(data))
	if err != nil {
		err = report.Hint(fmt.Errorf("the markers in %s are damaged: %w", path, err), "mend them by hand, or delete the block's markers and lines")
	}
	return text, err
}

// how returns the driver that writes the file, which is in place if it is mounted, as /etc/hosts is in a container.
func (b blockSwap) how(c *txn.Change) (txn.Driver, blockDetail) {
	detail, _ := driver.DetailOf[blockDetail](c) // it may have none
	if detail.InPlace {
		return node.InPlace(b), detail
	}
	return b.Swap, detail
}

func (b blockSwap) Keep(ctx context.Context, c *txn.Change) error {
	how, _ := b.how(c)
	return how.Keep(ctx, c)
}

func (b blockSwap) Set(ctx context.Context, c *txn.Change) error {
	how, detail := b.how(c)
	err := how.Set(ctx, c)
	if target, staged, _ := b.Paths(c); err == nil && detail.InPlace {
		// From here on, what differs from the new text is the host's edit, and not a torn write.
		err = durable.Rename(staged, node.Sibling(target, "set"))
	}
	return err
}

// Restore puts the old blocks back. If the host has written to the file since the commit, its lines stay.
func (b blockSwap) Restore(ctx context.Context, c *txn.Change) error {
	how, detail := b.how(c)
	target, staged, kept := b.Paths(c)
	now, err := driver.ReadFile(ctx, target)
	edited := err == nil && now.Exists && now.SHA256 != c.Old.SHA256 && now.SHA256 != c.New.SHA256
	if edited && len(detail.IDs) > 0 && (node.Exists(kept) || !c.Old.Exists) && (!detail.InPlace || node.Exists(node.Sibling(target, "set"))) {
		text, errNow := parseBlocks(c.Target, driver.Opener(target))
		old, errOld := parseBlocks(c.Target, driver.Opener(kept))
		if errNow == nil && errOld == nil {
			for _, id := range detail.IDs {
				if old.Block(id) == "" {
					text.Remove(id, false)
				} else {
					text.Set(id, old.Block(id), strings.HasPrefix(old.String(), old.Block(id)))
				}
			}
			// The merged text takes the place of the old file. If there is no room for it, the edit is saved instead.
			merged := *c
			merged.Old, merged.New = now, now
			if c.Old.Exists && driver.Attrs(now) == driver.Attrs(c.New) { // the host has left the permissions alone
				merged.Old = c.Old
			}
			a := driver.Attrs(merged.Old)
			a.XattrsFrom = target
			merged.Old.SHA256 = release.Hash([]byte(text.String()))
			if durable.RemoveIfThere(staged) == nil && durable.Create(staged, strings.NewReader(text.String()), a) == nil && durable.Rename(staged, kept) == nil {
				c = &merged
			}
		}
	}
	if err := durable.RemoveIfThere(node.Sibling(target, "set")); err != nil {
		return err
	}
	return how.Restore(ctx, c)
}

// Look takes a file that is neither old nor new for the old blocks among lines that the host has written since.
func (b blockSwap) Look(ctx context.Context, c *txn.Change) string {
	now, err := driver.ReadPath(ctx, b.Sys.Host.Path(c.Target))
	if err == nil && now.Exists && now.SHA256 != c.Old.SHA256 && now.SHA256 != c.New.SHA256 {
		return ""
	}
	return b.Swap.Look(ctx, c)
}

func (b blockSwap) Clean(c *txn.Change, stands bool) error {
	how, _ := b.how(c)
	return errors.Join(how.Clean(c, stands), durable.RemoveIfThere(node.Sibling(b.Sys.Host.Path(c.Target), "set")))
}
