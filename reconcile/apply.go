package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

const (
	// lockLimit is how long to wait for another converge, which may be pulling images.
	lockLimit      = 30 * time.Minute
	prepareTimeout = 10 * time.Minute
)

// errReplan says that the host has moved on, or that a surface has failed softly.
var errReplan = errors.New("plan again")

// Apply makes the host equal to the release, or leaves it as it was. One runs
// at a time on a host; others wait. Cancelling ctx never leaves half a change.
func Apply(ctx context.Context, o Options) (Result, error) {
	c, err := open(o)
	if err != nil {
		return c.result(nil), err
	}
	defer c.sys.Close()
	unlock, err := c.lock(ctx)
	if err != nil {
		return c.result(nil), err
	}
	defer unlock()
	if o.Proceed != nil {
		if err := o.Proceed(); err != nil {
			return c.result(nil), err
		}
	}
	if err := c.recover(ctx); err != nil {
		return c.result(nil), fmt.Errorf("an earlier converge was interrupted, and %w: %w", ErrUnfinished, err)
	}
	if err := c.load(); err != nil {
		return c.result(nil), err
	}
	// Each further round prepares or softens a surface, so this ends.
	for {
		p := c.newPlan()
		undone, err := false, p.build(ctx)
		if err == nil {
			undone, err = p.apply(ctx)
		}
		if errors.Is(err, errReplan) {
			continue
		}
		result := c.result(p)
		result.Undone = undone
		if err != nil && ctx.Err() != nil {
			err = report.BlameHost(fmt.Errorf("interrupted: %w", err))
		}
		return result, err
	}
}

func (c *converge) lock(ctx context.Context) (func(), error) {
	report.Step(ctx, "waiting for another converge", lockLimit)
	ctx, cancel := context.WithTimeout(ctx, lockLimit)
	defer cancel()
	unlock, err := durable.Lock(ctx, c.host.Run("converge.lock"))
	report.Step(ctx, "planning", time.Minute)
	return unlock, err
}

// apply carries out a plan: prepare, stage, commit, act, check health, record.
func (p *plan) apply(ctx context.Context) (undone bool, err error) {
	recordChanged := p.finishRecord()
	if len(p.steps)+len(p.unprepared) == 0 && !recordChanged && !slices.ContainsFunc(p.actions, isOwed) {
		return false, p.runAppliers(ctx)
	}
	if p.takeFingerprint(); p.fingerprint == p.Refuse {
		return false, ErrRepeat
	}
	if err := p.prepare(ctx); err != nil {
		return false, err
	}
	before, err := p.survey(ctx)
	if err != nil {
		return false, err
	}
	tx, err := p.begin(ctx, before)
	if err == nil {
		err = p.stage(ctx, tx)
	}
	if err == nil {
		err = p.commit(ctx, tx, before)
	}
	if err == nil {
		p.pruneCache()
		return false, nil
	}
	if tx == nil {
		return false, err
	}
	undone = tx.Committing()
	if undoErr := tx.Undo(ctx); undoErr != nil {
		return false, report.BlameHost(fmt.Errorf("%w; and %w: %w", err, ErrUnfinished, undoErr))
	}
	return undone, p.blameShutdown(ctx, p.blame(ctx, err))
}

// isOwed tells the actions that a change owes from the appliers, which always run.
func isOwed(a system.Action) bool { return a.Op != system.OpApply }

func (p *plan) runAppliers(ctx context.Context) error {
	for _, a := range p.actions {
		if err := p.sys.Act(ctx, a, nil); err != nil {
			return err
		}
	}
	return nil
}

// failed returns the error to stop with, or errReplan if the rest can go on without the surface.
func (p *plan) failed(s *manifest.Surface, err error) error {
	if s == nil {
		return err
	}
	if p.soften(s, err) {
		return errReplan
	}
	return fmt.Errorf("%s: %w", s.ID, err)
}

