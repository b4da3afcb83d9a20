package packages

import (
	"context"
	"encoding/json"
	"errors"

	"holdfast/internal/base/observer"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

// changeOf returns the change to packages that the journal holds, or nil if there is none.
func changeOf(c *txn.Change) (*apt.Change, error) {
	var change *apt.Change
	if err := json.Unmarshal(c.Detail, &change); err != nil {
		return nil, err
	}
	return change, nil
}

func (p *packages) Set(ctx context.Context, c *txn.Change) error {
	defer observer.Begin(ctx, observer.Packages, "a package")()
	defer p.Sys.FreeDaemons(ctx)
	change, err := changeOf(c)
	if change == nil {
		return p.hide(err)
	}
	err = p.host().Apply(report.During(ctx, "changing packages"), change)
	if errors.Is(err, apt.ErrNotSetUp) && p.Repairing() {
		return driver.Stuck{Surfaces: p.release.SurfaceIDs(), Err: p.hide(err)}
	}
	return p.hide(err)
}

func (p *packages) Restore(ctx context.Context, c *txn.Change) error {
	defer observer.Begin(ctx, observer.Packages, "a package")()
	defer p.Sys.FreeDaemons(ctx)
	change, err := changeOf(c)
	if change == nil {
		return p.hide(err)
	}
	return p.hide(p.host().Undo(report.During(ctx, "putting packages back"), change))
}

func (p *packages) Look(_ context.Context, c *txn.Change) string {
	change, _ := changeOf(c) // Restore reports a change that cannot be read
	if change == nil {
		return ""
	}
	return p.host().Look(change)
}

// Clean prunes the cache after an undo.
// It must not do so while an earlier round may still be undone, which needs the cached packages.
func (p *packages) Clean(c *txn.Change, stands bool) error {
	if !stands && !c.Staged && c.Target != droppedTarget {
		p.tidy(true)
	}
	return nil
}

func (p *packages) Finish(context.Context) {
	if p.release != nil {
		p.tidy(false)
	}
}

func (p *packages) tidy(undone bool) {
	if err := p.host().Tidy(undone); err != nil {
		const format = "tidying up after the packages failed, and is left to the next converge: %v"
		p.Sys.Note(report.Warnf("leftovers", format, err))
	}
}
