package paths

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"

	"holdfast/internal/base/layout"
	"holdfast/internal/release/manifest"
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
	inTree := w.Surface.Synced().Exclusive
	wasExclusive := recallDirectory(a.Known(filepath.Dir(w.Target))).exclusive
	if inTree {
		wasExclusive = a.Known(driver.TreeTarget(w.Surface)) != nil
	}
	if known == nil && wasExclusive && !a.isOriginal(w.Target, live) {
		// What turns up once the directory is exclusive is drift. It is saved, but does not come back.
		known = &record.Entry{}
	}
	o, err := a.Plan(ctx, w, known, live, txn.State{}, inTree)
	dropped := known != nil && driver.Recorded(known).Exists()
	if dropped && len(o.Steps) > 0 {
		for _, action := range known.Actions {
			if action.Op != system.OpEnable {
				o.Steps[0].Actions = append(o.Steps[0].Actions, action)
			}
		}
	}
	o.Watch = ""
	if o.Entry.Original == nil {
		o.Entry = record.Entry{} // there is nothing to bring back
	}
	return o, err
}

// isOriginal reports whether an unrecorded path in an exclusive directory was there before holdfast all the same:
// it has come back with its directory in this converge, or is a directory from which originals have been taken.
func (a absent) isOriginal(target string, live txn.State) bool {
	broughtBack := func(st driver.Step) bool {
		return st.New.IsDir() && !st.Old.IsDir() && layout.Within(target, st.Target)
	}
	if a.Made().Any(broughtBack) {
		return true
	}
	if !live.IsDir() {
		return false
	}
	for e := range a.InstalledEntries() {
		if e.Original != nil && layout.Within(e.Target, target) {
			return true
		}
	}
	return false
}
