package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// The stored names of the drivers of regular files.
const (
	File        = "file"
	inPlaceName = "in-place"
)

// file keeps a regular file equal to its wanted content.
type file struct{ swap }

func init() { register(File, func(v *View) Driver { return file{swap{View: v}} }) }

func (f file) Locate(w *Want) (string, error) {
	if w.Internal {
		return f.Places.Resolve(w.Target)
	}
	return f.Resolve(w.Target)
}

func (f file) read(ctx context.Context, target string) (txn.State, error) {
	if state := f.Ahead(target); state != nil {
		return *state, nil
	}
	return ReadFile(ctx, f.Sys.Host.Path(target))
}

func (f file) Compare(ctx context.Context, w *Want, known *record.Entry) (o Outcome, err error) {
	s := w.Surface
	live, err := f.read(ctx, w.Target)
	if err != nil {
		return o, err
	} else if w.Basis != "" && w.Basis != live.SHA256 {
		return o, Moved(w.Target)
	}
	wanted, err := f.wanted(w, known, live)
	if err != nil {
		return o, err
	}
	o.Entry, o.Watch = newEntry(w, known, live), w.Target
	// A secret file outlives its surface, unless that is an item of a list: a customer who has left keeps no key here.
	if o.Entry.Driver, o.Entry.Stays = "", s.Secret && s.Item == nil && !w.Internal && !w.Extra || w.Owner != Release; s.InPlace {
		o.Entry.Driver = inPlaceName
	}
	satisfied := live == wanted
	if w.Owner == Service {
		o.Entry.Seed, o.Watch, satisfied = w.SHA256, "", live.Exists && (known == nil || known.Seed == w.SHA256)
	}
	switch {
	case !satisfied:
		st := f.fileStep(contentStep(f.View, w, known, live, wanted))
		o.Steps, st.Judged = []*Step{st}, w.Actions == nil
		err = f.check(st, w)
	case w.Owner != Release && known != nil:
		// The record stays as it is, however often the file's owner writes to it.
		o.Entry.SHA256 = known.SHA256
	}
	if satisfied && f.Audit && w.Owner != Service && s.Owner == "" && live.UID != os.Geteuid() {
		wrong := report.Warnf("wrong-owner", "%s: %s belongs to user %d, who can change it", s.ID, w.Target, live.UID)
		f.Note(wrong.Then("run: chown %d %s, or give the surface an owner", os.Geteuid(), report.Quote(f.Sys.Host.Path(w.Target))))
	}
	saveOthersBytes(f.Sys.Host, &o, known, live, w.Target)
	return o, err
}

// fileStep adds what every step of a regular file has.
func (f file) fileStep(st *Step) *Step {
	_, st.Candidate, _ = f.paths(&st.Change)
	st.Diff = func() string { return fileDiff(f.Sys, st) }
	if st.Private && st.Old.Exists {
		f.Sys.HideFile(f.Sys.Host.Path(st.Target))
	}
	return st
}

// wanted returns the file's new state. It keeps the mode and owner that it has, unless the surface gives them.
func (f file) wanted(w *Want, known *record.Entry, live txn.State) (txn.State, error) {
	s, wanted := w.Surface, live
	if !live.Exists {
		if wanted = (txn.State{Exists: true, Mode: 0o644, UID: -1, GID: -1}); s.Secret && w.Actions == nil {
			wanted.Mode = 0o600
		}
	}
	if wanted.SHA256 = w.SHA256; w.Internal {
		return wanted, nil
	}
	// A file that holdfast made also gains the executable bit with a later release, as it would have on a fresh host.
	made := known != nil && known.Original == nil && w.Owner == Release && (!f.Repairing() || known.SHA256 != w.SHA256)
	if s.Mode != nil {
		wanted.Mode = uint32(*s.Mode)
	} else if source := cmp.Or(w.Source, s.Template); source != "" && (made || !live.Exists) {
		if info, err := os.Stat(filepath.Join(f.Release.Dir, source)); err == nil && info.Mode()&0o100 != 0 {
			wanted.Mode |= wanted.Mode & 0o444 >> 2
		}
	}
	err := f.Own(s, &wanted)
	return wanted, err
}

// check settles how a file is to be swapped, and refuses a change that would do harm.
func (f file) check(st *Step, w *Want) error {
	if s := w.Surface; s.Secret && s.Mode == nil && !w.Internal && st.New.Mode&0o004 != 0 {
		f.Note(report.Warnf("secret-readable", "%s: %s keeps its mode, so every user can read it", s.ID, st.Target).Then("give the surface a mode"))
	}
	if st.Target == layout.EtcDir+"/"+config.FileName {
		if err := checkConfig(f.Sys.Host, st); err != nil {
			return report.BlameRelease(err)
		}
	}
	if !st.Old.Exists {
		return nil
	} else if w.Surface.InPlace {
		st.Driver = inPlaceName
	} else if at := f.Places.mountedAt(st.Target); at != "" {
		return report.Hint(fmt.Errorf("%s is mounted at %s, so replacing it would not change what is seen there", st.Target, at), "give the surface in_place: true")
	}
	return nil
}

// checkConfig refuses a config.yaml that would cut the host off from the fix:
// a broken one, or one that loses the feed and has a field that may be the feed, misspelt.
func checkConfig(host layout.Layout, st *Step) error {
	data, ok := text(st.New.SHA256, st.Content)
	if !ok {
		return nil
	}
	next, findings := config.Parse(st.Target, data)
	if now, _ := config.Load(host); now.Feed != nil && next.Feed == nil && len(findings) > 0 {
		return report.Hint(fmt.Errorf("the host would lose its feed: %s", findings[0].Message), "%s", findings[0].Next)
	}
	return report.Err(findings)
}

// Drop gives a path back what it had before holdfast, if it still holds what holdfast left.
func (f file) Drop(ctx context.Context, e record.Entry) (Outcome, error) {
	live, err := ReadFile(ctx, f.Sys.Host.Path(e.Target))
	st := newStep(File, e.Target, live, txn.State{})
	switch {
	case errors.Is(err, durable.ErrNotRegular):
		return f.Leave(e.Target, "it is no longer a regular file")
	case err != nil, e.Original != nil && e.Original.State == live:
		return Outcome{}, err
	case !live.Exists:
		if e.Original != nil && e.Original.Saved != "" {
			f.Note(report.Infof("original-saved", "%s is no longer managed, and someone has removed it; its original is %s", e.Target, f.Sys.Host.Path(e.Original.Saved)))
		}
		return Outcome{}, nil
	case live.SHA256 != e.SHA256:
		return f.Leave(e.Target, "someone has changed it")
	case e.Original != nil:
		saved := f.Sys.Host.Path(e.Original.Saved)
		if copied, err := ReadFile(ctx, saved); err != nil || copied.SHA256 != e.Original.SHA256 {
			return f.Leave(e.Target, "its original, "+e.Original.Saved+", is missing or damaged")
		}
		st.Driver, st.Op, st.New, st.Content = cmp.Or(e.Driver, File), "restore", e.Original.State, opener(saved)
	case f.Places.mountedAt(e.Target) != "":
		return f.Leave(e.Target, "it is mounted")
	}
	st.Private = e.Private
	return Outcome{Steps: []*Step{f.fileStep(st)}}, nil
}
