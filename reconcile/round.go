package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// errReplan asks for a new plan: a round, a prepare or a generate command has changed the
// host, or a surface with fail_soft has failed.
var errReplan = errors.New("plan again")

// converge is one transaction, with all its rounds.
type converge struct {
	*session
	Options
	tx     *txn.Txn
	before baseline
	// fingerprint is that of the plan that was made before anything changed.
	fingerprint string
	// takenBack is set once a commit has been undone.
	takenBack bool
	// goingBack is set in a rollback, and in the converge that catches up with what one has put off.
	goingBack bool
	// patienceEnds is when the prepare commands of a rollback have had their time.
	patienceEnds time.Time
	// stuck, if set, is what the converge before this one has failed on, and this one leaves out.
	stuck *driver.Stuck
	// verdict, if set, judges the change in the place of the release's checks.
	verdict func(context.Context) error
	// bootProtected is set once the boot files may change.
	// leftReboot says that the installed release came with a reboot.
	bootProtected, leftReboot bool
}

// run makes the converge, and undoes it if it fails. caughtUp holds the surfaces
// whose prepare was put off, and has now worked.
func (c *converge) run(ctx context.Context, caughtUp map[string]bool) (p *plan.Plan, err error) {
	if err := c.begin(); err != nil {
		finishEvidence := c.keepEvidence(ctx, err)
		finishEvidence()
		return nil, err
	}
	c.leftReboot = c.past.Installed.Reboot.ForRelease
	if c.stuck != nil {
		c.past.GoOnWithout(*c.stuck)
	}
	c.past.CaughtUp = caughtUp
	maps.Copy(c.past.Prepared, caughtUp)
	earlier := slices.Clone(c.sys.Findings)
	if p, err = c.rounds(ctx); err == nil {
		return p, nil
	}
	// What this try at a rollback could not put back is for the next one to find out.
	c.sys.Findings = slices.DeleteFunc(c.sys.Findings, func(f Finding) bool {
		return f.Code == report.StillDiffers && !slices.Contains(earlier, f)
	})
	// The undo may free the very space that was lacking.
	if p != nil && report.ReleaseAtFault(err) {
		err = blameDisk(err, diskFault(ctx, c.sys, c.past.Release, p.Next.Entries, c.before.watch))
	}
	finishEvidence := c.keepEvidence(ctx, err)
	defer finishEvidence()
	begun := c.tx.Committing()
	if undoErr := c.tx.Undo(ctx); undoErr != nil {
		return p, report.BlameHost(fmt.Errorf("%w; and %w: %w", err, ErrUnfinished, undoErr))
	}
	c.takenBack = begun
	err = blameShutdown(ctx, c.sys, c.blame(ctx, p, err))
	if ctx.Err() != nil && p != nil {
		err = report.BlameHost(fmt.Errorf("interrupted: %w", err))
	}
	return p, err
}

func (c *converge) outcome(p *plan.Plan) Result {
	result := c.result(p, false)
	result.Disturbed = c.takenBack
	result.Fingerprint = c.fingerprint
	return result
}

// rounds plans and makes one round after another. It returns the last plan.
func (c *converge) rounds(ctx context.Context) (p *plan.Plan, err error) {
	// Each further plan follows a round, a prepare, a generate or a softened surface, so this ends.
	for {
		if err := c.tx.Unstage(); err != nil {
			return p, err
		}
		if p, err = plan.Build(ctx, c.request, c.past); err != nil {
			return p, err
		}
		c.goingBack = c.goingBack || p.Planning.RollingBack()
		c.tx.Lenient = c.goingBack
		c.sys.Docker.GoingBack = c.goingBack || c.request.Trials.FallingBack
		err = c.round(ctx, p)
		if errors.Is(err, errReplan) {
			continue
		}
		if err == nil && c.past.Release != nil {
			p.Drivers.Finish(ctx)
		}
		return p, err
	}
}

// round makes a plan's next round: it fetches, prepares, stages and commits.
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
	if err := c.protectBoot(ctx, p); err != nil {
		return err
	}
	if err := c.generateValues(ctx, p, round); err != nil {
		return err
	}
	if err := c.prepare(ctx, p, round); err != nil {
		return err
	}
	if err := c.generateFiles(ctx, p, round); err != nil {
		return err
	}
	for _, st := range round.Steps {
		if st.Postponed != nil { // no earlier round is left that could mend the error
			return c.failed(st.Surface, st.Postponed)
		}
	}
	if err := c.lookBefore(ctx, p); err != nil {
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
	c.rememberSecrets()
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

// rememberSecrets comes before whatever may give a secret to a service, whose log will outlast it.
func (c *converge) rememberSecrets() {
	_ = c.sys.RememberSecrets() // a full disk must not keep a rollback from beginning
}

// isQuiet reports whether there is nothing to change. Appliers run on every
// converge, and other actions only after a change.
func (c *converge) isQuiet(p *plan.Plan) bool {
	owed := slices.ContainsFunc(p.Actions, func(a system.Action) bool { return a.Op != system.OpApply })
	if len(p.Steps) > 0 || owed {
		return false
	}
	return c.past.Release == nil || !p.Next.Differs(&c.past.Installed)
}

func (c *converge) runAppliers(ctx context.Context, p *plan.Plan) error {
	actor := system.Actor{Sys: c.sys, Env: p.Planning.Env}
	for _, a := range p.Actions {
		if err := actor.Act(ctx, a, nil); err != nil {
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
	err := c.Supervisor.Permit(ctx)
	if c.witness != nil {
		c.witness.refused = err != nil
	}
	return report.BlameHost(err)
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
	}
	if s != nil {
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

// prepare runs the round's prepare commands. Those may install the very files that
// were just compared, so a new plan follows them.
func (c *converge) prepare(ctx context.Context, p *plan.Plan, round plan.Round) (again error) {
	for _, s := range p.Unprepared {
		inRound := func(st *driver.Step) bool {
			return (st.Op != "" || st.Prepared) && st.Surface != nil && st.Surface.Whole() == s
		}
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
		c.rememberSecrets()
		c.past.Prepared[s.ID] = true
		again = errReplan
		err := c.runPrepare(ctx, p.Planning.Env, s, c.patienceEnds)
		if err == nil {
			continue
		}
		if !c.goingBack || ctx.Err() != nil {
			return c.failed(s, err)
		}
		c.past.PutOff[s.ID] = true
	}
	return again
}

// lookBefore notes how the host stands before the first round, and how the further
// services do that a later one acts on.
func (c *converge) lookBefore(ctx context.Context, p *plan.Plan) (err error) {
	if c.tx.Committing() {
		_, err = c.before.addServices(ctx, p)
	} else {
		c.before, err = takeBaseline(ctx, p, c.Supervisor)
	}
	p.Planning.Failing = c.before.failing
	return err
}
