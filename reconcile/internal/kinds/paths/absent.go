package paths

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// absent keeps a path empty. What it finds there is saved and removed.
type absent struct{ node.Base }

// Locate accepts a path that leads through a file, since nothing can exist there.
func (a absent) Locate(w *driver.Want) (string, error) {
	target, err := a.ResolveAbsent(w.Target)
	if errors.Is(err, syscall.ENOTDIR) {
		return w.Target, nil
	}
	return target, err
}

func (a absent) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	live, err := a.Live(ctx, w.Target)
	if err != nil {
		return driver.Outcome{}, err
	}
	if spec, ok := w.Surface.Spec.(*manifest.AbsentSpec); ok {
		return a.Plan(ctx, w, known, live, txn.State{}, spec.Recursive)
	}
	// This is an undeclared file in an exclusive directory, or a file that a release has dropped from one.
	if dir := a.Known(filepath.Dir(w.Target)); known == nil && dir != nil && strings.HasSuffix(dir.Seed, "exclusive") {
		// What turns up once the directory is exclusive is drift. It is saved, but does not come back.
		known = &record.Entry{}
	}
	o, err := a.Plan(ctx, w, known, live, txn.State{}, false)
	if len(o.Steps) > 0 && known != nil && known.SHA256 != "" {
		o.Steps[0].Actions = slices.DeleteFunc(slices.Clone(known.Actions), func(a system.Action) bool { return a.Op == system.OpEnable })
	}
	if o.Watch = ""; o.Entry.Original == nil {
		o.Entry = record.Entry{} // there is nothing to bring back
	}
	return o, err
}
