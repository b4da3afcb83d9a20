package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/txn"
)

// lockLimit is how long to wait for another converge, which may be pulling images.
const lockLimit = 30 * time.Minute

// Apply makes the host equal to the release, or leaves it as it was. One runs
// at a time on a host; others wait. Cancelling ctx never leaves half a change.
func Apply(ctx context.Context, o Options) (Result, error) {
	o.Supervisor = o.supervisor()
	s, err := open(o)
	if err != nil {
		return s.result(nil, false), err
	}
	defer s.sys.Close()
	report.Step(ctx, "waiting for another converge", lockLimit)
	limited, cancel := context.WithTimeout(ctx, lockLimit)
	defer cancel()
	unlock, err := durable.Lock(limited, s.sys.Host.Run("converge.lock"))
	if err != nil {
		return s.result(nil, false), err
	}
	defer unlock()
	report.Step(ctx, "planning", time.Minute)
	if o.Supervisor.Proceed != nil {
		if err := o.Supervisor.Proceed(); err != nil {
			return s.result(nil, false), err
		}
	}
	recovered, err := recoverEarlier(ctx, s.sys)
	if err != nil {
		return s.result(nil, false), fmt.Errorf("an earlier converge was interrupted, and %w: %w", ErrUnfinished, err)
	}
	recovered = append(recovered, takeNoted(&s.sys.Findings)...)

	c := &converge{session: s, Options: o, tx: txn.New(s.sys)}
	p, err := c.run(ctx, nil)
	result := c.outcome(p)
	if err == nil && c.mayCatchUp(p) {
		p, result = c.catchUp(ctx, p, result)
	}
	judgeData(ctx, c, p, err, &result)
	found := c.findDifferences(ctx, p, err)
	result.Findings = slices.DeleteFunc(result.Findings, func(f Finding) bool { return f.Code == report.StillDiffers })
	result.Findings = append(result.Findings, c.keepDifferences(ctx, p, err, slices.Concat(recovered, found))...)
	result.Differences = differences{}.with(found).messages()
	result.Undone = result.Disturbed && len(found) == 0
	result.Owing = err == nil && len(p.Next.PutOff) > 0
	if err != nil && len(found) > 0 {
		err = fmt.Errorf("%w; and after the undo, %s", err, NameDifferences(result.Differences))
	}
	return result, err
}

// mayCatchUp reports whether a rollback may have put something off, and nobody is waiting for an edit to be made.
func (c *converge) mayCatchUp(p *plan.Plan) bool {
	edits := len(c.Set) + len(c.SetSecrets) + len(c.RestoreData)
	putOff := c.goingBack || len(p.Next.PutOff) > 0
	return putOff && !c.NoActions && edits == 0
}

// catchUp tries the prepare commands that a rollback has put off. If any works, a further converge does that surface's actions.
// It also follows a rollback whose commands give other answers now that the old files and firewall are back.
func (c *converge) catchUp(ctx context.Context, p *plan.Plan, first Result) (*plan.Plan, Result) {
	var until time.Time
	if c.goingBack { // whoever waits for the rollback must not wait for a command that hangs
		until = time.Now().Add(rollbackPatience)
	}
	worked := c.retryPrepares(ctx, p, until)
	if len(worked) == 0 && !c.fellShort(ctx) {
		return p, c.outcome(p)
	}
	further := &converge{session: &session{sys: c.sys, request: c.request}, Options: c.Options, tx: txn.New(c.sys), goingBack: true}
	next, err := further.run(ctx, worked)
	if err != nil {
		c.sys.Note(report.FromError(report.Warning, "rollback-incomplete", err))
		return p, c.outcome(p)
	}
	c.tx.Differences = append(c.tx.Differences, further.tx.Differences...)
	next.View.Left = append(next.View.Left, p.View.Left...)
	result := further.outcome(next)
	result.Changes = slices.Concat(first.Changes, result.Changes)
	result.Actions = slices.Concat(first.Actions, result.Actions)
	return next, result
}

// findDifferences returns what this converge's undo or rollback has not put back.
func (c *converge) findDifferences(ctx context.Context, p *plan.Plan, fault error) []txn.Difference {
	found := slices.Concat(c.tx.Differences, takeNoted(&c.sys.Findings))
	if fault == nil && c.goingBack {
		found = slices.Concat(found, takeNoted(&p.View.Findings), p.View.Left, c.lookAfterRollback(ctx))
	}
	return found
}

// keepDifferences brings the stored differences up to date, and returns them as findings.
func (c *converge) keepDifferences(ctx context.Context, p *plan.Plan, fault error, found []txn.Difference) []Finding {
	was := readDifferences(c.sys)
	now := was
	if fault == nil && c.past.Release != nil && len(was.Items) > 0 {
		installed := &c.past.Installed
		if arrived := p.Next.Release != installed.Release || p.Next.Manifest != installed.Manifest; arrived && !c.goingBack {
			now = differences{}
		}
		now = now.remaining(ctx, p)
	}
	now = now.with(found)
	findings := now.findings()
	if slices.Equal(now.messages(), was.messages()) {
		return findings
	}
	if err := now.write(c.sys); err != nil {
		findings = append(findings, report.Warnf("leftovers", "cannot store what still differs: %v", err))
	}
	return findings
}
