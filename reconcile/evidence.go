package reconcile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/evidence"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/secret"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/collect"
	"holdfast/reconcile/internal/health"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// witness is what Apply notes as it goes, for the evidence in case it fails.
type witness struct {
	began time.Time
	dpkg  proc.Recorder
	// refused is set if Supervisor.Permit has ended the converge, which is no failure.
	refused bool
	// replaced holds the secrets from before an edit, which a service may log as it stops.
	replaced []string
}

func newWitness(ctx context.Context, sys *system.System, o Options) *witness {
	w := &witness{began: time.Now()}
	if len(o.Set)+len(o.SetSecrets) == 0 {
		return w
	}
	installed, _ := record.Read(sys) // the plan reports what cannot be read
	if held, err := hostValues(ctx, sys, installed.SecretKeys); err == nil {
		w.replaced = held.Hidden()
	}
	return w
}

// keepEvidence stores what shows why the converge has failed. It comes before
// the undo, and the function that it returns after it.
func (c *converge) keepEvidence(ctx context.Context, failure error) (finish func()) {
	tried := c.fingerprint != "" || c.Supervisor.Unattended
	witnessed := c.witness != nil && !c.witness.refused
	if !witnessed || !tried || errors.Is(failure, ErrRepeat) || ctx.Err() != nil {
		return func() {}
	}
	// The undo goes on adding to the converge's own hider.
	known := system.New(c.sys.Host, true)
	known.Hider = c.sys.Hider.Clone()
	known.Hider.Secrets = append(known.Hider.Secrets, c.witness.replaced...)
	installed := c.past.Installed.Entries
	r := collect.Request{
		Host:     c.sys.Host,
		Evidence: newEvidence(c.Supervisor, c.past.Release),
		Failure:  failure,
		Lasting:  !c.tx.Committing(),
		Dpkg:     c.witness.dpkg.Transcripts(),
		Hider: func(context.Context) (*system.Hider, error) {
			for _, e := range installed {
				if path := txn.PathOf(e.Target); e.Private && path != "" {
					known.HideFile(known.Host.Path(path))
				}
			}
			return &known.Hider, nil
		},
	}
	if c.tx.Committing() && c.sys.Live() {
		r.Services = watchedServices(c.sys, c.before.watch, c.witness.began)
		r.Services.Unlisted = true
		if action, ok := errors.AsType[*txn.ActionError](failure); ok && action.Action.Unit() != "" {
			r.Services.Failed = []string{action.Action.Unit()}
		}
	}
	collection := collect.Start(r)
	return func() {
		if err := collection.Finish(); err != nil {
			c.sys.Note(report.Warnf("evidence-lost", "cannot keep the evidence of this failure: %v", err))
		}
	}
}

// newEvidence returns the evidence of a failure of rel, which may be nil, without its reason and its logs.
func newEvidence(sup Supervisor, rel *release.Release) evidence.Evidence {
	return evidence.Evidence{
		Version: sup.Version,
		Time:    time.Now().UTC().Truncate(time.Second),
		Shared:  rel != nil && rel.Manifest.Health.ShareEvidence,
	}
}

func watchedServices(sys *system.System, watch *health.Watch, since time.Time) *collect.Services {
	services := health.Services{Sys: sys, Watch: watch}
	unitNames, containers := services.Watched()
	return &collect.Services{Since: since, Units: append(unitNames, services.Timers()...), Containers: containers}
}

// Failure is a failure outside a converge, such as that of a check during a trial.
type Failure struct {
	Err error
	// Unit, if set, is at fault although the release does not watch it. Its log is wanted from Since.
	Unit  string
	Since time.Time
}

// KeepEvidence stores what shows why the release in o has failed: the output of the checks in
// the error, and what its services have logged since it came. It returns within a second.
// Apply does the same by itself.
func KeepEvidence(o Options, failure Failure) error {
	s, err := open(o)
	if err != nil {
		return err
	}
	installed, unreadable := record.Read(s.sys)
	rel, _ := release.Open(o.Release) // evidence is not shared unless a manifest says so
	r := collect.Request{
		Host:     s.sys.Host,
		Evidence: newEvidence(o.Supervisor, rel),
		Failure:  failure.Err,
		Hider: func(ctx context.Context) (*system.Hider, error) {
			err := hideInstalled(ctx, s.sys, installed, rel)
			return &s.sys.Hider, errors.Join(unreadable, err)
		},
	}
	watch := installed.Baseline.Watch
	switch {
	case !s.sys.Live():
	case failure.Unit != "":
		r.Services = &collect.Services{Since: failure.Since, Failed: []string{failure.Unit}}
	case watch != nil:
		r.Services = watchedServices(s.sys, watch, sinceLastSecret(s.sys, watch.Since))
	}
	return collect.Start(r).Finish()
}

// sinceLastSecret returns the later of since and the last change to the host's secrets.
// What was logged before that may hold a secret that nothing knows any more.
func sinceLastSecret(sys *system.System, since time.Time) time.Time {
	dir := sys.Host.Path(values.SecretsDir)
	files, _ := filepath.Glob(filepath.Join(dir, "*")) // the pattern is sound
	for _, path := range append(files, dir) {
		if info, err := os.Stat(path); err == nil && info.ModTime().After(since) && info.ModTime().Before(time.Now()) {
			since = info.ModTime()
		}
	}
	return since
}

// hideInstalled has sys hide what is private in the installed release, which rel is unless it is nil.
// It adds the secrets of the release before, since its services were still running when this one came.
func hideInstalled(ctx context.Context, sys *system.System, installed record.Record, rel *release.Release) error {
	if from := installed.Baseline.From; from != "" {
		paths, _ := secret.EncryptedFiles(ctx, from) // it may have been retired
		for _, path := range paths {
			if data, err := durable.ReadFile(path, secret.FileLimit); err == nil {
				installed.Encrypted = append(installed.Encrypted, secret.Sealed{File: data})
			}
		}
	}
	if rel != nil {
		for _, s := range rel.Manifest.Surfaces {
			if !s.Secret || s.Template == "" {
				continue
			}
			// The words of a secret file's template may well be those that say what is wrong.
			if template, err := rel.ReadFile(s.Template, proc.OutputLimit); err == nil {
				sys.Hider.Public = append(sys.Hider.Public, template)
			}
		}
	}
	_, err := installedEnv(ctx, sys, &installed, installed.Release, installed.SecretKeys)
	return err
}
