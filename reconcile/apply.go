package reconcile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

const (
	// lockLimit is how long to wait for another converge, which may be pulling images.
	lockLimit      = 30 * time.Minute
	prepareTimeout = 10 * time.Minute
)

// errReplan asks for a new plan: a round or a prepare command has changed the host, or a surface with fail_soft has failed.
var errReplan = errors.New("plan again")

// converge is one call of Apply.
type converge struct {
	*session
	Options
	tx     *txn.Txn
	before survey
	// fingerprint is that of the plan that was made before anything changed.
	fingerprint string
}

// Apply makes the host equal to the release, or leaves it as it was. One runs
// at a time on a host; others wait. Cancelling ctx never leaves half a change.
func Apply(ctx context.Context, o Options) (Result, error) {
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
	c := &converge{session: s, Options: o, tx: txn.New(s.sys)}
	p, err := c.run(ctx)
	undone := err != nil && c.tx.Committing()
	if err != nil {
		if undoErr := c.tx.Undo(ctx); undoErr != nil {
			undone, err = false, report.BlameHost(fmt.Errorf("%w; and %w: %w", err, ErrUnfinished, undoErr))
		} else if err = blameShutdown(ctx, s.sys, blame(ctx, s, o.Reachable, err)); ctx.Err() != nil && p != nil {
			err = report.BlameHost(fmt.Errorf("interrupted: %w", err))
		}
	}
	result := s.result(p, false)
	result.Undone, result.Fingerprint = undone, c.fingerprint
	return result, err
}

// run recovers, and then plans and makes one round after another. It returns the last plan.
func (c *converge) run(ctx context.Context) (p *plan.Plan, err error) {
	if c.Proceed != nil {
		if err := c.Proceed(); err != nil {
			return nil, err
		}
	}
	if err := recoverEarlier(ctx, c.sys); err != nil {
		return nil, fmt.Errorf("an earlier converge was interrupted, and %w: %w", ErrUnfinished, err)
	}
	if c.past, err = plan.Begin(c.request); err != nil {
		return nil, err
	}
	// Each further plan follows a round, a prepare or a softened surface, so this ends.
	for err = errReplan; errors.Is(err, errReplan); {
		if err = c.tx.Unstage(); err == nil {
			p, err = plan.Build(ctx, c.request, c.past)
		}
		if err == nil {
			err = c.round(ctx, p)
		}
	}
	if err == nil && c.past.Release != nil {
		p.Drivers.Finish(ctx)
	}
	return p, err
}

// round makes a plan's next round: it prepares, surveys, stages and commits.
func (c *converge) round(ctx context.Context, p *plan.Plan) (err error) {
	round := p.NextRound()
	steps, last := round.Steps, round.Last
	first := !c.tx.Committing()
	if first {
		// Appliers run on every converge. The other actions run only after a change.
		owed := slices.ContainsFunc(p.Actions, func(a system.Action) bool { return a.Op != system.OpApply })
		if len(steps) == 0 && !owed && (c.past.Release == nil || !p.Next.Differs(&c.past.Installed)) {
			for _, a := range p.Actions {
				if err := (&system.Actor{Sys: c.sys}).Act(ctx, a, nil); err != nil {
					return err
				}
			}
			return nil
		}
		if c.fingerprint = p.Fingerprint(); c.fingerprint == c.Refuse {
			return ErrRepeat
		}
	}
	if err := c.prepare(ctx, p, round); err != nil {
		return err
	}
	for _, st := range steps {
		if st.Postponed != nil { // no earlier round is left that could mend the error
			return c.failed(st.Surface, st.Postponed)
		}
	}
	if first {
		c.before, err = takeSurvey(ctx, p, c.Options)
	} else {
		_, err = c.before.addServices(ctx, p)
	}
	if err != nil {
		return err
	}
	if last && c.past.Release != nil {
		// The record is written as the last change, so that an undo restores it with the rest.
		c.before.complete(p)
		st, err := driver.RecordStep(ctx, p.View, func() (io.ReadCloser, error) {
			// Only now is it known how the kernel spells the rules and settings that it was given.
			err := p.Settle(context.WithoutCancel(ctx), p.Steps)
			data, encodeErr := p.Next.Encode(&c.past.Installed)
			return txn.Memory{Reader: bytes.NewReader(data)}, cmp.Or(err, encodeErr)
		})
		if err != nil {
			return err
		}
		steps = append(slices.Clip(steps), st)
	}
	if err := c.stage(ctx, p, steps, last); err != nil {
		return err
	}
	if err := c.permit(ctx, p); err != nil {
		return err
	}
	// Cancelling does not interrupt a commit or its actions. It only interrupts the wait for the health checks.
	if err := c.tx.Commit(context.WithoutCancel(ctx), last); err != nil {
		return err
	} else if last {
		return c.finish(ctx, p)
	}
	err = p.Settle(ctx, steps)
	c.past.Advance(steps, &p.Next)
	p.Steps = p.Steps[len(steps):]
	return cmp.Or(err, errReplan)
}

// permit asks whether the converge may begin to change the host.
func (c *converge) permit(ctx context.Context, p *plan.Plan) error {
	if c.Permit == nil || c.tx.Committing() || p.View.RollingBack() {
		return nil
	}
	return report.BlameHost(c.Permit(ctx))
}

