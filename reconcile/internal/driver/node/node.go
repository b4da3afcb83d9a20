// Package node plans and makes the changes to one path, whether a file, a link, a directory or nothing is there.
// It serves every driver that writes to a path.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// Base is what the drivers of files, links, directories and absence share. They keep
// one entry for a path, so its original outlives a change from one of them to another.
type Base struct{ Swap }

func New(v driver.View) Base { return Base{Swap{View: v}} }

func (n Base) Locate(w *driver.Want) (string, error) { return n.Resolve(w.Target) }

// Live returns what is at a path. A path counts as empty if it is below a file or link that has yet to become a directory.
func (n Base) Live(ctx context.Context, target string) (txn.State, error) {
	if n.Places.BehindAWay(target) {
		return txn.State{}, nil
	}
	return driver.ReadPath(ctx, n.Sys.Host.Path(target))
}

// IsOurs reports whether what is at a path is the link or directory that holdfast keeps there.
func (n Base) IsOurs(target string, known *record.Entry, live txn.State) bool {
	if known != nil {
		return driver.Mark(live) == known.SHA256
	}
	return live.IsDir() && n.IsMadeDir(target)
}

// Entry returns a path's entry. A directory that holdfast made to hold files does not count as an original.
func (n Base) Entry(w *driver.Want, known *record.Entry, live txn.State) record.Entry {
	e := driver.NewEntry(w, known, live)
	if known == nil && n.IsOurs(w.Target, nil, live) {
		e.Original = nil
	}
	if known == nil && e.Original != nil && n.HoldsSecretBlock(w.Target) {
		e.Original.Private = true
	}
	return e
}

// Plan compares a path with the link, directory or absence that is wanted. With
// recursive, a directory is replaced whatever it holds.
func (n Base) Plan(ctx context.Context, w *driver.Want, known *record.Entry, live, wanted txn.State, recursive bool) (o driver.Outcome, err error) {
	if known != nil && known.Stays { // its bytes are the host's, so they are an original
		known = nil
	}
	o.Entry, o.Watch = n.Entry(w, known, live), w.Target
	if known == nil && driver.IsFile(live) { // it may hold a secret, so no diff may show it when it comes back
		o.Entry.Original.Private = true
	}
	if o.Entry.SHA256 = driver.Mark(wanted); live != wanted {
		o.Steps = []*driver.Step{n.WithFile(driver.ContentStep(n.View, w, known, live, wanted))}
		err = n.Replace(ctx, &o, known, recursive)
	}
	driver.SaveOthersBytes(n.Sys.Host, &o, known, live, w.Target)
	return o, err
}

// WithFile adds what every step of a path has.
func (n Base) WithFile(st *driver.Step) *driver.Step {
	_, st.Candidate, _ = n.Paths(&st.Change)
	st.Diff = func() string { return Diff(n.Sys, st) }
	if st.Private && st.Old.Exists {
		n.Sys.HideFile(n.Sys.Host.Path(st.Target))
	}
	return st
}

// Replace completes an outcome's step, in which a link or a directory takes part, and refuses one that would do harm.
func (n Base) Replace(ctx context.Context, o *driver.Outcome, known *record.Entry, recursive bool) error {
	st, host, original := o.Steps[0], n.Sys.Host, o.Entry.Original
	switch st.Driver = driver.Node; {
	case OnlyAttrs(&st.Change):
	case manifest.IsSystemDir(st.Target) && st.Old.Exists:
		return driver.Firm{Err: fmt.Errorf("%s is a directory of the system, which holdfast never removes or replaces", st.Target)}
	case driver.IsFile(st.Old) && n.Places.MountedAt(st.Target) != "":
		return report.Hint(fmt.Errorf("%s is mounted at %s", st.Target, n.Places.MountedAt(st.Target)), "unmount it")
	case st.New.IsDir():
		st.Stage, st.Provides = order.Directories, []order.Thing{{Sort: order.Directory, Name: st.Target}}
		// A directory that an earlier release removed comes back with what it held.
		if original != nil && original.IsDir() && original.Saved != "" && Exists(host.Path(original.Saved)) {
			st.Detail, o.Entry.Original = driver.Detail(trees{From: original.Saved}), &record.Original{State: original.State}
		}
	case st.Old.IsDir():
		stranger, ours, err := n.Survey(ctx, st.Target)
		if err != nil || stranger == "" {
			return err
		}
		// A rollback must not be blocked, so it saves the directory and goes ahead.
		if !recursive && !n.RollingBack() {
			return report.Hint(fmt.Errorf("%s is a directory with content that holdfast did not write, such as %s", st.Target, stranger),
				"move that away, or remove the directory with a surface of kind absent and recursive: true")
		}
		saved := driver.NewTreePath(host, st.Target, driver.SavedEdit)
		if recursive && (known == nil || known.SHA256 != "") {
			saved = driver.NewTreePath(host, st.Target, driver.SavedOriginal)
			o.Entry.Original = &record.Original{State: st.Old, Saved: saved}
		}
		st.Detail = driver.Detail(trees{Save: saved, Ours: ours})
		st.Save = func(context.Context) (report.Finding, error) {
			return report.Infof("original-saved", "what %s held is saved as %s", st.Target, host.Path(saved)), nil
		}
	}
	return nil
}

