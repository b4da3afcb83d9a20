package driver

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// absent keeps a path empty. What it finds there is saved and removed.
type absent struct{ node }

func init() { register(manifest.Absent, func(v *View) Driver { return absent{newNode(v)} }) }

// Locate accepts a path that leads through a file, since nothing can exist there.
func (a absent) Locate(w *Want) (string, error) {
	target, err := a.resolve(w.Target, false)
	if errors.Is(err, syscall.ENOTDIR) {
		return w.Target, nil
	}
	return target, err
}

func (a absent) Compare(ctx context.Context, w *Want, known *record.Entry) (Outcome, error) {
	live, err := a.live(ctx, w.Target)
	if err != nil {
		return Outcome{}, err
	}
	if spec, ok := w.Surface.Spec.(*manifest.AbsentSpec); ok {
		return a.plan(ctx, w, known, live, txn.State{}, spec.Recursive)
	}
	// This is an undeclared file in an exclusive directory, or a file that a release has dropped from one.
	o, err := a.plan(ctx, w, known, live, txn.State{}, false)
	if len(o.Steps) > 0 && known != nil && known.SHA256 != "" {
		o.Steps[0].Actions = slices.DeleteFunc(slices.Clone(known.Actions), func(a system.Action) bool { return a.Op == system.OpEnable })
	}
	if o.Watch = ""; o.Entry.Original == nil {
		o.Entry = record.Entry{} // there is nothing to bring back
	}
	return o, err
}
