// Package driver says what a driver is, and holds what all drivers share. A driver keeps one sort of thing on a
// host: a file, a table, a kernel setting. It reads its target, compares it with what a surface wants, says what
// happens when a release drops it, and sets and restores it.
//
// The drivers themselves are in the packages below kinds, which lists them.
package driver

import (
	"context"
	"errors"

	"holdfast/internal/base/stored"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Driver plans and makes the changes to one sort of target. Embed Idle for the methods that have nothing to do.
type Driver interface {
	txn.Driver
	// Locate returns the one spelling of a wanted target, under which it is claimed and recorded.
	Locate(w *Want) (string, error)
	// Compare changes nothing. known is the target's entry in the record, or nil.
	Compare(ctx context.Context, w *Want, known *record.Entry) (Outcome, error)
	// Drop decides about an entry that no surface claims any more.
	// The outcome has an Entry if it is still to be remembered.
	Drop(ctx context.Context, e record.Entry) (Outcome, error)
	// Complete follows Compare and Drop in every plan, even one with no target of this driver.
	// It may alter the driver's own steps, and add more.
	Complete(ctx context.Context, d Draft) (Addition, error)
	// Support follows Complete, and adds the steps that others need.
	Support(ctx context.Context, d Draft) (Addition, error)
	// Finish follows every converge of a release that stands, even one that changed nothing.
	Finish(ctx context.Context)
}

// Idle does nothing in each method that a driver may not need.
type Idle struct{}

func (Idle) Locate(w *Want) (string, error) { return w.Target, nil }
func (Idle) Compare(context.Context, *Want, *record.Entry) (Outcome, error) {
	return Outcome{}, errors.ErrUnsupported
}
func (Idle) Drop(context.Context, record.Entry) (Outcome, error) { return Outcome{}, nil }
func (Idle) Complete(context.Context, Draft) (Addition, error)   { return Addition{}, nil }
func (Idle) Support(context.Context, Draft) (Addition, error)    { return Addition{}, nil }
func (Idle) Finish(context.Context)                              {}
func (Idle) Stage(context.Context, *txn.Change) error            { return nil }
func (Idle) Keep(context.Context, *txn.Change) error             { return nil }
func (Idle) Set(context.Context, *txn.Change) error              { return nil }
func (Idle) Restore(context.Context, *txn.Change) error          { return nil }
func (Idle) Look(context.Context, *txn.Change) string            { return "" }
func (Idle) Clean(*txn.Change, bool) error                       { return nil }

// Detail encodes a change's Detail. That cannot fail, since details hold only strings, numbers and lists.
func Detail[T any](value T) []byte {
	data, _ := stored.Marshal(&value)
	return data
}

// DetailOf decodes a change's Detail. It fails for a change that has none.
func DetailOf[T any](c *txn.Change) (value T, err error) {
	err = stored.Unmarshal(c.Detail, &value)
	return value, err
}

// NewEntry returns a target's entry. If holdfast has not managed it before, what is there is its original.
func NewEntry(w *Want, known *record.Entry, live txn.State) record.Entry {
	e := record.Entry{
		Driver:   w.Driver,
		Target:   w.Target,
		SHA256:   w.SHA256,
		Private:  w.Private,
		Validate: w.Surface.Validate,
	}
	if known != nil {
		e.Original = known.Original
		e.Declared = known.Declared
	} else if live.Exists && !w.Internal && w.Owner != Service {
		e.Original = &record.Original{State: live}
	}
	return e
}

// NewStep returns the step that takes a target from its live state to the wanted one.
func NewStep(name, target string, live, wanted txn.State) *Step {
	st := &Step{Change: txn.Change{Driver: name, Target: target, Old: live, New: wanted}, Op: "update"}
	if !wanted.Exists {
		st.Op = "remove"
	} else if !live.Exists {
		st.Op = "create"
	}
	return st
}

// ContentStep is NewStep for a target whose content is the want's, and is known by its hash.
func ContentStep(v View, w *Want, known *record.Entry, live, wanted txn.State) *Step {
	st := NewStep(w.Driver, w.Target, live, wanted)
	// With no record to say what the old bytes were, they may be anything.
	wasPrivate := (known != nil && known.Private) || v.RecordDamaged() || v.HoldsSecretBlock(w.Target)
	st.Private = w.Private || wasPrivate
	st.Content = w.Content()
	if known != nil && w.Owner == Release {
		edited := !Recorded(known).Matches(live)
		repairsPermissions := SameContent(live, wanted) && v.Repairing()
		st.Drift = edited || repairsPermissions
	}
	return st
}
