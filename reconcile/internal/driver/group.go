package driver

import (
	"context"
	"errors"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/account"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// groups makes local groups. It never changes one that exists.
type groups struct{ accounts }

func init() {
	register(manifest.Group, func(v *View) Driver { return &groups{accounts{View: v, kind: manifest.Group}} })
}

func (g *groups) Compare(_ context.Context, w *Want, known *record.Entry) (Outcome, error) {
	spec, m := w.Surface.Spec.(*manifest.GroupSpec), recall(known)
	exists, err := g.identify(spec.Name, spec.GID, &m)
	o := Outcome{Entry: g.entry(w.Target, m), Watch: account.GroupFile}
	if exists || err != nil {
		return o, err
	}
	to := account.State{Exists: true, System: spec.System}
	if m.ID != "" {
		to.Fields = account.Fields{account.ID: m.ID}
	}
	o.Steps = []*Step{g.step(order.System, w.Target, account.State{}, to)}
	o.Steps[0].Drift = known != nil
	return o, nil
}

// Drop keeps the group, since files may carry its number, unless it came with a failed trial.
func (g *groups) Drop(_ context.Context, e record.Entry) (Outcome, error) {
	if g.Sys.Host.Rooted() {
		return Outcome{Entry: e}, nil
	}
	numbers, err := g.numbers()
	if err != nil || !g.madeByFailedTrial(recall(&e)) || numbers.Number(g.name(e.Target)) == "" {
		return Outcome{}, err
	}
	from := account.State{Exists: true, Fields: account.Fields{account.ID: numbers.Number(g.name(e.Target))}}
	return Outcome{Steps: []*Step{g.step(order.Drops, e.Target, from, account.State{})}}, nil
}

func (g *groups) Set(ctx context.Context, c *txn.Change) error { return g.set(ctx, c.Target, c.New) }
func (g *groups) Restore(ctx context.Context, c *txn.Change) error {
	return g.set(ctx, c.Target, c.Old)
}

func (g *groups) set(ctx context.Context, target string, to txn.State) error {
	err := account.SetGroup(ctx, g.name(target), accountState(to))
	// Trying again would not help, and failing would keep every later release from converging.
	if errors.Is(err, account.ErrInUse) {
		g.Sys.Note(report.Warnf("dropped-stays", "the group %s stays, because %v", g.name(target), err).Then("remove it if it is not needed"))
		return nil
	}
	return err
}
