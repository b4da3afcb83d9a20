//go:build linux

package main

import (
	"context"
	"errors"
	"slices"

	"holdfast/internal/base/config"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/containers"
	"holdfast/supervisor/internal/deliver"
	"holdfast/supervisor/internal/live"
	"holdfast/supervisor/internal/loop"
)

// noRelease says how a release gets to this host.
func (a *app) noRelease() report.Finding {
	f := report.Infof("no-release", "no release is selected, so nothing is managed")
	cfg, _ := config.Load(a.host) // its faults have findings of their own
	if cfg.Feed == nil || cfg.Feed.URL == "" {
		return f.Then("add one with: holdfast deliver DIR")
	}
	const next = "publish one in the channel %s; to take it now, or see why it waits, run: holdfast update"
	return f.Then(next, cfg.Feed.Channel)
}

// selectedVersion returns the zero version if there is none.
func (a *app) selectedVersion() versions.Version {
	v, _ := versions.On(a.host).Read().Select()
	return v
}

// options returns what this host converges to with the versions of st, and the warnings about its config.yaml.
func (a *app) options(st versions.State) (reconcile.Options, []report.Finding, error) {
	cfg, findings := config.Load(a.host)
	if err := report.Err(findings); err != nil {
		return reconcile.Options{Root: a.host.Root}, nil, err
	}
	v, _ := st.Select()
	o := loop.EngineOptions(a.host, cfg, st, v)
	o.Supervisor.Permit = a.gate(cfg, v.Name).Permit
	return o, findings, nil
}

// bridge keeps a command from applying a release whose program the supervisor must try first.
// It does so even if no supervisor runs, since none does between two versions or early in a boot.
func (a *app) bridge(ctx context.Context) error {
	st := versions.On(a.host).Read()
	v, _ := st.Select()
	if st.KnownGood == "" || st.TrialOver(v.Name) {
		return nil
	}
	if err := deliver.Bridge(ctx, a.host, v.Name); !errors.Is(err, versions.ErrNotSelected) {
		return err
	}
	return nil
}

// hostFindings returns the findings about containers, the supervisor and the versions, which the engine's
// result r lacks.
func (a *app) hostFindings(
	ctx context.Context, o reconcile.Options, r reconcile.Result, askDocker bool,
) (found []report.Finding) {
	if askDocker {
		found = containers.Findings(ctx, a.host, o.Release, o.Checkout, r.Paths)
	}
	st := versions.On(a.host).Read()
	var status live.Status
	var running bool
	if len(st.Versions) > 0 { // with no version no supervisor is expected, and looking for one is slow
		status, running = live.Read(a.host)
	}
	return slices.Concat(found, loop.Unseen(status, r), loop.Findings(a.host, st, status, running))
}

// noteConverge adds a command's converge to the history, if it tried to change something.
// One that is refused leaves no trace.
func (a *app) noteConverge(r reconcile.Result, fault error) {
	if r.Fingerprint == "" {
		return
	}
	_, _ = loop.Record(a.host, a.selectedVersion().Name, r, fault) // the command's own outcome is what matters
	_ = loop.NoteTooOld(context.Background(), a.host)              // likewise, and the supervisor writes it again
}
