package loop

import (
	"context"
	"slices"

	"holdfast/internal/base/layout"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
	"holdfast/internal/versions"
	"holdfast/reconcile"
)

// NoteTooOld records which versions cannot run on the host's data, so that no rollback goes to one of them.
// It is to be called whenever the data may have changed, and when a trial has ended.
func NoteTooOld(ctx context.Context, host layout.Layout) error {
	store := versions.On(host)
	all := store.Read().Versions
	if len(all) == 0 {
		return nil
	}
	var tooOld []string
	for _, v := range all {
		if v.Release() != "" && !runsOnData(ctx, host, v) {
			tooOld = append(tooOld, v.Name)
		}
	}
	return store.SetTooOld(ctx, tooOld)
}

// runsOnData takes it that a release which it cannot read can run.
func runsOnData(ctx context.Context, host layout.Layout, v versions.Version) bool {
	held, _ := snapshot.All(host)
	if len(held) == 0 {
		return true
	}
	rel, err := release.Open(v.Release())
	if err != nil {
		return true
	}
	at := snapshot.TrialState{LastTrial: versions.On(host).LastTrial()}
	// A component's schema may be a variable. Its out may depend on the host, and its id then finds the data.
	if expanded, err := values.StandIns(rel, nil, rel.Manifest.Vars).Expand(ctx); err == nil {
		rel = expanded
	}
	for _, s := range rel.Manifest.Surfaces {
		spec, isData := s.Spec.(*manifest.DataSpec)
		isItsData := func(d *snapshot.Data) bool {
			return d.Named(s.Out) || (s.Component != nil && d.ID == s.ID && d.Moved == nil)
		}
		i := slices.IndexFunc(held, isItsData)
		if !isData || i < 0 || (s.Component != nil && s.Fault != nil) {
			continue
		}
		if _, err := held[i].Decide(*spec.Schema, at); err != nil {
			return false
		}
	}
	return true
}

// installedRelease returns the release that the host's files are from, or "" if that is not known.
func installedRelease(host layout.Layout) string {
	// A converge reports a record that cannot be read.
	installed, _ := reconcile.Inspect(reconcile.Options{Root: host.Root})
	return installed.Release
}
