package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/driver"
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
	unlock, err := takeTurn(limited, s.sys.Host)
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

	s.witness = newWitness(ctx, s.sys, o)
	if err := s.beginBoot(ctx, o); err != nil {
		return s.result(nil, false), err
	}

	c := &converge{session: s, Options: o, tx: txn.New(s.sys)}
	return c.apply(s.witness.dpkg.Context(ctx), recovered)
}

// apply runs the converge and what follows from it. recovered is what the undo of an earlier run has not put back.
func (c *converge) apply(ctx context.Context, recovered []txn.Difference) (Result, error) {
	p, err := c.run(ctx, nil)
	stuck, isStuck := errors.AsType[driver.Stuck](err)
	if isStuck && c.takenBack && ctx.Err() == nil {
		recovered = append(recovered, c.tx.Differences...)
		takeNoted(&c.sys.Findings) // the undo's word on what is stuck would outlast it
		c = &converge{session: c.session, Options: c.Options, tx: txn.New(c.sys), stuck: &stuck}
		p, err = c.run(ctx, nil)
	}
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
	result.Owing = err == nil && (len(p.Next.PutOff) > 0 || len(p.Owed) > 0)
	if !errors.Is(err, ErrUnfinished) { // the old boot files stay the default until the undo is finished
		bootErr := c.settleBoot(ctx, p, err == nil, &result)
		if err == nil {
			err = report.BlameHost(bootErr)
		}
	}
	if err != nil && len(found) > 0 {
		err = fmt.Errorf("%w; and after the undo, %s", err, NameDifferences(result.Differences))
	}
	return result, err
}
