package reconcile

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/units"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// validateAll runs the validators on the staged files.
func (c *converge) validateAll(ctx context.Context, p *plan.Plan, steps []*driver.Step) error {
	for _, st := range steps {
		if !st.Judged || st.Surface.Validate == "" || c.NoActions {
			continue
		}
		err := judge(ctx, p, st)
		if err == nil {
			continue
		}
		if !c.goingBack || ctx.Err() != nil {
			return c.failed(st.Surface, err)
		}
		err = fmt.Errorf("%s goes back although %w", st.Surface.ID, err)
		c.sys.Note(report.FromError(report.Warning, "rollback-validate", err))
	}
	return nil
}

// judge runs a surface's validator on a staged file, and decides whose fault it is if the validator fails.
func judge(ctx context.Context, p *plan.Plan, st *driver.Step) error {
	v := p.Planning
	target := txn.PathOf(st.Target)
	err := validate(ctx, v.Sys, v.Env, st.Surface, target, st.Candidate)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("validate refused the new %s: %w", target, err)
	if st.Override != "" {
		const mend = "it is made from an override; mend that with: holdfast overrides edit %s"
		return report.BlameHost(report.Hint(err, mend, report.Quote(st.Override)))
	}
	known := v.Known[st.Target]
	if known == nil || known.Validate != st.Surface.Validate || known.SHA256 != st.Old.SHA256 {
		return err
	}
	return blameIfNew(v.Installed, err, func() error {
		return validate(ctx, v.Sys, p.OldEnv, st.Surface, target, v.Sys.Host.Path(target))
	})
}

// validate runs a surface's validator on the file at path, which is meant for target.
// A staged file's name hides it from services, so a validator that needs the real
// name gets a copy in a private directory. The validator of a systemd unit always gets that copy.
func validate(ctx context.Context, sys *system.System, env system.Env, s *manifest.Surface, target, path string) error {
	named := ""
	isUnit := units.OfFile(target) != ""
	if isUnit || strings.Contains(s.Validate, "HOLDFAST_NAMED_CANDIDATE") {
		dir, remove, err := durable.Scratch()
		if err != nil {
			return report.BlameHost(err)
		}
		defer remove()
		named = filepath.Join(dir, filepath.Base(target))
		if err := driver.CopyFile(ctx, durable.Create, path, named, durable.Perm(0o644)); err != nil {
			return report.BlameHost(err)
		}
		if isUnit {
			path = named
		}
	}
	env = env.WithValues("HOLDFAST_CANDIDATE="+path, "HOLDFAST_NAMED_CANDIDATE="+named)
	return report.BlameRelease(sys.Shell(ctx, env, s.Validate, s.Timeout, s.Secret))
}