// prepare fills the cache and runs the prepare commands. Those may install the
// very files that were just compared, so a new plan follows them.
func (p *plan) prepare(ctx context.Context) error {
	fetched := map[string]bool{}
	for _, d := range p.downloads {
		if !fetched[d.Name] {
			fetched[d.Name] = true
			if err := d.Fetch(ctx, p.host); err != nil {
				return p.failed(d.surface, err)
			}
		}
	}
	for _, s := range p.unprepared {
		p.prepared[s.ID] = true
		err := p.sys.Shell(ctx, s.Prepare, cmp.Or(s.Timeout, prepareTimeout), s.Secret)
		p.sys.FreeDaemons(ctx)
		if err != nil {
			return p.failed(s, fmt.Errorf("prepare failed: %w", err))
		}
	}
	if len(p.unprepared) > 0 {
		return errReplan
	}
	return nil
}

func (p *plan) begin(ctx context.Context, before survey) (*txn.Txn, error) {
	if p.release != nil {
		if err := p.planRecord(ctx, before); err != nil {
			return nil, err
		}
	}
	j := txn.Journal{Actions: p.actions, Units: before.units, Release: p.sys.Dir, SecretKeys: slices.Concat(p.next.SecretKeys, p.next.Hidden)}
	// The later of two variables wins, so undo's commands see the values of the old files.
	j.Env = slices.Concat(p.values.Public(), p.installed.Env)
	for _, st := range p.steps {
		j.Changes = append(j.Changes, &st.Change)
	}
	return txn.Begin(p.sys, j)
}

// stage writes the candidates, and has the validators judge them.
func (p *plan) stage(ctx context.Context, tx *txn.Txn) error {
	if change, err := tx.Stage(ctx); err != nil {
		return p.failed(p.steps[slices.Index(tx.Changes, change)].surface, err)
	}
	for _, st := range p.steps {
		if !st.judged || st.surface.Validate == "" || p.NoActions {
			continue
		}
		s := st.surface
		if err := p.validate(ctx, s, st.Target, txn.Candidate(p.host, &st.Change)); err != nil {
			return p.failed(s, p.blameRefusal(ctx, st, fmt.Errorf("validate refused the new %s: %w", st.Target, err)))
		}
	}
	return p.sys.PullImages(ctx, p.actions, tx.Units, p.stagedFiles())
}

// validate has a surface's validator judge the file at path, which is meant for target.
// A staged file's name hides it from services, so a validator that goes by the
// name gets a copy in a private directory. That of a unit always does.
func (p *plan) validate(ctx context.Context, s *manifest.Surface, target, path string) error {
	named, isUnit := "", isUnitFile(target)
	if isUnit || strings.Contains(s.Validate, "HOLDFAST_NAMED_CANDIDATE") {
		dir, remove, err := durable.Scratch()
		if err != nil {
			return report.BlameHost(err)
		}
		defer remove()
		named = filepath.Join(dir, filepath.Base(target))
		if err := txn.CopyFile(ctx, durable.Create, path, named, durable.Perm(0o644)); err != nil {
			return report.BlameHost(err)
		}
	}
	if isUnit {
		path = named
	}
	return report.BlameRelease(p.sys.Shell(ctx, s.Validate, s.Timeout, s.Secret, "HOLDFAST_CANDIDATE="+path, "HOLDFAST_NAMED_CANDIDATE="+named))
}

func (p *plan) commit(ctx context.Context, tx *txn.Txn, before survey) error {
	if err := p.saveOthersBytes(ctx); err != nil {
		return err
	}
	// Once begun, a commit and its actions are seen through; only the wait for health can be cut short.
	if err := tx.Commit(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	for _, c := range p.next.Checks {
		if slices.Contains(before.failing, c.ID) {
			p.findings = append(p.findings, report.Warnf("check-excused", "health check %s was failing before this change, so it did not judge it", c.ID))
		}
	}
	if !p.NoActions && len(p.shown) > 0 {
		if err := p.awaitHealth(ctx, before); err != nil {
			return err
		}
	}
	if before.reachable {
		if err := p.Reachable(ctx); err != nil {
			return cutOff{err}
		}
	}
	return tx.Finish()
}

func (p *plan) awaitHealth(ctx context.Context, before survey) error {
	checks := excusing(slices.Concat(p.next.Checks, p.sys.Watching(before.watch, nil)), before.failing)
	return p.sys.AwaitHealth(ctx, checks, p.manifest.Health.Timeout, slices.ContainsFunc(p.actions, p.sys.Runs))
}
