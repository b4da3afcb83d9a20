package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// After a release has failed, its migrated data stays if the older release can read it, so that no write
// is lost. That data is on probation: if checks of the older release that passed before the migration now
// fail, a further converge restores the snapshot. That converge stands only if it mends one of them.

// probationHold is how long the services are watched once the checks have passed.
const probationHold = 3 * time.Second

var errNoHelp = errors.New("they fail on the snapshot too")

// probation is the judging of all the data that is on probation.
type probation struct {
	root string
	held []*snapshot.Data
	// users holds the units that use the data, and excused the checks that failed before its migration.
	users, excused []string
	timeout        time.Duration
}

// judgeData ends the probation of any data, once the host has the older release
// whole again, and adds that to the result.
func judgeData(ctx context.Context, c *converge, p *plan.Plan, fault error, result *Result) {
	settled := c.takenBack || (fault == nil && len(p.Next.PutOff) == 0)
	if !settled || c.NoActions || ctx.Err() != nil {
		return
	}
	trial := newProbation(c)
	if len(trial.held) == 0 || c.past.Installed.Reboot.Due() {
		return
	}
	failing, err := trial.failing(ctx)
	if err != nil || c.sys.ShuttingDown(ctx) {
		return // the next converge judges
	}
	if len(failing) == 0 {
		result.Findings = append(result.Findings, trial.keep("")...)
		return
	}
	restored, err := trial.fallBack(ctx, failing, c.sys.Docker.Kept)
	result.Findings = append(result.Findings, restored.Findings...)
	switch {
	case err == nil:
		result.Changes = append(result.Changes, restored.Changes...)
		forgetMended(ctx, c, result)
	case !errors.Is(err, errNoHelp) && !report.ReleaseAtFault(err):
		err = fmt.Errorf("cannot go back to the snapshot yet: %w", err)
		result.Findings = append(result.Findings, report.FromError(report.Warning, "data-fallback", err))
	default:
		although := fmt.Sprintf("; health checks fail on it (%s), but %v", strings.Join(failing, ", "), err)
		result.Findings = append(result.Findings, trial.keep(although)...)
	}
}

func newProbation(c *converge) *probation {
	trial := &probation{root: c.Root}
	all, _ := snapshot.All(c.sys.Host) // the plan reports a record that cannot be read
	for _, held := range all {
		copied, ok := held.OnProbation()
		if !ok {
			continue
		}
		trial.held = append(trial.held, held)
		trial.excused = append(trial.excused, copied.Failing...)
		for _, name := range held.Stop {
			if !strings.HasPrefix(name, manifest.ComposePrefix) {
				trial.users = append(trial.users, name)
			}
		}
	}
	if c.past.Release != nil {
		trial.timeout = c.past.Release.Manifest.Health.Timeout
	}
	return trial
}

// failing waits for the checks of the installed release, and returns the ids of those that go on failing.
func (trial *probation) failing(ctx context.Context) ([]string, error) {
	s, err := open(Options{Root: trial.root})
	if err != nil {
		return nil, err
	}
	defer s.sys.Close()
	installed, err := record.Read(s.sys)
	if err != nil {
		return nil, err
	}
	env, err := installedEnv(ctx, s.sys, &installed, installed.Release, installed.SecretKeys)
	if err != nil {
		return nil, err
	}
	timeout := trial.timeout
	if older, err := release.Open(installed.Release); err == nil {
		timeout = max(timeout, older.Manifest.Health.Timeout)
	}
	monitor := health.NewMonitor(s.sys)
	users := health.Alive(trial.users)
	watched := monitor.Watching(installed.Baseline.Watch)
	checks := excusing(slices.Concat(installed.Checks, users, watched), trial.excused)
	monitor.AwaitBoot(ctx, env, checks)
	began := time.Now()
	err = monitor.AwaitHealth(ctx, env, checks, timeout, true)
	// A service may run for a moment before it finds out that it cannot read the data.
	if err == nil && s.sys.Live() && proc.Pause(ctx, probationHold) {
		err = monitor.AwaitHealth(ctx, env, checks, timeout, false)
	}
	var ids []string
	if err != nil {
		ids = slices.Collect(maps.Keys(monitor.Failing(ctx, env, checks)))
	}
	for _, check := range checks {
		if monitor.Restarted([]health.Check{check}, time.Since(began)) != nil {
			ids = append(ids, check.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), ctx.Err()
}

// keep ends the probation with the data as it is.
func (trial *probation) keep(although string) (findings []Finding) {
	for _, held := range trial.held {
		if err := held.EndProbation(); err != nil {
			f := report.Warnf("leftovers", "%s: cannot record that the data stays: %v", held.ID, err)
			findings = append(findings, f)
		}
		const kept = "%s: the data keeps schema %d, and all that was written to it%s"
		f := report.Infof("data-kept", kept, held.ID, held.Number, although)
		if although != "" {
			f.Severity = report.Warning
			const goBack = "if the data is a cause after all, go back with: holdfast data restore %s"
			f = f.Then(goBack, report.Quote(held.ID))
		}
		findings = append(findings, f)
	}
	return findings
}

// fallBack restores the snapshots, in a converge that changes nothing else.
func (trial *probation) fallBack(ctx context.Context, failing []string, keptImages map[string]string) (Result, error) {
	o := Options{Root: trial.root, RestoreData: map[string]int{}}
	for _, held := range trial.held {
		o.RestoreData[held.Out] = 0
	}
	s, err := open(o)
	if err != nil {
		return Result{}, err
	}
	defer s.sys.Close()
	s.request.Trials.FallingBack = true
	s.sys.Docker.Kept = keptImages
	further := &converge{session: s, Options: o, tx: txn.New(s.sys)}
	further.verdict = func(ctx context.Context) error {
		still, err := trial.failing(ctx)
		mended := slices.ContainsFunc(failing, func(id string) bool { return !slices.Contains(still, id) })
		if err == nil && !mended {
			return errNoHelp
		}
		return err
	}
	p, err := further.run(ctx, nil)
	return further.outcome(p), err
}

// forgetMended drops what this converge has found wrong, and the restore has since put right.
func forgetMended(ctx context.Context, c *converge, result *Result) {
	c.sys.Units.ForgetAll()
	c.tx.Differences = slices.DeleteFunc(c.tx.Differences, func(d txn.Difference) bool {
		return d.Unit != "" && !c.sys.Stopped(ctx, d.Unit)
	})
	result.Findings = slices.DeleteFunc(result.Findings, func(f Finding) bool { return f.Code == "rollback-unhealthy" })
}
