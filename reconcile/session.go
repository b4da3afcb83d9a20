package reconcile

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
	"holdfast/internal/secret"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/kinds"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// allDiffsLimit bounds the diffs of one plan together.
const allDiffsLimit = 16 << 20

// session is one call of the package.
type session struct {
	sys     *system.System
	request plan.Request
	past    *plan.Progress
}

func open(o Options) (*session, error) {
	sup := o.supervisor()
	host, err := layout.New(o.Root)
	sys := system.New(host, o.NoActions)
	return &session{sys: sys, past: &plan.Progress{}, request: plan.Request{
		Sys: sys, Release: o.Release, Checkout: o.Checkout, From: o.From,
		Edits: values.Edits{State: o.Set, Secrets: o.SetSecrets, Site: o.Site}, Trials: driver.Trials{Newer: sup.Newer, Trial: sup.Trial, Restore: o.RestoreData},
	}}, err
}

// begin reads the release and the record.
func (s *session) begin() (err error) {
	s.past, err = plan.Begin(s.request)
	return err
}

// result reports the rounds that are committed, and the last plan, which may be nil.
func (s *session) result(p *plan.Plan, diffs bool) Result {
	r := Result{Changes: []Change{}, Actions: []string{}, Findings: []Finding{}, Hashes: map[string]string{}}
	findings, m := s.sys.Findings, &manifest.Manifest{}
	if rel := s.past.Release; rel != nil {
		m, r.Tag, r.Settle = rel.Manifest, cmp.Or(rel.Tag, "local"), rel.Manifest.Health.Settle
		r.Timeout = rel.Manifest.Health.Timeout
	}
	if p != nil && p.Values != nil {
		findings, r.Paths = slices.Concat(findings, p.Values.Findings, p.View.Findings), p.Paths
		r.Changes = shown(slices.Concat(s.past.Made, p.Steps), diffs)
		for _, s := range p.Unprepared {
			r.Actions = append(r.Actions, report.OneLine("prepare "+s.ID+": "+s.Prepare))
		}
		for _, a := range p.Actions {
			if s.sys.Runs(a) {
				r.Actions = append(r.Actions, a.String())
			}
		}
		for _, s := range m.Surfaces {
			if s.SHAKey() == "" {
				continue
			} else if v, ok := p.Values.Lookup(s.SHAKey()); ok && !v.Private && !v.Secret {
				r.Hashes[s.SHAKey()] = v.Text
			}
		}
	}
	if reboot := s.past.Installed.Reboot; !s.sys.Host.Rooted() {
		if r.Reboot = (Reboot{reboot.Due(), reboot.ForRelease, reboot.WasReachable}); r.Reboot.Due {
			findings = append(findings, report.Warnf("reboot-due", "a reboot is due: a change takes effect only with one").Then("reboot the host, unless the supervisor is doing so"))
		}
	}
	// Planning again finds the same things again.
	seen := map[Finding]bool{{}: true}
	for _, f := range findings {
		if !seen[f] {
			seen[f], r.Findings = true, append(r.Findings, f)
		}
	}
	return r
}

func shown(steps []*driver.Step, diffs bool) []Change {
	changes, size := []Change{}, 0
	for _, st := range steps {
		for _, c := range changesOf(st, diffs && size <= allDiffsLimit) {
			if size > allDiffsLimit {
				c.Diff = "no diff: the diffs so far have reached the limit of 16 MiB\n"
			}
			changes, size = append(changes, c), size+len(c.Diff)
		}
	}
	return changes
}

// changesOf returns what a plan shows of one step.
func changesOf(st *driver.Step, diffs bool) []Change {
	if st.Parts != nil {
		return shown(st.Parts, diffs)
	}
	if st.Op == "" {
		return nil
	}
	c := Change{Surface: st.SurfaceID, Path: cmp.Or(txn.PathOf(st.Target), st.Target), Op: st.Op, Drift: st.Drift}
	if diffs && st.Diff != nil {
		c.Diff = st.Diff()
	}
	return []Change{c}
}

// hostValues returns the values that the host holds with no release.
func hostValues(ctx context.Context, sys *system.System, secretKeys []string) (*values.Set, error) {
	return values.Load(ctx, sys.Host, &release.Release{Manifest: &manifest.Manifest{Schema: manifest.StateSchema{SecretKeys: secretKeys}}}, values.Edits{})
}

// oldSecrets returns the step of an undo that gives its commands the secrets which
// go with the old files. Of two variables with one name, the later wins.
func oldSecrets(sys *system.System, secretKeys []string, encrypted []secret.Sealed) func(context.Context) {
	return func(ctx context.Context) {
		// If the host's own files cannot be read, the undo still goes on.
		if held, err := hostValues(ctx, sys, secretKeys); err == nil {
			sys.SecretEnv = slices.Concat(sys.SecretEnv, held.Reopen(ctx, encrypted), held.Environ(true))
			sys.Hider.Secrets = append(sys.Hider.Secrets, held.Hidden()...)
		}
	}
}

// hideInstalled gets ready to run commands with no plan at hand: it gives them
// the values, and has their output checked against the installed private files.
func hideInstalled(ctx context.Context, sys *system.System, installed *record.Record, secretKeys []string) error {
	held, err := hostValues(ctx, sys, secretKeys)
	if err == nil {
		for _, key := range installed.Hidden {
			held.Conceal(key)
		}
		sys.Env, sys.SecretEnv = append(held.Environ(false), installed.Env...), append(held.Reopen(ctx, installed.Encrypted), held.Environ(true)...)
		sys.Hider.Secrets = held.Hidden()
	}
	for _, e := range installed.Entries {
		if path := txn.PathOf(e.Target); e.Private && path != "" {
			sys.HideFile(sys.Host.Path(path))
			sys.Hider.Public = append(sys.Hider.Public, []byte(path))
		}
	}
	sys.Hider.Public = append(sys.Hider.Public, []byte(strings.Join(installed.Env, "\n")))
	return err
}

// recoverEarlier undoes what an earlier run left unfinished. It comes before the
// release is read, so that a broken release cannot stand in its way.
func recoverEarlier(ctx context.Context, sys *system.System) ([]txn.Difference, error) {
	drivers := driversFor(sys)
	differences, err := txn.Recover(ctx, sys, func(name string) txn.Driver { return drivers[name] }, func(j *txn.Journal) {
		sys.Dir, sys.Restored = j.Release, oldSecrets(sys, j.SecretKeys, j.Encrypted)
		// A broken state.env or record may be just what the undo is about to mend.
		installed, _ := record.Read(sys)
		_ = hideInstalled(ctx, sys, &installed, j.SecretKeys)
	})
	return differences, report.BlameHost(err)
}

// driversFor returns drivers for changes that come from a file, with no plan at hand.
func driversFor(sys *system.System) driver.Set {
	recovery := driver.Planning{Sys: sys, Places: driver.NewPlaces(sys.Host)}
	return kinds.Drivers(recovery.View())
}