// failed returns the error to stop with, or errReplan if the rest can go on without the surface.
func (c *converge) failed(s *manifest.Surface, err error) error {
	if shared, ok := errors.AsType[*driver.SurfaceError](err); ok {
		s = shared.Surface
		if shared.Wait && !c.past.Waiting[s.ID] {
			c.past.Waiting[s.ID] = true
			return errReplan
		}
	}
	if c.past.Soften(s, err) {
		return errReplan
	} else if s != nil {
		err = fmt.Errorf("%s: %w", s.ID, err)
	}
	return err
}

// prepare fetches what the plan needs, and runs the round's prepare commands. Those
// may install the very files that were just compared, so a new plan follows them.
func (c *converge) prepare(ctx context.Context, p *plan.Plan, round plan.Round) (again error) {
	fetched := map[string]bool{}
	for i, st := range slices.Concat(p.Downloads, p.Steps) {
		// Nothing can be fetched from a source that is not in place yet, or that a prepare is about to add.
		unprepared := st.Surface != nil && slices.Contains(p.Unprepared, st.Surface.Whole())
		ready := !round.BeforeFetching && !unprepared
		if st.Fetch != nil && !fetched[st.Target] && (ready || i < len(p.Downloads)) {
			fetched[st.Target] = true
			if err := st.Fetch(ctx); err != nil {
				return c.failed(st.Surface, err)
			}
		}
	}
	for _, s := range p.Unprepared {
		if round.Last || slices.ContainsFunc(round.Steps, func(st *driver.Step) bool { return st.Op != "" && st.Surface != nil && st.Surface.Whole() == s }) {
			if len(c.past.Prepared) == 0 {
				if err := c.permit(ctx, p); err != nil {
					return err
				}
			}
			c.past.Prepared[s.ID], again = true, errReplan
			err := c.sys.Shell(report.During(ctx, "running the prepare command of "+s.ID), s.Prepare, cmp.Or(s.Timeout, prepareTimeout), s.Secret)
			if c.sys.FreeDaemons(ctx); err != nil {
				return c.failed(s, fmt.Errorf("prepare failed: %w", err))
			}
		}
	}
	return again
}

// stage writes the journal and the candidates, runs the validators on them, and saves the content that holdfast did not write.
func (c *converge) stage(ctx context.Context, p *plan.Plan, steps []*driver.Step, last bool) error {
	j := txn.Journal{Actions: p.Actions, Units: c.before.units, Release: c.sys.Dir, SecretKeys: slices.Concat(p.Next.SecretKeys, p.Next.Hidden)}
	// The later of two variables wins, so the commands of an undo see the values of the old files.
	j.Env = slices.Concat(p.Values.Public(), c.past.Installed.Env)
	j.Encrypted = slices.Concat(p.Next.Encrypted, c.past.Installed.Encrypted)
	c.sys.Restored = oldSecrets(c.sys, j.SecretKeys, j.Encrypted)
	var surfaces []*manifest.Surface
	for _, st := range steps {
		if st.Driver != "" {
			j.Changes, surfaces = append(j.Changes, &st.Change), append(surfaces, st.Surface)
		}
	}
	if i, err := c.tx.Stage(ctx, j); i >= 0 {
		return c.failed(surfaces[i], err)
	} else if err != nil {
		return err
	}
	for _, st := range steps {
		if st.Judged && st.Surface.Validate != "" && !c.NoActions {
			if err := judge(ctx, p.View, st); err != nil {
				return c.failed(st.Surface, err)
			}
		}
	}
	if last {
		if err := system.PullImages(ctx, c.sys, p.Actions, c.before.units, p.StagedFiles()); err != nil {
			return err
		}
	}
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	notes := make([]Finding, len(steps))
	for i, st := range steps {
		if st.Save != nil {
			group.Go(func() (err error) { notes[i], err = st.Save(ctx); return err })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	c.sys.Note(notes...)
	return nil
}

// finish makes the changes permanent, if the host is healthy and can still be reached.
func (c *converge) finish(ctx context.Context, p *plan.Plan) error {
	for _, check := range p.Next.Checks {
		if slices.Contains(c.before.failing, check.ID) {
			c.sys.Note(report.Warnf("check-excused", "health check %s was failing before this change, so it did not judge it", check.ID))
		}
	}
	if rel := c.past.Release; rel != nil && !c.NoActions && len(shown(slices.Concat(c.past.Made, p.Steps), false)) > 0 {
		declared := p.Next.Checks
		if p.Next.Reboot.ForRelease && p.Next.Reboot.Due() {
			// A new check may test something that only changes with the reboot, so only the installed checks run now.
			declared = slices.DeleteFunc(slices.Clone(declared), func(check health.Check) bool { return !slices.Contains(c.past.Installed.Checks, check) })
		}
		checks := excusing(slices.Concat(declared, c.before.monitor.Watching(c.before.watch, nil)), c.before.failing)
		if err := c.before.monitor.AwaitHealth(ctx, checks, rel.Manifest.Health.Timeout, len(c.past.Made) > 0 || slices.ContainsFunc(p.Actions, c.sys.Runs)); err != nil {
			return err
		}
	}
	if c.before.reachable {
		if err := c.Reachable(ctx); err != nil {
			return cutOff{err}
		}
	}
	err := c.tx.Finish()
	if err == nil && c.past.Release != nil {
		c.past.Installed.Reboot = p.Next.Reboot
		surface.PruneCache(c.sys.Host, p.Next.Cache)
	}
	return err
}
