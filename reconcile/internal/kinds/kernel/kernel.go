// Package kernel holds the drivers of what the running kernel keeps: nftables tables and settings.
package kernel

import (
	"context"

	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// memory is what the record knows of a table or a setting. The kernel spells
// rules and numbers its own way, so a listing is compared with a listing.
type memory struct {
	// given is the hash of what the kernel was given, and listed the hash of what it then listed.
	given, listed string
	// elements are those that a table's rules put into its dynamic sets.
	elements []string
}

// recall accepts nil.
func recall(e *record.Entry) memory {
	if e == nil {
		return memory{}
	}
	return memory{given: e.Seed, listed: e.SHA256, elements: e.Declared}
}

func (m memory) store(e *record.Entry) {
	e.Seed = m.given
	e.SHA256 = m.listed
	e.Declared = m.elements
}

// Describe names the surface of a table or a setting.
func Describe(w *driver.Want) string {
	network := w.Surface.Network()
	return network.Applier + " " + network.Scope
}

// reader returns the state of a table or a kernel setting.
type reader func(ctx context.Context, target string) (txn.State, error)

// compare compares something that the kernel holds. It returns the target's step even if the outcome does not need it.
func compare(
	ctx context.Context,
	v driver.View,
	w *driver.Want,
	known *record.Entry,
	read reader,
) (driver.Outcome, *driver.Step, error) {
	live, err := read(ctx, w.Target)
	if err != nil {
		return driver.Outcome{}, nil, err
	}
	st := driver.ContentStep(v, w, known, live, txn.State{Exists: true, SHA256: w.SHA256})
	st.Settle = func(ctx context.Context, e *record.Entry) error {
		now, err := read(ctx, e.Target)
		m := recall(e)
		m.listed = now.SHA256
		m.store(e)
		return err
	}

	o := driver.Outcome{Entry: driver.NewEntry(w, known, live)}
	before := recall(known)
	next := memory{given: w.SHA256, listed: w.SHA256, elements: before.elements}
	asLeft := before.given == w.SHA256 && before.listed == live.SHA256
	if live.Exists && (live.SHA256 == w.SHA256 || asLeft) {
		next.listed = live.SHA256
	} else {
		o.Steps = []*driver.Step{st}
	}
	next.store(&o.Entry)
	return o, st, nil
}
