package loop

import (
	"bytes"

	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/internal/versions"
	"holdfast/reconcile"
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
	s.findings, s.err = findings, report.Err(findings)
	path := host.State(lastGoodConfig)
	kept, missing := durable.ReadFile(path, configLimit)
	switch {
	case s.err == nil:
		text, _ := durable.ReadFile(host.Etc(config.FileName), configLimit) // having no file is a good configuration too
		if _, again := config.ParseOn(host, config.FileName, text); report.Err(again) == nil && (missing != nil || !bytes.Equal(text, kept)) {
			_ = durable.WriteFile(path, text, 0o600) // the next load tries again
		}
	case s.loaded:
		cfg, s.err = s.Config, nil
	default:
		// With no copy this gives the defaults, which are enough to report and to wait.
		var again []report.Finding
		if cfg, again = config.ParseOn(host, lastGoodConfig, kept); missing == nil && report.Err(again) == nil {
			s.err = nil
		}
	}
	if s.err == nil && report.Err(findings) != nil {
		s.findings = append(findings, report.Warnf("config-last-good", "the last good config.yaml stays in force"))
	}
	s.Config, s.loaded = cfg, s.err == nil
}

// EngineOptions says what a host converges to while v, which may be the zero version, runs.
func EngineOptions(host layout.Layout, cfg config.Config, v versions.Version) reconcile.Options {
	store := versions.On(host)
	o := reconcile.Options{Root: host.Root, Release: v.Release()}
	if bridge, pending := store.Read().Bridge(v.Name); pending {
		o.Release = bridge.Release()
	}
	o.Supervisor.Newer = func(dir string) bool { return store.Read().ReleaseNewer(dir, v) }
	o.Supervisor.Trial = func() (bool, string) { return v.Name != "" && !store.Read().TrialOver(v.Name), store.LastTrial() }
	if cfg.Checkout != "" {
		o.Checkout = host.Path(host.HostPath(cfg.Checkout))
	}
	if cfg.Release == "local" {
		o.Release = o.Checkout
	}
	return o
}
