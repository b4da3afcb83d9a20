package driver

import (
	"context"

	"golang.org/x/sys/unix"

	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// link keeps a symbolic link pointing at its target.
type link struct{ node }

func init() { register(manifest.Link, func(v *View) Driver { return link{newNode(v)} }) }

func (l link) Compare(ctx context.Context, w *Want, known *record.Entry) (Outcome, error) {
	live, err := l.live(ctx, w.Target)
	if err != nil {
		return Outcome{}, err
	}
	wanted := txn.State{Exists: true, Mode: unix.S_IFLNK | 0o777, UID: -1, GID: -1, Text: w.Surface.Spec.(*manifest.LinkSpec).Target}
	if mark(live) == mark(wanted) {
		wanted = live
	}
	return l.plan(ctx, w, known, live, wanted, false)
}
