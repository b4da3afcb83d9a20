package reconcile

import (
	"context"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/surface"
)

// finish makes the changes permanent, if the host is healthy and can still be reached. A rollback stands in any case.
func (c *converge) finish(ctx context.Context, p *plan.Plan) error {
	if c.goingBack {
		if err := c.makePermanent(p); err != nil {
			return err
		}
		if err := c.awaitHealth(ctx, p); err != nil && ctx.Err() == nil {
			err = fmt.Errorf("after the rollback, %w", err)
			c.sys.Note(report.FromError(report.Warning, "rollback-unhealthy", err))
		}
		return nil
	}
	if err := c.checkBoot(ctx); err != nil {
		return err
	}
	if err := c.awaitHealth(ctx, p); err != nil {
		return err
	}
	if c.before.reachable {
		if err := c.Supervisor.Reachable(ctx); err != nil {
			return cutOff{err}
		}
	}
	return c.makePermanent(p)
}

// awaitHealth waits for the checks that judge the change.
func (c *converge) awaitHealth(ctx context.Context, p *plan.Plan) error {
	if c.verdict != nil {
		return c.verdict(ctx)
	}
	for _, check := range p.Next.Checks {
		if slices.Contains(c.before.failing, check.ID) {
			const excused = "health check %s was failing before this change, so it did not judge it"
			c.sys.Note(report.Warnf("check-excused", excused, check.ID))
		}
	}
	rel := c.past.Release
	if rel == nil || c.NoActions || len(shown(slices.Concat(c.past.Made, p.Steps), false)) == 0 {
		return nil
	}
	declared := p.Next.Checks
	if p.Next.Reboot.ForRelease && p.Next.Reboot.Due() {
		// A new check may test something that only changes with the reboot, so only the installed checks run now.
		isNew := func(check health.Check) bool { return !slices.Contains(c.past.Installed.Checks, check) }
		declared = slices.DeleteFunc(slices.Clone(declared), isNew)
	}
	checks := excusing(slices.Concat(declared, c.before.monitor.Watching(c.before.watch)), c.before.failing)
	acted := len(c.past.Made) > 0 || slices.ContainsFunc(p.Actions, c.sys.Runs)
	return c.before.monitor.AwaitHealth(ctx, p.Planning.Env, checks, rel.Manifest.Health.Timeout, acted)
}

func (c *converge) makePermanent(p *plan.Plan) error {
	err := c.tx.Finish()
	if err == nil && c.past.Release != nil {
		c.past.Installed.Reboot = p.Next.Reboot
		surface.PruneCache(c.sys.Host, p.Next.History.Downloads())
	}
	return err
}
