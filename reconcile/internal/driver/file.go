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

// file keeps a regular file equal to its wanted content.
type file struct{ node }

func init() { register(File, func(v *View) Driver { return file{newNode(v)} }) }

func (f file) Locate(w *Want) (string, error) {
	if w.Internal {
		return f.Places.Resolve(w.Target)
	}
	return f.Resolve(w.Target)
}

// read refuses a link or a directory, unless holdfast made it, or the surface says to replace a link.
func (f file) read(ctx context.Context, w *Want, known *record.Entry) (txn.State, error) {
	if state := f.Ahead(w.Target); state != nil {
		return *state, nil
	} else if f.Places.behindAWay(w.Target) {
		return txn.State{}, nil
	}
	live, err := ReadFile(ctx, f.Sys.Host.Path(w.Target))
	if errors.Is(err, durable.ErrNotRegular) {
		other, _ := f.live(ctx, w.Target)
		if isLink(other) && w.Surface.Replace || other.Exists && f.isOurs(w.Target, known, other) {
			return other, nil
		} else if isLink(other) {
			err = report.Hint(err, "to have holdfast save the link and replace it, give the surface replace: true")
		}
	}
	return live, err
}

func (f file) Compare(ctx context.Context, w *Want, known *record.Entry) (o Outcome, err error) {
	s := w.Surface
	live, err := f.read(ctx, w, known)
	if err != nil {
		return o, err
	} else if w.Basis != "" && w.Basis != live.SHA256 {
		return o, Moved(w.Target)
	}
	wanted, err := f.wanted(w, known, live)
	if err != nil {
		return o, err
	}
	o.Entry, o.Watch = f.entry(w, known, live), w.Target
	// A secret file outlives its surface, unless that is an item of a list: a customer who has left keeps no key here.
	if o.Entry.Driver, o.Entry.Stays = "", s.Secret && s.Item == nil && !w.Internal && !w.Extra || w.Owner != Release; s.InPlace {
		o.Entry.Driver = inPlaceName
	}
	satisfied := live == wanted
	if w.Owner == Service {
		o.Entry.Seed, o.Watch, satisfied = w.SHA256, "", isFile(live) && (known == nil || known.Seed == w.SHA256)
	}
	switch {
	case !satisfied:
		st := f.withFile(contentStep(f.View, w, known, live, wanted))
		o.Steps, st.Judged = []*Step{st}, w.Actions == nil
		if err = f.check(st, w); err == nil && live.Exists && !isFile(live) {
			err = f.replace(ctx, &o, known, false)
		}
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

// wanted returns the file's new state. It keeps the mode and owner that it has, unless the surface gives them.
func (f file) wanted(w *Want, known *record.Entry, live txn.State) (txn.State, error) {
	s, wanted := w.Surface, live
	if !isFile(live) {
		wanted = newFile(s.Secret && w.Actions == nil)
	}
	if wanted.SHA256 = w.SHA256; w.Internal {
		return wanted, nil
	}
	// A file that holdfast made also gains the executable bit with a later release, as it would have on a fresh host.
	made := known != nil && known.Original == nil && w.Owner == Release && (!f.Repairing() || known.SHA256 != w.SHA256)
	if s.Mode != nil {
		wanted.Mode = uint32(*s.Mode)
	} else if source := cmp.Or(w.Source, s.Template); source != "" && (made || !isFile(live)) {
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
	if !isFile(st.Old) {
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
	next, findings := config.ParseOn(host, st.Target, data)
	if now, _ := config.Load(host); now.Feed != nil && next.Feed == nil && len(findings) > 0 {
		return report.Hint(fmt.Errorf("the host would lose its feed: %s", findings[0].Message), "%s", findings[0].Next)
	}
	return report.Err(findings)
}
