// Package node plans and makes the changes to one path, whether a file, a link, a directory or nothing is there.
// It serves every driver that writes to a path.
package node

import (
	"context"
	"fmt"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Base is what the drivers of files, links, directories and absence share. They keep
// one entry for a path, so its original outlives a change from one of them to another.
type Base struct{ Swap }

// New returns a Base for a driver to embed.
func New(v driver.View) Base { return Base{Swap{View: v}} }

func (n Base) Locate(w *driver.Want) (string, error) { return n.Resolve(w.Target) }

// Live returns what is at a path. A path counts as empty if it
// is below a file or link that has yet to become a directory.
func (n Base) Live(ctx context.Context, target string) (txn.State, error) {
	if n.Places.BehindObstacle(target) {
		return txn.State{}, nil
	}
	return driver.ReadPath(ctx, n.Sys.Host.Path(target))
}

// IsOurs reports whether what is at a path is the link or directory that holdfast keeps there.
func (n Base) IsOurs(target string, known *record.Entry, live txn.State) bool {
	if known != nil {
		return driver.Recorded(known).Matches(live)
	}
	return live.IsDir() && n.IsMadeDir(target)
}

// Entry returns a path's entry. A directory that holdfast made to hold files does not count as an original.
func (n Base) Entry(w *driver.Want, known *record.Entry, live txn.State) record.Entry {
	e := driver.NewEntry(w, known, live)
	if known != nil {
		return e
	}
	if n.IsOurs(w.Target, nil, live) {
		e.Original = nil
	}
	if e.Original != nil && n.HoldsSecretBlock(w.Target) {
		e.Original.Private = true
	}
	return e
}

// Plan compares a path with the link, directory or absence that is wanted. With
// recursive, a directory is replaced whatever it holds.
func (n Base) Plan(
	ctx context.Context,
	w *driver.Want,
	known *record.Entry,
	live, wanted txn.State,
	recursive bool,
) (driver.Outcome, error) {
	if known != nil && known.Stays { // its bytes are the host's, so they are an original
		known = nil
	}
	o := driver.Outcome{Entry: n.Entry(w, known, live), Watch: w.Target}
	driver.IdentityOf(wanted).Store(&o.Entry)
	if known == nil && driver.IsFile(live) { // it may hold a secret, so no diff may show it when it comes back
		o.Entry.Original.Private = true
	}
	var err error
	if live != wanted {
		o.Steps = []*driver.Step{n.PathStep(driver.ContentStep(n.View, w, known, live, wanted))}
		err = n.Replace(ctx, &o, known, recursive)
	}
	driver.SaveOthersBytes(n.Sys.Host, &o, known, live, w.Target)
	return o, err
}

// PathStep adds to a step what every step of a path has, and returns it.
func (n Base) PathStep(st *driver.Step) *driver.Step {
	path := n.Sys.Host.Path(st.Target)
	st.Candidate = Staged(path)
	st.Diff = func() string { return Diff(n.View, st) }
	if st.Private && st.Old.Exists {
		n.Sys.HideFile(path)
	}
	return st
}

// Replace completes an outcome's step, in which a link or a directory takes part, and refuses one that would do harm.
func (n Base) Replace(ctx context.Context, o *driver.Outcome, known *record.Entry, recursive bool) error {
	st := o.Steps[0]
	st.Driver = driver.Node
	if OnlyAttrs(&st.Change) {
		return nil
	}
	if manifest.IsSystemDir(st.Target) && st.Old.Exists {
		err := fmt.Errorf("%s is a directory of the system, which holdfast never removes or replaces", st.Target)
		return driver.Final{Err: err}
	}
	if driver.IsFile(st.Old) {
		if at := n.Places.MountedAt(st.Target); at != "" {
			return report.Hint(fmt.Errorf("%s is mounted at %s", st.Target, at), "unmount it")
		}
	}
	switch {
	case st.New.IsDir():
		n.planNewDir(st, &o.Entry)
	case st.Old.IsDir():
		return n.planOldDir(ctx, st, &o.Entry, known, recursive)
	}
	return nil
}

// planNewDir completes a step that makes a directory.
func (n Base) planNewDir(st *driver.Step, e *record.Entry) {
	st.Stage = order.Directories
	st.Provides = []order.Thing{{Sort: order.Directory, Name: st.Target}}
	// A directory that an earlier release removed comes back with what it held.
	original := e.Original
	wasSaved := original != nil && original.IsDir() && original.Saved != ""
	if wasSaved && durable.Present(n.Sys.Host.Path(original.Saved)) {
		st.Detail = driver.Detail(trees{From: original.Saved})
		e.Original = &record.Original{State: original.State}
	}
}

// planOldDir completes a step that takes a directory away. What others have put there is saved, or forbids the step.
func (n Base) planOldDir(ctx context.Context, st *driver.Step, e, known *record.Entry, recursive bool) error {
	contents, err := n.ContentsOf(ctx, st.Target)
	if err != nil {
		return err
	}
	removed := n.removedFrom(st.Target)
	hasOriginal := func(e record.Entry) bool { return e.Original != nil }
	holdsOriginals := len(removed) > 0 || slices.ContainsFunc(contents.Ours, hasOriginal)
	if contents.Foreign == "" && (!recursive || !holdsOriginals) {
		return nil
	}
	// A rollback must not be blocked, so it saves the directory and goes ahead.
	if !recursive && !n.RollingBack() {
		const format = "%s is a directory with content that holdfast did not write, such as %s"
		const next = "move that away, or remove the directory with a surface of kind absent and recursive: true"
		return report.Hint(fmt.Errorf(format, st.Target, contents.Foreign), next)
	}
	host := n.Sys.Host
	saved := driver.NewTreePath(host, st.Target, driver.SavedEdit)
	wasKeptAbsent := known != nil && !driver.Recorded(known).Exists()
	if recursive && !wasKeptAbsent {
		saved = driver.NewTreePath(host, st.Target, driver.SavedOriginal)
		e.Original = &record.Original{State: st.Old, Saved: saved}
	}
	st.Detail = driver.Detail(trees{Save: saved, Ours: contents.Ours, Removed: removed})
	st.Save = func(context.Context) (report.Finding, error) {
		return report.Infof("original-saved", "what %s held is saved as %s", st.Target, host.Path(saved)), nil
	}
	return nil
}
