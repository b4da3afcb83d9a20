// Package kernel holds the drivers of what the running kernel keeps: nftables tables and settings.
package kernel

import (
	"context"

	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// reader returns the state of a table or a kernel setting.
type reader func(ctx context.Context, target string) (txn.State, error)

// compareKernel compares something that the kernel holds. The kernel spells rules and
// numbers its own way, so the record has both the hash of what it was given, as the
// seed, and the hash of what it then listed. A listing is compared with a listing.
func compareKernel(ctx context.Context, v driver.View, w *driver.Want, known *record.Entry, read reader) (o driver.Outcome, st *driver.Step, err error) {
	if !v.Sys.Live() {
		return o, nil, driver.Skipped(w.Surface.Network().Applier + " " + w.Surface.Network().Scope)
	}
	live, err := read(ctx, w.Target)
	if err != nil {
		return o, nil, err
	}
	o.Entry = driver.NewEntry(w, known, live)
	o.Entry.Seed = w.SHA256
	st = driver.ContentStep(v, w, known, live, txn.State{Exists: true, SHA256: w.SHA256})
	st.Settle = func(ctx context.Context, e *record.Entry) error {
		now, err := read(ctx, e.Target)
		e.SHA256 = now.SHA256
		return err
	}
	if live.Exists && (live.SHA256 == w.SHA256 || known != nil && known.Seed == w.SHA256 && known.SHA256 == live.SHA256) {
		o.Entry.SHA256 = live.SHA256
	} else {
		o.Steps = []*driver.Step{st}
	}
	return o, st, nil
}
