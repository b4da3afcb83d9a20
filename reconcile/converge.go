package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// converge is what lasts through one call, which may plan more than once.
type converge struct {
	Options
	host layout.Layout
	sys  *system.System
	// release is nil if there is none.
	release  *release.Release
	manifest *manifest.Manifest

	installed     record
	recordData    []byte
	recordDamaged bool

	// manifestSum is the hash of the manifest's bytes.
	manifestSum string
	liveAhead   *ahead[txn.State]

	// prepared holds the surfaces whose prepare has run, and softened those
	// that failed and have fail_soft.
	prepared map[string]bool
	softened map[string]error
}

func open(o Options) (*converge, error) {
	host, err := layout.New(o.Root)
	return &converge{
		Options: o, host: host, manifest: &manifest.Manifest{},
		sys:      &system.System{Host: host, NoActions: o.NoActions},
		prepared: map[string]bool{}, softened: map[string]error{},
	}, err
}

// load reads the release and the record, which are the two large inputs, side by side.
func (c *converge) load() (err error) {
	recordRead := make(chan error, 1)
	go func() {
		err := c.readRecord()
		if c.Release != "" {
			c.readLiveAhead()
		}
		recordRead <- err
	}()
	if c.Release != "" {
		c.release, err = release.Open(c.Release)
	}
	if err = cmp.Or(<-recordRead, err); err != nil || c.release == nil {
		return err
	}
	c.manifest, c.sys.Dir = c.release.Manifest, c.release.Dir
	c.sys.Note(c.release.Findings...)
	return nil
}

// look plans without the lock, and without changing anything.
func look(ctx context.Context, o Options, adjust func(*plan)) (Result, error) {
	c, err := open(o)
	if err != nil {
		return c.result(nil), err
	}
	defer c.sys.Close()
	if err := c.load(); err != nil {
		return c.result(nil), err
	}
	if txn.Pending(c.sys) {
		c.sys.Note(report.Warnf("unfinished", "a converge is under way, or was interrupted").Then("finish or undo it with: holdfast converge"))
	}
	p := c.newPlan()
	adjust(p)
	if err = p.build(ctx); err == nil && len(p.steps) > 0 {
		p.takeFingerprint()
	}
	return c.result(p), err
}

func (c *converge) result(p *plan) Result {
	r := Result{Changes: []Change{}, Actions: []string{}, Findings: []Finding{}, Hashes: map[string]string{}, Settle: c.manifest.Health.Settle}
	findings := c.sys.Findings
	if c.release != nil {
		r.Tag = cmp.Or(c.release.Tag, "local")
	}
	if p != nil && p.values != nil {
		findings = slices.Concat(findings, p.values.Findings, p.findings)
		r.Changes, r.Fingerprint, r.Paths = append(r.Changes, p.shown...), p.fingerprint, p.paths
		for _, s := range p.unprepared {
			r.Actions = append(r.Actions, report.OneLine("prepare "+s.ID+": "+s.Prepare))
		}
		for _, a := range p.actions {
			if c.sys.Runs(a) {
				r.Actions = append(r.Actions, a.String())
			}
		}
		for _, s := range c.manifest.Surfaces {
			if s.SHAKey == "" {
				continue
			}
			if v, ok := p.values.Lookup(s.SHAKey); ok && !v.Private && !v.Secret {
				r.Hashes[s.SHAKey] = v.Text
			}
		}
	}
	// Planning again finds the same things again.
	seen := map[Finding]bool{}
	for _, f := range findings {
		if !seen[f] {
			seen[f] = true
			r.Findings = append(r.Findings, f)
		}
	}
	return r
}

// hideInstalled gets ready to run commands with no plan at hand: it gives them
// the values, and has their output checked against the installed private files.
func (c *converge) hideInstalled(ctx context.Context, secretKeys []string) error {
	held, err := values.Load(ctx, c.host, &release.Release{Manifest: &manifest.Manifest{Schema: manifest.StateSchema{SecretKeys: secretKeys}}}, values.Edits{})
	if err == nil {
		for _, key := range c.installed.Hidden {
			held.Conceal(key)
		}
		c.sys.Env = append(held.Environ(false), c.installed.Env...)
		c.sys.SecretEnv, c.sys.Hider.Secrets = held.Environ(true), held.Hidden()
	}
	for _, e := range c.installed.Entries {
		if e.Private && txn.OnDisk(e.driver()) {
			c.sys.HideFile(c.host.Path(e.Target))
		}
	}
	return err
}

// recover undoes what an earlier run left unfinished. It comes before the
// release is read, so that a broken release cannot stand in its way.
func (c *converge) recover(ctx context.Context) error {
	tx, err := txn.Unfinished(c.sys)
	if tx == nil {
		return err
	}
	c.sys.Dir = tx.Release
	// A broken state.env or record may be just what the undo is about to mend.
	_ = errors.Join(c.readRecord(), c.hideInstalled(ctx, tx.SecretKeys))
	return report.BlameHost(tx.Recover(ctx))
}

func excusing(checks []system.Check, failing []string) []system.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(c system.Check) bool { return slices.Contains(failing, c.ID) })
}

func hasCommand(checks []system.Check) bool {
	return slices.ContainsFunc(checks, func(c system.Check) bool { return c.Command != "" })
}
