package reconcile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"holdfast/internal/durable"
	"holdfast/internal/overrides"
	"holdfast/internal/report"
	"holdfast/internal/stored"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// finishRecord completes the next record, and reports whether it says anything new.
func (p *plan) finishRecord() bool {
	if p.release == nil {
		return false
	}
	next, old := &p.next, &p.installed
	next.Format, next.Release, next.SecretKeys = recordFormat, p.release.Dir, p.manifest.Schema.SecretKeys
	next.Baseline, next.Cache = old.Baseline, map[string][]string{}
	next.Hidden = p.values.HiddenState()
	for _, d := range p.downloads {
		next.Cache[next.Release] = append(next.Cache[next.Release], d.Name)
	}
	return next.Release != old.Release || !slices.Equal(next.Dirs, old.Dirs) || !slices.Equal(next.Checks, old.Checks) ||
		!slices.Equal(next.SecretKeys, old.SecretKeys) || !slices.Equal(next.Hidden, old.Hidden) ||
		!slices.Equal(next.Cache[next.Release], old.Cache[next.Release]) ||
		!slices.EqualFunc(next.Entries, old.Entries, entry.equal)
}

// planRecord makes the record the last change, so that it stands or falls with the rest.
func (p *plan) planRecord(ctx context.Context, before survey) error {
	next := &p.next
	next.Env, next.Manifest = p.values.Public(), p.manifestSum
	if next.Release != p.installed.Release {
		next.Baseline = baseline{From: p.installed.Release, Failing: before.failing, Touched: system.Touched(p.actions, before.units), Watch: before.watch}
		for _, unit := range slices.Sorted(maps.Keys(before.units)) {
			if before.units[unit].Running {
				next.Baseline.Running = append(next.Baseline.Running, unit)
			}
		}
	}
	p.recordEnables(before)
	// A release that is still on the disk may be rolled back to, with no network.
	for dir, names := range p.installed.Cache {
		if _, err := os.Stat(dir); dir != next.Release && !errors.Is(err, fs.ErrNotExist) {
			next.Cache[dir] = names
		}
	}

	st, err := p.ownStep(ctx, overrides.Write{Path: p.host.Path(recordPath), Mode: 0o600})
	if err != nil {
		return err
	}
	st.Late, st.New.SHA256, st.saveEdit = true, "", p.recordDamaged
	st.Content = func() (io.ReadCloser, error) { return p.recordContent(context.WithoutCancel(ctx)) }
	// The journal is in the same directory, and makes it.
	p.steps = append(p.steps, st)
	return nil
}

// recordContent is called when the other changes are made, since only then is
// it known how the kernel spells the rules and settings that it was given.
func (p *plan) recordContent(ctx context.Context) (io.ReadCloser, error) {
	given := map[string]bool{}
	for _, st := range p.steps {
		given[st.Target] = !txn.OnDisk(st.Driver)
	}
	for i := range p.next.Entries {
		if e := &p.next.Entries[i]; given[e.Target] && p.claimed[e.Target] != "" {
			live, err := txn.Read(ctx, p.sys, e.Driver, e.Target)
			if err != nil {
				return nil, err
			}
			e.SHA256 = live.SHA256
			_, e.Declared = system.SplitListing(live.Text)
		}
	}
	data, err := stored.Marshal(&p.next)
	if err != nil {
		return nil, err
	}
	data = stored.KeepUnknown[record](p.recordData, data, "target", "id", "op", "name")
	return txn.Bytes(append(data, '\n'))()
}

// saveOthersBytes copies what holdfast did not write: files that it now adopts, and edits that it is about to replace.
func (p *plan) saveOthersBytes(ctx context.Context) error {
	save := func(driver, target string, state txn.State, kind string) (string, error) {
		if driver == txn.Nftables {
			target = "/nftables/" + strings.ReplaceAll(target, " ", "-")
		}
		return txn.Save(ctx, p.host, target, state, kind)
	}
	var group errgroup.Group
	group.SetLimit(durable.Parallel)
	var adopted []*entry
	for i := range p.next.Entries {
		if e := &p.next.Entries[i]; e.Original != nil && p.known[e.Target] == nil && e.Driver != txn.Sysctl {
			adopted = append(adopted, e)
			group.Go(func() (err error) {
				e.Original.Saved, err = save(e.driver(), e.Target, e.Original.State, txn.Original)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, e := range adopted {
		if e.SHA256 != e.Original.SHA256 {
			p.findings = append(p.findings, report.Infof("original-saved", "%s was there before holdfast, and is saved as %s", e.Target, p.host.Path(e.Original.Saved)))
		}
	}
	for _, st := range p.steps {
		if !st.saveEdit {
			continue
		}
		saved, err := save(st.Driver, st.Target, st.Old, txn.Edit)
		if err != nil {
			return err
		}
		note := report.Infof("edit-saved", "what %s held is saved as %s", st.Target, p.host.Path(saved))
		if st.drift {
			note = report.Warnf("edit-saved", "%s was edited by hand; the edit is saved as %s", st.Target, p.host.Path(saved)).
				Then("to keep a change, make it an override: holdfast overrides edit --help")
		}
		p.findings = append(p.findings, note)
	}
	return nil
}

// pruneCache removes the downloads that no release on the disk needs.
func (p *plan) pruneCache() {
	if p.release == nil {
		return
	}
	needed := map[string]bool{}
	for _, names := range p.next.Cache {
		for _, name := range names {
			needed[name] = true
		}
	}
	files, _ := os.ReadDir(surface.CachePath(p.host))
	for _, f := range files {
		if !needed[f.Name()] {
			// What cannot go now goes after a later change.
			_ = durable.Remove(surface.CachePath(p.host, f.Name()))
		}
	}
}

// takeFingerprint sums up the change and all that could make it turn out differently.
func (p *plan) takeFingerprint() {
	h := sha256.New()
	fmt.Fprintf(h, "%q %q %#v %#v\n", p.sys.Dir, p.sys.Env, p.actions, p.next.Checks)
	for _, st := range p.steps {
		fmt.Fprintf(h, "%q %v %v\n", st.Target, st.Old, st.New)
		if st.judged {
			fmt.Fprintf(h, "%q\n", st.surface.Validate)
		}
	}
	p.fingerprint = hex.EncodeToString(h.Sum(nil))
}
