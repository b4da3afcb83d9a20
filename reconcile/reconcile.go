// Package reconcile makes a host's files, units and firewall equal to a release.
//
// [Plan] says what would change, and [Apply] changes it, all or nothing. They
// share every line up to the first write, so they cannot disagree. The package
// knows nothing of versions: a release is a directory with a manifest.yaml.
package reconcile

import (
	"context"

	"holdfast/internal/base/report"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/txn"
)

// look plans without the lock, and without changing anything. Of how, only Audit and Render count.
func look(ctx context.Context, o Options, diffs bool, how plan.Request) (Result, *plan.Plan, error) {
	s, err := open(o)
	s.request.Audit = how.Audit
	s.request.Render = how.Render
	if err == nil {
		defer s.sys.Close()
		err = s.begin()
	}
	if err != nil {
		return s.result(nil, false), nil, err
	}
	if txn.Pending(s.sys) {
		unfinished := report.Warnf("unfinished", "a converge is under way, or was interrupted")
		s.sys.Note(unfinished.Then("finish or undo it with: holdfast converge"))
	}
	p, err := plan.Build(ctx, s.request, s.past)
	if err == nil && diffs {
		s.noteBoot(ctx, p)
	}
	s.sys.Note(readDifferences(s.sys).findings()...)
	result := s.result(p, diffs)
	if err == nil && len(p.Steps) > 0 {
		result.Fingerprint = p.Fingerprint()
	}
	return result, p, err
}

// Plan returns what Apply would change, with diffs. It changes nothing, though
// it runs the commands that decide a file's content: probes, conditions and renderers.
func Plan(ctx context.Context, o Options) (Result, error) {
	result, _, err := look(ctx, o, true, plan.Request{})
	return result, err
}

// Check returns Plan's result, without diffs, and with its error, all drift and
// every file that has an unexpected owner among the findings.
func Check(ctx context.Context, o Options) Result {
	result, _, err := look(ctx, o, false, plan.Request{Audit: true})
	if err != nil {
		result.Findings = append(result.Findings, report.FromError(report.Error, "converge-blocked", err))
	}
	pending := 0
	for _, c := range result.Changes {
		if c.Drift {
			drift := report.Warnf("drift", "%s: %s is not as holdfast left it", c.Surface, c.Path)
			drift = drift.Then("see how with: holdfast plan; repair it with: holdfast converge")
			result.Findings = append(result.Findings, drift)
		} else {
			pending++
		}
	}
	if pending > 0 {
		f := report.Warnf("pending", "changes not yet applied: %d", pending)
		result.Findings = append(result.Findings, f.Then("see them with: holdfast plan"))
	}
	return result
}