// Survey returns something in a directory that is not as holdfast left it, or "", and the entries of
// the files and links that are. It fails if the directory holds what must never be removed.
func (n Base) Survey(ctx context.Context, dir string) (stranger string, ours []record.Entry, err error) {
	barred, err := driver.FindInTree(ctx, n.Sys.Host, dir, func(path string, entry fs.DirEntry) bool {
		if driver.IsSibling(entry.Name()) { // an earlier round of this converge keeps it for an undo
			return false
		}
		known, live := n.Known(path), txn.State{}
		if known != nil || entry.IsDir() {
			live, _ = driver.ReadPath(ctx, n.Sys.Host.Path(path)) // what cannot be read counts as someone else's
		}
		if path != dir && (!live.Exists || !n.IsOurs(path, known, live) || known != nil && known.Stays) {
			stranger = cmp.Or(stranger, path)
		} else if !entry.IsDir() {
			ours = append(ours, record.Entry{Target: path, Original: known.Original})
		}
		return n.Places.IsMountPoint(path) || n.Release().Manifest.IsUnmanaged(path) || manifest.IsReserved(path)
	})
	if barred != "" {
		err = fmt.Errorf("%s cannot be removed, since %s is a mount point, is unmanaged or is holdfast's own", dir, barred)
	}
	return stranger, ours, err
}

// Drop gives a path back what it had before holdfast, if it still holds what holdfast left.
func (n Base) Drop(ctx context.Context, e record.Entry) (o driver.Outcome, err error) {
	live, err := n.Live(ctx, e.Target)
	back := record.Original{}
	if e.Original != nil {
		back = *e.Original
	}
	if n.Places.MustBecomeDir(e.Target) && !driver.IsLink(back.State) && !back.IsDir() {
		// Files are to go inside it, so it becomes a directory that holdfast made.
		o.Entry = record.Entry{Surface: e.Surface, Driver: driver.Directory, Target: e.Target, SHA256: driver.Mark(driver.NewDir()), Original: e.Original}
		back = record.Original{State: driver.NewDir()}
	}
	saved := n.Sys.Host.Path(back.Saved)
	switch {
	case errors.Is(err, durable.ErrNotRegular), e.SHA256 != "" && live.Exists && driver.IsFile(live) != (e.Driver == "" || e.Driver == driver.InPlace):
		return n.Leave(e.Target, "it is no longer what holdfast made")
	case err != nil, back.State == live:
		return o, err
	case !live.Exists && e.SHA256 != "":
		if back.Saved != "" {
			n.Note(report.Infof("original-saved", "%s is no longer managed, and someone has removed it; its original is %s", e.Target, saved))
		}
		return o, nil
	case driver.Mark(live) != e.SHA256:
		return n.Leave(e.Target, "someone has changed it")
	case !back.Exists && driver.IsFile(live) && n.Places.MountedAt(e.Target) != "":
		return n.Leave(e.Target, "it is mounted")
	}
	if copied, err := driver.ReadPath(ctx, saved); back.Saved != "" && !driver.IsLink(back.State) && (err != nil || driver.Mark(copied) != driver.Mark(back.State)) || driver.IsFile(back.State) && back.Saved == "" {
		return n.Leave(e.Target, "its original, "+back.Saved+", is missing or damaged")
	}
	st := driver.NewStep(driver.File, e.Target, live, back.State)
	st.Private, st.Content = e.Private || back.Private, driver.Opener(saved)
	if back.Exists && o.Entry.Target == "" {
		st.Op = "restore"
	}
	if o.Steps = []*driver.Step{n.WithFile(st)}; !driver.IsFile(live) || back.Exists && !driver.IsFile(back.State) {
		err = n.Replace(ctx, &driver.Outcome{Entry: record.Entry{Original: &back}, Steps: o.Steps}, &e, false)
	} else if back.Exists {
		st.Driver = cmp.Or(e.Driver, driver.File)
	}
	if n.Places.InTheWay(e.Target) {
		st.Stage = order.Directories
	}
	if err != nil && ctx.Err() == nil {
		return n.Leave(e.Target, err.Error())
	}
	return o, err
}
