package reconcile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// errReplan asks for a new plan: a round or a prepare command has changed the host, or a surface with fail_soft has failed.
var errReplan = errors.New("plan again")

// converge is one transaction, with all its rounds.
type converge struct {
	*session
	Options
	tx     *txn.Txn
	before survey
	// fingerprint is that of the plan that was made before anything changed.
	fingerprint string
	// takenBack is set once a commit has been undone.
	takenBack bool
	// goingBack is set in a rollback, and in the converge that catches up with what one has put off.
	goingBack bool
	// patienceEnds is when the prepare commands of a rollback have had their time.
	patienceEnds time.Time
	// verdict, if set, judges the change in the place of the release's checks.
	verdict func(context.Context) error
}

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
	err = blameShutdown(ctx, c.sys, blame(ctx, c.session, c.Supervisor.Reachable, err))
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

// rounds plans and makes one round after another. It returns the last plan.
func (c *converge) rounds(ctx context.Context) (p *plan.Plan, err error) {
	// Each further plan follows a round, a prepare or a softened surface, so this ends.
	for err = errReplan; errors.Is(err, errReplan); {
		if err = c.tx.Unstage(); err != nil {
			break
		}
		if p, err = plan.Build(ctx, c.request, c.past); err != nil {
			break
		}
		c.goingBack = c.goingBack || p.View.RollingBack()
		c.tx.Lenient = c.goingBack
		err = c.round(ctx, p)
	}
	if err == nil && c.past.Release != nil {
		p.Drivers.Finish(ctx)
	}
	return p, err
}

// round makes a plan's next round: it prepares, surveys, stages and commits.
func (c *converge) round(ctx context.Context, p *plan.Plan) error {
	round := p.NextRound()
	if !c.tx.Committing() {
		if c.isQuiet(p) {
			return c.runAppliers(ctx, p)
		}
		c.fingerprint = p.Fingerprint()
		if c.fingerprint == c.Supervisor.Refuse && !c.goingBack {
			return ErrRepeat
		}
	}
	if err := c.fetch(ctx, p, round); err != nil {
		return err
	}
	if err := c.prepare(ctx, p, round); err != nil {
		return err
	}
	for _, st := range round.Steps {
		if st.Postponed != nil { // no earlier round is left that could mend the error
			return c.failed(st.Surface, st.Postponed)
		}
	}
	if err := c.survey(ctx, p); err != nil {
		return err
	}
	steps, err := c.withRecord(ctx, p, round)
	if err != nil {
		return err
	}
	if err := c.stage(ctx, p, steps, round.Last); err != nil {
		return err
	}
	if err := c.permit(ctx); err != nil {
		return err
	}
	// Cancelling does not interrupt a commit or its actions. It only interrupts the wait for the health checks.
	if err := c.tx.Commit(context.WithoutCancel(ctx), round.Last); err != nil {
		return err
	}
	if round.Last {
		return c.finish(ctx, p)
	}
	err = p.Settle(ctx, steps)
	c.past.Advance(steps, &p.Next)
	p.Steps = p.Steps[len(steps):]
	return cmp.Or(err, errReplan)
}

// isQuiet reports whether there is nothing to change. Appliers run on every converge, and other actions only after a change.
func (c *converge) isQuiet(p *plan.Plan) bool {
	owed := slices.ContainsFunc(p.Actions, func(a system.Action) bool { return a.Op != system.OpApply })
	if len(p.Steps) > 0 || owed {
		return false
	}
	return c.past.Release == nil || !p.Next.Differs(&c.past.Installed)
}

func (c *converge) runAppliers(ctx context.Context, p *plan.Plan) error {
	for _, a := range p.Actions {
		if err := (&system.Actor{Sys: c.sys}).Act(ctx, a, nil); err != nil {
			return err
		}
	}
	return nil
}

