package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/txn"
)

// A rollback is a converge that nothing of the release can refuse. What fails in it is reported.

const (
	prepareTimeout = 10 * time.Minute
	// rollbackPatience is how long all the prepare commands together may hold up a rollback.
	rollbackPatience = 10 * time.Second
)

// runPrepare runs a surface's prepare command, until the given time at the latest if that is set.
func (s *session) runPrepare(ctx context.Context, surface *manifest.Surface, until time.Time) error {
	timeout := cmp.Or(surface.Timeout, prepareTimeout)
	if !until.IsZero() {
		timeout = min(timeout, time.Until(until).Round(time.Second))
	}
	if timeout <= 0 {
		return fmt.Errorf("prepare was not tried, since others have taken the %s that a rollback waits", rollbackPatience)
	}
	defer s.sys.FreeDaemons(ctx)
	running := report.During(ctx, "running the prepare command of "+surface.ID)
	if err := s.sys.Shell(running, surface.Prepare, timeout, surface.Secret); err != nil {
		return fmt.Errorf("prepare failed: %w", err)
	}
	return nil
}

// retryPrepares runs the prepare commands that a rollback has put off, and returns the surfaces for which they work now.
func (s *session) retryPrepares(ctx context.Context, p *plan.Plan, until time.Time) map[string]bool {
	worked, tried := map[string]bool{}, map[string]bool{}
	for _, item := range p.View.Release.Manifest.Surfaces {
		surface := item.Whole()
		if !slices.Contains(p.Next.PutOff, surface.ID) || tried[surface.ID] || ctx.Err() != nil {
			continue
		}
		tried[surface.ID] = true
		if err := s.runPrepare(ctx, surface, until); err != nil {
			s.sys.Note(report.FromError(report.Warning, "prepare-put-off", fmt.Errorf("%s: %w", surface.ID, err)))
		} else {
			worked[surface.ID] = true
		}
	}
	return worked
}

// planAfresh plans the release against the host as it is now.
func (s *session) planAfresh(ctx context.Context) (*plan.Plan, error) {
	past, err := plan.Begin(s.request)
	if err != nil {
		return nil, err
	}
	return plan.Build(ctx, s.request, past)
}

// fellShort reports whether this converge is a rollback, and has left changes that can be planned now.
func (c *converge) fellShort(ctx context.Context) bool {
	if !c.goingBack {
		return false
	}
	p, err := c.planAfresh(ctx)
	return err == nil && len(shown(p.Steps, false)) > 0
}

// lookAfterRollback plans the release once more, and returns whatever the host does not have of it.
func (s *session) lookAfterRollback(ctx context.Context) (differing []txn.Difference) {
	p, err := s.planAfresh(ctx)
	if err != nil {
		s.sys.Note(report.FromError(report.Warning, "rollback-unchecked", fmt.Errorf("the host could not be compared after the rollback: %w", err)))
		return nil
	}
	for _, st := range p.Steps {
		for _, change := range changesOf(st, false) {
			differing = append(differing, txn.Difference{Message: change.Path + " is not as this release has it", Target: st.Target})
		}
	}
	return differing
}
