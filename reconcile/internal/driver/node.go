package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// node is what the drivers of files, links, directories and absence share. They keep
// one entry for a path, so its original outlives a change from one of them to another.
type node struct{ swap }

func newNode(v *View) node { return node{swap{View: v}} }

func (n node) Locate(w *Want) (string, error) { return n.Resolve(w.Target) }

// live returns what is at a path. A path counts as empty if it is below a file or link that has yet to become a directory.
func (n node) live(ctx context.Context, target string) (txn.State, error) {
	if n.Places.behindAWay(target) {
		return txn.State{}, nil
	}
	return readAny(ctx, n.Sys.Host.Path(target))
}

// isOurs reports whether what is at a path is the link or directory that holdfast keeps there.
func (n node) isOurs(target string, known *record.Entry, live txn.State) bool {
	if known != nil {
		return mark(live) == known.SHA256
	}
	_, made := slices.BinarySearch(n.Installed.Dirs, target)
	return live.IsDir() && made
}

// entry returns a path's entry. A directory that holdfast made to hold files does not count as an original.
func (n node) entry(w *Want, known *record.Entry, live txn.State) record.Entry {
	e := newEntry(w, known, live)
	if known == nil && n.isOurs(w.Target, nil, live) {
		e.Original = nil
	}
	if known == nil && e.Original != nil && n.holdsSecretBlock(w.Target) {
		e.Original.Private = true
	}
	return e
}

// plan compares a path with the link, directory or absence that is wanted. With
// recursive, a directory is replaced whatever it holds.
func (n node) plan(ctx context.Context, w *Want, known *record.Entry, live, wanted txn.State, recursive bool) (o Outcome, err error) {
	if known != nil && known.Stays { // its bytes are the host's, so they are an original
		known = nil
	}
	o.Entry, o.Watch = n.entry(w, known, live), w.Target
	if known == nil && isFile(live) { // it may hold a secret, so no diff may show it when it comes back
		o.Entry.Original.Private = true
	}
	if o.Entry.SHA256 = mark(wanted); live != wanted {
		o.Steps = []*Step{n.withFile(contentStep(n.View, w, known, live, wanted))}
		err = n.replace(ctx, &o, known, recursive)
	}
	saveOthersBytes(n.Sys.Host, &o, known, live, w.Target)
	return o, err
}

// withFile adds what every step of a path has.
func (n node) withFile(st *Step) *Step {
	_, st.Candidate, _ = n.paths(&st.Change)
	st.Diff = func() string { return fileDiff(n.Sys, st) }
	if st.Private && st.Old.Exists {
		n.Sys.HideFile(n.Sys.Host.Path(st.Target))
	}
	return st
}

// replace completes an outcome's step, in which a link or a directory takes part, and refuses one that would do harm.
func (n node) replace(ctx context.Context, o *Outcome, known *record.Entry, recursive bool) error {
	st, host, original := o.Steps[0], n.Sys.Host, o.Entry.Original
	switch st.Driver = nodeName; {
	case onlyAttrs(&st.Change):
	case manifest.IsSystemDir(st.Target) && st.Old.Exists:
		return Firm{fmt.Errorf("%s is a directory of the system, which holdfast never removes or replaces", st.Target)}
	case isFile(st.Old) && n.Places.mountedAt(st.Target) != "":
		return report.Hint(fmt.Errorf("%s is mounted at %s", st.Target, n.Places.mountedAt(st.Target)), "unmount it")
	case st.New.IsDir():
		st.Stage, st.Provides = order.Directories, []order.Thing{{Sort: order.Directory, Name: st.Target}}
		// A directory that an earlier release removed comes back with what it held.
		if original != nil && original.IsDir() && original.Saved != "" && exists(host.Path(original.Saved)) {
			st.Detail, o.Entry.Original = detail(trees{From: original.Saved}), &record.Original{State: original.State}
		}
	case st.Old.IsDir():
		stranger, ours, err := n.survey(ctx, st.Target)
		if err != nil || stranger == "" {
			return err
		}
		// A rollback must not be blocked, so it saves the directory and goes ahead.
		if !recursive && !n.RollingBack() {
			return report.Hint(fmt.Errorf("%s is a directory with content that holdfast did not write, such as %s", st.Target, stranger),
				"move that away, or remove the directory with a surface of kind absent and recursive: true")
		}
		saved := newTreePath(host, st.Target, savedEdit)
		if recursive && (known == nil || known.SHA256 != "") {
			saved = newTreePath(host, st.Target, savedOriginal)
			o.Entry.Original = &record.Original{State: st.Old, Saved: saved}
		}
		st.Detail = detail(trees{Save: saved, Ours: ours})
		st.Save = func(context.Context) (report.Finding, error) {
			return report.Infof("original-saved", "what %s held is saved as %s", st.Target, host.Path(saved)), nil
		}
	}
	return nil
}

