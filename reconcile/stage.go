package reconcile

import (
	"bytes"
	"context"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// withRecord returns a round's steps. The record is written as the last change of
// all, so that an undo restores it with the rest.
func (c *converge) withRecord(ctx context.Context, p *plan.Plan, round plan.Round) ([]*driver.Step, error) {
	if !round.Last || c.past.Release == nil {
		return round.Steps, nil
	}
	c.before.complete(p)
	st, err := node.RecordStep(ctx, p.Planning.View(), func() (io.ReadCloser, error) {
		// Only now is it known how the kernel spells the rules and settings that it was given.
		if err := p.Settle(context.WithoutCancel(ctx), p.Steps); err != nil {
			return nil, err
		}
		data, err := p.Next.Encode(&c.past.Installed)
		return txn.Memory{Reader: bytes.NewReader(data)}, err
	})
	return append(slices.Clip(round.Steps), st), err
}

// stage writes the journal and the candidates, runs the validators on them,
// and saves the content that holdfast did not write.
func (c *converge) stage(ctx context.Context, p *plan.Plan, steps []*driver.Step, last bool) error {
	j := c.journalFor(p)
	var surfaces []*manifest.Surface
	for _, st := range steps {
		if st.Driver != "" {
			j.Changes = append(j.Changes, &st.Change)
			surfaces = append(surfaces, st.Surface)
		}
	}
	failed, err := c.tx.Stage(ctx, j, txn.Setting{
		NewEnv:   p.Planning.Env,
		OldEnv:   func(ctx context.Context) system.Env { return c.restoredEnv(ctx, p) },
		Enabling: p.Enabling,
	})
	if failed >= 0 {
		return c.failed(surfaces[failed], err)
	}
	if err != nil {
		return err
	}
	if err := c.validateAll(ctx, p, steps); err != nil {
		return err
	}
	// A rollback pulls only once the old files and firewall are back.
	if last && !p.Planning.RollingBack() {
		if err := c.sys.PullImages(ctx, p.Actions, c.before.units, p.StagedFiles()); err != nil {
			return err
		}
	}
	return c.saveAll(ctx, steps)
}

// journalFor returns a plan's journal, without its changes.
func (c *converge) journalFor(p *plan.Plan) txn.Journal {
	installed := &c.past.Installed
	return txn.Journal{
		Actions:    p.Actions,
		Units:      c.before.units,
		Release:    p.Planning.Env.Dir(),
		SecretKeys: slices.Concat(p.Next.SecretKeys, p.Next.Hidden),
		// The later of two variables wins, so the commands of an undo see the values of the old files.
		Env:       slices.Concat(p.Values.Public(), installed.Env),
		Encrypted: slices.Concat(p.Next.Encrypted, installed.Encrypted),
	}
}

// restoredEnv returns the environment of commands that run once a plan's changes are undone.
func (c *converge) restoredEnv(ctx context.Context, p *plan.Plan) system.Env {
	j := c.journalFor(p)
	return withOldValues(ctx, c.sys, p.Planning.Env, &j)
}

// saveAll saves the content that the steps would replace, and that holdfast did not write.
func (c *converge) saveAll(ctx context.Context, steps []*driver.Step) error {
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	notes := make([]Finding, len(steps))
	for i, st := range steps {
		if st.Save == nil {
			continue
		}
		group.Go(func() (err error) {
			notes[i], err = st.Save(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	c.sys.Note(notes...)
	return nil
}
