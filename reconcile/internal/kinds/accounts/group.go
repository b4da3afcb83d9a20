package accounts

import (
	"cmp"
	"context"
	"errors"

	"holdfast/internal/host/account"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// groups makes local groups. It never deletes one, even when a release drops it,
// since files may carry its number. It renames only a leftover.
type groups struct{ accounts }

// NewGroups returns the driver of groups.
func NewGroups(v driver.View) driver.Driver { return &groups{accounts{View: v, kind: manifest.Group}} }

func (g *groups) Compare(_ context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	spec := w.Surface.Spec.(*manifest.GroupSpec)
	m := recall(known)
	drift := known != nil && !m.Abandoned
	found, err := g.identify(spec.Name, spec.GID, &m)
	if err == nil && found.Exists {
		err = g.recallNote(spec.Name, &m)
	}
	o := driver.Outcome{Entry: g.entry(w.Target, m), Watch: account.GroupFile}
	if found.Exists || err != nil {
		return o, err
	}
	to := account.State{Exists: true, System: spec.System}
	if m.ID != "" {
		to.Fields = account.Fields{account.ID: m.ID}
	}
	o.Steps = []*driver.Step{g.step(order.System, w.Target, found, to)}
	o.Steps[0].Drift = drift
	return o, nil
}

// recallNote adds to m what a note says: that holdfast made the group, in a converge that was undone.
func (g *groups) recallNote(name string, m *memory) error {
	note, err := g.notes().Read(noteName(g.kind, name))
	if err != nil || note == "" {
		return err
	}
	g.noted = append(g.noted, noteName(g.kind, name))
	if note == m.ID {
		m.MadeBy = cmp.Or(m.MadeBy, g.Release().Dir)
	}
	return nil
}

// Drop remembers only a group that a rollback abandons.
func (g *groups) Drop(_ context.Context, e record.Entry) (driver.Outcome, error) {
	m := recall(&e)
	if !m.Abandoned && !g.abandons(m) {
		return driver.Outcome{}, nil
	}
	m.Abandoned = true
	kept := g.entry(e.Target, m)
	kept.Surface = e.Surface
	return driver.Outcome{Entry: kept}, nil
}

func (g *groups) Set(ctx context.Context, c *txn.Change) error {
	if err := g.displace(ctx, c); err != nil {
		return err
	}
	return account.SetGroup(ctx, g.name(c.Target), accountState(c.New))
}

// Restore keeps a group that the change has made, since files may carry its number.
func (g *groups) Restore(ctx context.Context, c *txn.Change) error {
	name := g.name(c.Target)
	old := accountState(c.Old)
	if old.Exists {
		return account.SetGroup(ctx, name, old)
	}
	if len(old.Displaced) > 0 {
		return g.reinstate(ctx, c)
	}
	err := account.DropHalfMadeGroup(ctx, name)
	if err != nil && !errors.Is(err, account.ErrInUse) {
		return err
	}
	return g.noteGroup(name)
}
