package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/base/observer"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// A rollback is a converge that nothing of the release can refuse. What fails in it is reported.

const (
	prepareTimeout = 10 * time.Minute
	// rollbackPatience is how long all the prepare commands together may hold up a rollback.
	rollbackPatience = 10 * time.Second
)

// runPrepare runs a surface's prepare command, until the given time at the latest if that is set.
func (s *session) runPrepare(ctx context.Context, env system.Env, surface *manifest.Surface, until time.Time) error {
	timeout := cmp.Or(surface.Timeout, prepareTimeout)
	if !until.IsZero() {
		timeout = min(timeout, time.Until(until).Round(time.Second))
	}
	if timeout <= 0 {
		const late = "prepare was not tried, since others have taken the %s that a rollback waits"
		return fmt.Errorf(late, rollbackPatience)
	}
	defer observer.Begin(ctx, observer.Command, "the prepare command of "+surface.ID)()
	defer s.sys.FreeDaemons(ctx)
	running := report.During(ctx, "running the prepare command of "+surface.ID)
	if err := s.sys.Shell(running, env, surface.Prepare, timeout, surface.Secret); err != nil {
		if errors.Is(context.Cause(ctx), errGaveWay) {
			return errGaveWay
		}
		return fmt.Errorf("prepare failed: %w", err)
	}
	return nil
}

// retryPrepares runs the prepare commands that a rollback has put off, and returns
// the surfaces for which they work now.
func (s *session) retryPrepares(ctx context.Context, p *plan.Plan, until time.Time) map[string]bool {
	worked := map[string]bool{}
	tried := map[string]bool{}
	for _, item := range p.Planning.Release.Manifest.Surfaces {
		surface := item.Whole()
		if !slices.Contains(p.Next.PutOff, surface.ID) || tried[surface.ID] || ctx.Err() != nil {
			continue
		}
		tried[surface.ID] = true
		if err := s.runPrepare(ctx, p.Planning.Env, surface, until); err != nil {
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
		err = fmt.Errorf("the host could not be compared after the rollback: %w", err)
		s.sys.Note(report.FromError(report.Warning, "rollback-unchecked", err))
		return nil
	}
	for _, st := range p.Steps {
		st.Parts = slices.DeleteFunc(st.Parts, func(part *driver.Step) bool { return part.Optional })
		for _, change := range changesOf(st, false) {
			message := change.Path + " is not as this release has it"
			differing = append(differing, txn.Difference{Message: message, Target: st.Target})
		}
	}
	return differing
}

// mayCatchUp reports whether a rollback may have put something off, and nobody is waiting for an edit to be made.
func (c *converge) mayCatchUp(p *plan.Plan) bool {
	edits := len(c.Set) + len(c.SetSecrets) + len(c.RestoreData)
	putOff := c.goingBack || len(p.Next.PutOff) > 0
	return putOff && !c.NoActions && edits == 0
}

// catchUp tries the prepare commands that a rollback has put off. If any works, a
// further converge does that surface's actions.
// It also follows a rollback whose commands give other answers now that the old files and firewall are back.
func (c *converge) catchUp(ctx context.Context, p *plan.Plan, first Result) (*plan.Plan, Result) {
	var until time.Time
	if c.goingBack { // whoever waits for the rollback must not wait for a command that hangs
		until = time.Now().Add(rollbackPatience)
	}
	var worked map[string]bool
	retry := func(ctx context.Context) { worked = c.retryPrepares(ctx, p, until) }
	if c.goingBack {
		retry(ctx)
	} else {
		c.givingWay(ctx, p.Paths, retry)
	}
	if len(worked) == 0 && !c.fellShort(ctx) {
		return p, c.outcome(p)
	}
	again := &session{sys: c.sys, request: c.request}
	further := &converge{session: again, Options: c.Options, tx: txn.New(c.sys), goingBack: true, stuck: c.stuck}
	next, err := further.run(ctx, worked)
	if err != nil {
		c.sys.Note(report.FromError(report.Warning, "rollback-incomplete", err))
		return p, c.outcome(p)
	}
	c.tx.Differences = append(c.tx.Differences, further.tx.Differences...)
	next.Planning.Left = append(next.Planning.Left, p.Planning.Left...)
	result := further.outcome(next)
	result.Changes = slices.Concat(first.Changes, result.Changes)
	result.Actions = slices.Concat(first.Actions, result.Actions)
	return next, result
}