// survey returns something in a directory that is not as holdfast left it, or "", and the entries of
// the files and links that are. It fails if the directory holds what must never be removed.
func (n node) survey(ctx context.Context, dir string) (stranger string, ours []record.Entry, err error) {
	barred, err := findInTree(ctx, n.Sys.Host, dir, func(path string, entry fs.DirEntry) bool {
		if isSibling(entry.Name()) { // an earlier round of this converge keeps it for an undo
			return false
		}
		known, live := n.Known[path], txn.State{}
		if known != nil || entry.IsDir() {
			live, _ = readAny(ctx, n.Sys.Host.Path(path)) // what cannot be read counts as someone else's
		}
		if path != dir && (!live.Exists || !n.isOurs(path, known, live) || known != nil && known.Stays) {
			stranger = cmp.Or(stranger, path)
		} else if !entry.IsDir() {
			ours = append(ours, record.Entry{Target: path, Original: known.Original})
		}
		return n.Places.isMountPoint(path) || n.Release.Manifest.IsUnmanaged(path) || manifest.IsReserved(path)
	})
	if barred != "" {
		err = fmt.Errorf("%s cannot be removed, since %s is a mount point, is unmanaged or is holdfast's own", dir, barred)
	}
	return stranger, ours, err
}

// Drop gives a path back what it had before holdfast, if it still holds what holdfast left.
func (n node) Drop(ctx context.Context, e record.Entry) (o Outcome, err error) {
	live, err := n.live(ctx, e.Target)
	back := record.Original{}
	if e.Original != nil {
		back = *e.Original
	}
	if way := n.Places.ways[e.Target]; way && !isLink(back.State) && !back.IsDir() {
		// Files are to go inside it, so it becomes a directory that holdfast made.
		o.Entry = record.Entry{Surface: e.Surface, Driver: directoryName, Target: e.Target, SHA256: mark(newDir), Original: e.Original}
		back = record.Original{State: newDir}
	}
	saved := n.Sys.Host.Path(back.Saved)
	switch {
	case errors.Is(err, durable.ErrNotRegular), e.SHA256 != "" && live.Exists && isFile(live) != (e.Driver == "" || e.Driver == inPlaceName):
		return n.Leave(e.Target, "it is no longer what holdfast made")
	case err != nil, back.State == live:
		return o, err
	case !live.Exists && e.SHA256 != "":
		if back.Saved != "" {
			n.Note(report.Infof("original-saved", "%s is no longer managed, and someone has removed it; its original is %s", e.Target, saved))
		}
		return o, nil
	case mark(live) != e.SHA256:
		return n.Leave(e.Target, "someone has changed it")
	case !back.Exists && isFile(live) && n.Places.mountedAt(e.Target) != "":
		return n.Leave(e.Target, "it is mounted")
	}
	if copied, err := readAny(ctx, saved); back.Saved != "" && !isLink(back.State) && (err != nil || mark(copied) != mark(back.State)) || isFile(back.State) && back.Saved == "" {
		return n.Leave(e.Target, "its original, "+back.Saved+", is missing or damaged")
	}
	st := newStep(File, e.Target, live, back.State)
	st.Private, st.Content = e.Private || back.Private, opener(saved)
	if back.Exists && o.Entry.Target == "" {
		st.Op = "restore"
	}
	if o.Steps = []*Step{n.withFile(st)}; !isFile(live) || back.Exists && !isFile(back.State) {
		err = n.replace(ctx, &Outcome{Entry: record.Entry{Original: &back}, Steps: o.Steps}, &e, false)
	} else if back.Exists {
		st.Driver = cmp.Or(e.Driver, File)
	}
	if _, inTheWay := n.Places.ways[e.Target]; inTheWay {
		st.Stage = order.Directories
	}
	if err != nil && ctx.Err() == nil {
		return n.Leave(e.Target, err.Error())
	}
	return o, err
}
