package loop

import (
	"bytes"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
	"holdfast/supervisor/internal/deliver"
)

const (
	// lastGoodConfig is a copy of config.yaml that outlasts a restart. Without it,
	// no later release could mend a config.yaml that an earlier one broke.
	lastGoodConfig = "config.last-good"
	configLimit    = 1 << 20
)

// settings is the configuration in force.
type settings struct {
	config.Config
	findings []report.Finding
	// err says why there has been no good configuration yet. loaded is set once there has.
	err    error
	loaded bool
}

// load reads config.yaml. If that is broken, the last good one stays in force.
func (s *settings) load(host layout.Layout) {
	cfg, findings := config.Load(host)
	s.findings = findings
	s.err = report.Err(findings)
	if s.err == nil {
		s.Config = cfg
		s.loaded = true
		keepLastGood(host)
		return
	}
	if !s.loaded {
		s.Config, s.loaded = readLastGood(host)
	}
	if s.loaded {
		s.err = nil
		s.findings = append(findings, report.Warnf("config-last-good", "the last good config.yaml stays in force"))
	}
}

// keepLastGood copies config.yaml, unless it has been broken since it was loaded.
func keepLastGood(host layout.Layout) {
	text, _ := durable.ReadFile(host.Etc(config.FileName), configLimit) // having no file is a good configuration too
	kept, err := durable.ReadFile(host.State(lastGoodConfig), configLimit)
	if err == nil && bytes.Equal(text, kept) {
		return
	}
	if _, findings := config.ParseOn(host, config.FileName, text); report.Err(findings) == nil {
		_ = durable.WriteFile(host.State(lastGoodConfig), text, 0o600) // the next load tries again
	}
}

// readLastGood gives the defaults if there is no copy. They are enough to report and to wait.
func readLastGood(host layout.Layout) (cfg config.Config, ok bool) {
	kept, err := durable.ReadFile(host.State(lastGoodConfig), configLimit)
	cfg, findings := config.ParseOn(host, lastGoodConfig, kept)
	return cfg, err == nil && report.Err(findings) == nil
}

// EngineOptions says what a host converges to while v, which is one of st or the zero version, runs.
// If the versions change while a converge waits for its turn, it ends with versions.ErrNotSelected.
func EngineOptions(host layout.Layout, cfg config.Config, st versions.State, v versions.Version) reconcile.Options {
	store := versions.On(host)
	o := reconcile.Options{Root: host.Root, Release: v.Release()}
	if bridge, pending := st.Bridge(v.Name); pending {
		o.Release = bridge.Release()
	}
	told := StandingOf(store, st, v)
	o.Supervisor.Version = v.Name
	o.Supervisor.Standing = told
	o.Supervisor.Proceed = func() error {
		if !told.Equal(StandingOf(store, store.Read(), v)) {
			return versions.ErrNotSelected
		}
		return nil
	}
	o.Supervisor.PermitBoot = func() error { return deliver.PermitBoot(host, v.Name) }
	if cfg.Checkout != "" {
		o.Checkout = host.Path(host.HostPath(cfg.Checkout))
	}
	if cfg.Release == "local" {
		o.Supervisor.PermitBoot = nil
		o.Release = o.Checkout
	}
	return o
}

// StandingOf says how v stands among the versions of st.
func StandingOf(store versions.Store, st versions.State, v versions.Version) reconcile.Standing {
	return reconcile.Standing{
		OnTrial:   v.Name != "" && !st.TrialOver(v.Name),
		LastTrial: store.LastTrial(),
		Newer:     st.ReleasesAfter(v.Name),
		Failed:    st.ReleasesAwaitingRollback(),
	}
}
