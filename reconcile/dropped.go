package reconcile

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/system"
	"holdfast/reconcile/internal/txn"
)

// planDropped deals with what the record has and no surface has claimed.
func (p *plan) planDropped(ctx context.Context) error {
	skipped, current := p.skips(), map[system.Action]bool{}
	for _, e := range p.next.Entries {
		for _, a := range e.Actions {
			current[a] = true
		}
	}
	var handedOver []entry
	for _, e := range p.installed.Entries {
		onDisk := txn.OnDisk(e.driver())
		switch {
		case p.claimed[e.Target] != "":
			p.dropServices(e, current)
		case onDisk && p.manifest.IsUnmanaged(e.Target):
			// It is the operator's from now on, and is not even read.
			handedOver = append(handedOver, e)
		case skipped(e) || !txn.Known(e.driver()) || !onDisk && !p.sys.Live():
			p.next.Entries = append(p.next.Entries, e)
		case e.Stays:
			// Remembered, so that a later surface at this path neither shows it nor seeds it again.
			e.Actions = nil
			p.next.Entries = append(p.next.Entries, e)
		default:
			if err := p.drop(ctx, e, current); err != nil {
				return err
			}
		}
	}
	p.planEnables(handedOver)
	p.planDirs()
	return nil
}

// drop gives a target back what it had before holdfast, if it still holds what holdfast left.
// current holds the actions that the release itself still has.
func (p *plan) drop(ctx context.Context, e entry, current map[system.Action]bool) error {
	stays := func(why string) error {
		p.findings = append(p.findings, report.Warnf("dropped-stays", "%s is no longer managed, and stays because %s", e.Target, why).Then("remove it if it is not needed"))
		return nil
	}
	live, err := txn.Read(ctx, p.sys, e.driver(), e.Target)
	switch {
	case errors.Is(err, durable.ErrNotRegular):
		return stays("it is no longer a regular file")
	case e.Driver == txn.Sysctl && errors.Is(err, fs.ErrNotExist): // gone with its interface or module
		return nil
	case e.Driver == txn.Nftables && errors.Is(err, exec.ErrNotFound):
		return stays("nft is no longer installed")
	case err != nil:
		return err
	case !live.Exists:
		if e.Original != nil && e.Original.Saved != "" {
			p.findings = append(p.findings, report.Infof("original-saved", "%s is no longer managed, and someone has removed it; its original is %s", e.Target, p.host.Path(e.Original.Saved)))
		}
		return nil
	}
	st, op := &step{Change: txn.Change{Driver: e.driver(), Target: e.Target, Old: live, Private: e.Private}}, "restore"
	switch {
	case e.Driver == txn.Nftables:
		op, st.saveEdit = "remove", live.SHA256 != e.SHA256
	case e.Original != nil && (e.Original.State == live || e.Original.SHA256 == ""):
		return nil
	case live.SHA256 != e.SHA256:
		return stays("someone has changed it")
	case e.Original == nil:
		if op, st.Driver = "remove", txn.File; p.places.mountedAt(e.Target) != "" {
			return stays("it is mounted")
		}
	case e.Driver == txn.Sysctl:
		st.New, st.Content = e.Original.State, txn.Bytes([]byte(e.Original.Text))
	default:
		saved := p.host.Path(e.Original.Saved)
		if copied, err := txn.ReadFile(ctx, saved); err != nil || copied.SHA256 != e.Original.SHA256 {
			return stays("its original, " + e.Original.Saved + ", is missing or damaged")
		}
		st.New, st.Content = e.Original.State, func() (io.ReadCloser, error) { return txn.OpenFile(saved) }
	}
	if e.Private && txn.OnDisk(st.Driver) {
		p.sys.HideFile(p.host.Path(e.Target))
	}
	p.addStep(st, e.Surface, op)
	guard := ""
	for _, a := range e.Actions {
		if !current[a] {
			if a.Dir, a.Guard = p.installed.Release, guard; a.Op == system.OpVerify {
				a.Guard, guard = "", a.Name
			}
		}
		if a.Op != system.OpEnable {
			p.actions = append(p.actions, a)
		}
	}
	return nil
}

// dropServices has the containers stopped whose services may leave with this change to their file.
func (p *plan) dropServices(e entry, current map[system.Action]bool) {
	for _, a := range e.Actions {
		if a.Op == system.OpCompose && !current[a] && a.File == e.Target && slices.ContainsFunc(p.steps, func(st *step) bool { return st.Target == e.Target }) {
			a.Dir = p.installed.Release
			p.actions = append(p.actions, a)
		}
	}
}

// skips returns a test of whether an entry belongs to a surface that is left
// alone, under its old id or a new one.
func (p *plan) skips() func(entry) bool {
	ids, outs := map[string]bool{}, map[string]*manifest.Surface{}
	for _, s := range p.leftAlone {
		ids[s.ID] = true
		if out, err := p.places.resolve(s.Out); err == nil && s.Out != "" {
			outs[out] = s
		}
	}
	return func(e entry) bool {
		for out := e.Target; len(out) > 1 && len(outs) > 0; out = filepath.Dir(out) {
			if s := outs[out]; s != nil {
				_, err := os.Stat(filepath.Join(p.release.Dir, s.Source, e.Target[len(out):]))
				if out == e.Target || manifest.IsURL(s.Source) || err == nil {
					return true
				}
			}
		}
		return ids[e.Surface]
	}
}

// planDirs removes the directories that holdfast made and that no managed file is in any more.
func (p *plan) planDirs() {
	if len(p.installed.Dirs) == 0 {
		slices.Sort(p.next.Dirs)
		return
	}
	needed := map[string]bool{}
	for _, e := range p.next.Entries {
		for dir := filepath.Dir(e.Target); len(dir) > 1 && !needed[dir]; dir = filepath.Dir(dir) {
			needed[dir] = true
		}
	}
	var unneeded []*step
	for _, dir := range p.installed.Dirs {
		if needed[dir] {
			p.next.Dirs = append(p.next.Dirs, dir)
		} else if !p.manifest.IsUnmanaged(dir) && !layout.Within(layout.EtcDir, dir) {
			unneeded = append(unneeded, &step{Change: txn.Change{Driver: txn.Directory, Target: dir, Old: txn.State{Exists: true}}})
		}
	}
	// First, and parents before children, because tidying up goes in reverse.
	p.steps = append(unneeded, p.steps...)
	slices.Sort(p.next.Dirs)
	p.next.Dirs = slices.Compact(p.next.Dirs)
}
