package accounts

import (
	"context"
	"errors"

	"holdfast/internal/host/account"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// groups makes local groups. It never changes or deletes one that exists, even
// when a release drops it, since files may carry its number.
type groups struct{ accounts }

// NewGroups returns the driver of groups.
func NewGroups(v driver.View) driver.Driver { return &groups{accounts{View: v, kind: manifest.Group}} }

func (g *groups) Compare(_ context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	spec := w.Surface.Spec.(*manifest.GroupSpec)
	m := recall(known)
	exists, err := g.identify(spec.Name, spec.GID, &m)
	o := driver.Outcome{Entry: g.entry(w.Target, m), Watch: account.GroupFile}
	if exists || err != nil {
		return o, err
	}
	to := account.State{Exists: true, System: spec.System}
	if m.ID != "" {
		to.Fields = account.Fields{account.ID: m.ID}
	}
	o.Steps = []*driver.Step{g.step(order.System, w.Target, account.State{}, to)}
	o.Steps[0].Drift = known != nil
	return o, nil
}

func (g *groups) Set(ctx context.Context, c *txn.Change) error {
	return account.SetGroup(ctx, g.name(c.Target), accountState(c.New))
}

// Restore keeps a group that the change has made, for the same reason.
func (g *groups) Restore(ctx context.Context, c *txn.Change) error {
	if c.Old.Exists {
		return account.SetGroup(ctx, g.name(c.Target), accountState(c.Old))
	}
	err := account.DropHalfMadeGroup(ctx, g.name(c.Target))
	if errors.Is(err, account.ErrInUse) {
		return nil
	}
	return err
}
