package paths

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// link keeps a symbolic link pointing at its target. That of a link in a copied directory is the want's Data.
type link struct {
	node.Base
	// copied holds the links of this plan that come from copied directories.
	copied map[string]bool
}

func (l link) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	live, err := l.Live(ctx, w.Target)
	if err != nil {
		return driver.Outcome{}, err
	}
	wanted := txn.State{Exists: true, Mode: unix.S_IFLNK | 0o777, UID: -1, GID: -1, Text: string(w.Data)}
	if spec, declared := w.Surface.Spec.(*manifest.LinkSpec); declared {
		wanted.Text = spec.Target
	} else {
		l.copied[w.Target] = true
	}
	if driver.SameContent(live, wanted) {
		wanted = live
	}
	if err := l.Own(w.Surface, &wanted); err != nil {
		return driver.Outcome{}, err
	}
	return l.Plan(ctx, w, known, live, wanted, false)
}

// Complete refuses a target below a copied link, by whatever name the two have come together.
func (l link) Complete(context.Context, driver.Draft) (driver.Addition, error) {
	if len(l.copied) == 0 {
		return driver.Addition{}, nil
	}
	for target, id := range l.Claims() {
		for dir := range driver.DirsAbove(txn.PathOf(target)) {
			if l.copied[dir] && l.ClaimedBy(dir) != "" {
				const format = "%s: %s would be written through %s, a link of the surface %s"
				err := fmt.Errorf(format, id, target, dir, l.ClaimedBy(dir))
				return driver.Addition{}, report.BlameRelease(err)
			}
		}
	}
	return driver.Addition{}, nil
}
