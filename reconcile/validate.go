package reconcile

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/internal/units"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// judge runs a surface's validator on a staged file, and decides whose fault it is if the validator fails.
func judge(ctx context.Context, v *driver.Planning, st *driver.Step) error {
	target := txn.PathOf(st.Target)
	err := validate(ctx, v.Sys, st.Surface, target, st.Candidate)
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("validate refused the new %s: %w", target, err); st.Override != "" {
		return report.BlameHost(report.Hint(err, "it is made from an override; mend that with: holdfast overrides edit %s", report.Quote(st.Override)))
	}
	if known := v.Known[st.Target]; known == nil || known.Validate != st.Surface.Validate || known.SHA256 != st.Old.SHA256 {
		return err
	}
	return blameIfNew(v.Sys, v.Installed, err, func() error { return validate(ctx, v.Sys, st.Surface, target, v.Sys.Host.Path(target)) })
}

// validate runs a surface's validator on the file at path, which is meant for target.
// A staged file's name hides it from services, so a validator that needs the real
// name gets a copy in a private directory. The validator of a systemd unit always gets that copy.
func validate(ctx context.Context, sys *system.System, s *manifest.Surface, target, path string) error {
	named, isUnit := "", units.OfFile(target) != ""
	if isUnit || strings.Contains(s.Validate, "HOLDFAST_NAMED_CANDIDATE") {
		dir, remove, err := durable.Scratch()
		if err != nil {
			return report.BlameHost(err)
		}
		defer remove()
		named = filepath.Join(dir, filepath.Base(target))
		if err := driver.CopyFile(ctx, durable.Create, path, named, durable.Perm(0o644)); err != nil {
			return report.BlameHost(err)
		} else if isUnit {
			path = named
		}
	}
	return report.BlameRelease(sys.Shell(ctx, s.Validate, s.Timeout, s.Secret, "HOLDFAST_CANDIDATE="+path, "HOLDFAST_NAMED_CANDIDATE="+named))
}
