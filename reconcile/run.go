package reconcile

import (
	"context"
	"fmt"
	"maps"

	"holdfast/internal/report"
	"holdfast/reconcile/internal/plan"
)

// run makes the converge, and undoes it if it fails. caughtUp holds the surfaces whose prepare was put off, and has now worked.
func (c *converge) run(ctx context.Context, caughtUp map[string]bool) (p *plan.Plan, err error) {
	if err := c.begin(); err != nil {
		return nil, err
	}
	c.past.CaughtUp = caughtUp
	maps.Copy(c.past.Prepared, caughtUp)
	if p, err = c.rounds(ctx); err == nil {
		return p, nil
	}
	// The undo may free the very space that was lacking.
	if p != nil && report.ReleaseAtFault(err) {
		err = blameDisk(err, diskFault(ctx, c.sys, c.past.Release, p.Next.Entries, c.before.watch))
	}
	begun := c.tx.Committing()
	if undoErr := c.tx.Undo(ctx); undoErr != nil {
		return p, report.BlameHost(fmt.Errorf("%w; and %w: %w", err, ErrUnfinished, undoErr))
	}
	c.takenBack = begun
	err = blameShutdown(ctx, c.sys, blame(ctx, c.session, c.Reachable, err))
	if ctx.Err() != nil && p != nil {
		err = report.BlameHost(fmt.Errorf("interrupted: %w", err))
	}
	return p, err
}

func (c *converge) outcome(p *plan.Plan) Result {
	result := c.result(p, false)
	result.Disturbed, result.Fingerprint = c.takenBack, c.fingerprint
	return result
}