// permit asks whether the converge may begin to change the host.
func (c *converge) permit(ctx context.Context) error {
	if c.Supervisor.Permit == nil || c.tx.Committing() || c.goingBack {
		return nil
	}
	return report.BlameHost(c.Supervisor.Permit(ctx))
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

// fetch gets what the plan needs from outside.
func (c *converge) fetch(ctx context.Context, p *plan.Plan, round plan.Round) error {
	fetched := map[string]bool{}
	for i, st := range slices.Concat(p.Downloads, p.Steps) {
		// Nothing can be fetched from a source that is not in place yet, or that a prepare is about to add.
		unprepared := st.Surface != nil && slices.Contains(p.Unprepared, st.Surface.Whole())
		ready := i < len(p.Downloads) || (!round.BeforeFetching && !unprepared)
		if st.Fetch == nil || fetched[st.Target] || !ready {
			continue
		}
		fetched[st.Target] = true
		if err := st.Fetch(ctx); err != nil {
			return c.failed(st.Surface, err)
		}
	}
	return nil
}

// prepare runs the round's prepare commands. Those may install the very files that were just compared, so a new plan follows them.
func (c *converge) prepare(ctx context.Context, p *plan.Plan, round plan.Round) (again error) {
	for _, s := range p.Unprepared {
		inRound := func(st *driver.Step) bool { return st.Op != "" && st.Surface != nil && st.Surface.Whole() == s }
		if !round.Last && !slices.ContainsFunc(round.Steps, inRound) {
			continue
		}
		if len(c.past.Prepared) == 0 {
			if err := c.permit(ctx); err != nil {
				return err
			}
		}
		if c.goingBack && c.patienceEnds.IsZero() {
			c.patienceEnds = time.Now().Add(rollbackPatience)
		}
		c.past.Prepared[s.ID], again = true, errReplan
		err := c.runPrepare(ctx, s, c.patienceEnds)
		switch {
		case err == nil:
		case c.goingBack && ctx.Err() == nil:
			c.past.PutOff[s.ID] = true
		default:
			return c.failed(s, err)
		}
	}
	return again
}

// survey notes how the host stands before the first round, and how the further services do that a later one acts on.
func (c *converge) survey(ctx context.Context, p *plan.Plan) (err error) {
	if c.tx.Committing() {
		_, err = c.before.addServices(ctx, p)
	} else {
		c.before, err = takeSurvey(ctx, p, c.Supervisor)
	}
	return err
}

// withRecord returns a round's steps. The record is written as the last change of all, so that an undo restores it with the rest.
func (c *converge) withRecord(ctx context.Context, p *plan.Plan, round plan.Round) ([]*driver.Step, error) {
	if !round.Last || c.past.Release == nil {
		return round.Steps, nil
	}
	c.before.complete(p)
	st, err := node.RecordStep(ctx, p.View.View(), func() (io.ReadCloser, error) {
		// Only now is it known how the kernel spells the rules and settings that it was given.
		if err := p.Settle(context.WithoutCancel(ctx), p.Steps); err != nil {
			return nil, err
		}
		data, err := p.Next.Encode(&c.past.Installed)
		return txn.Memory{Reader: bytes.NewReader(data)}, err
	})
	return append(slices.Clip(round.Steps), st), err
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
	if err := c.validateAll(ctx, p, steps); err != nil {
		return err
	}
	// A rollback pulls only once the old files and firewall are back.
	if last && !p.View.RollingBack() {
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

// validateAll runs the validators on the staged files.
func (c *converge) validateAll(ctx context.Context, p *plan.Plan, steps []*driver.Step) error {
	for _, st := range steps {
		if !st.Judged || st.Surface.Validate == "" || c.NoActions {
			continue
		}
		err := judge(ctx, p.View, st)
		switch {
		case err == nil:
		case c.goingBack && ctx.Err() == nil:
			c.sys.Note(report.FromError(report.Warning, "rollback-validate", fmt.Errorf("%s goes back although %w", st.Surface.ID, err)))
		default:
			return c.failed(st.Surface, err)
		}
	}
	return nil
}

// finish makes the changes permanent, if the host is healthy and can still be reached. A rollback stands in any case.
func (c *converge) finish(ctx context.Context, p *plan.Plan) error {
	if c.goingBack {
		if err := c.makePermanent(p); err != nil {
			return err
		}
		if err := c.awaitHealth(ctx, p); err != nil && ctx.Err() == nil {
			c.sys.Note(report.FromError(report.Warning, "rollback-unhealthy", fmt.Errorf("after the rollback, %w", err)))
		}
		return nil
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
			c.sys.Note(report.Warnf("check-excused", "health check %s was failing before this change, so it did not judge it", check.ID))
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
	checks := excusing(slices.Concat(declared, c.before.monitor.Watching(c.before.watch, nil)), c.before.failing)
	acted := len(c.past.Made) > 0 || slices.ContainsFunc(p.Actions, c.sys.Runs)
	return c.before.monitor.AwaitHealth(ctx, checks, rel.Manifest.Health.Timeout, acted)
}

func (c *converge) makePermanent(p *plan.Plan) error {
	err := c.tx.Finish()
	if err == nil && c.past.Release != nil {
		c.past.Installed.Reboot = p.Next.Reboot
		surface.PruneCache(c.sys.Host, p.Next.Cache)
	}
	return err
}
