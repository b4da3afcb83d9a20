package paths

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"holdfast/internal/config"
	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// file keeps a regular file equal to its wanted content.
type file struct{ node.Base }

func (f file) Locate(w *driver.Want) (string, error) {
	if w.Internal {
		return f.Places.Resolve(w.Target)
	}
	return f.Resolve(w.Target)
}

// read refuses a link or a directory, unless holdfast made it, or the surface says to replace a link.
func (f file) read(ctx context.Context, w *driver.Want, known *record.Entry) (txn.State, error) {
	if state := f.Ahead(w.Target); state != nil {
		return *state, nil
	} else if f.Places.BehindAWay(w.Target) {
		return txn.State{}, nil
	}
	live, err := driver.ReadFile(ctx, f.Sys.Host.Path(w.Target))
	if errors.Is(err, durable.ErrNotRegular) {
		other, _ := f.Live(ctx, w.Target)
		if driver.IsLink(other) && w.Surface.Replace || other.Exists && f.IsOurs(w.Target, known, other) {
			return other, nil
		} else if driver.IsLink(other) {
			err = report.Hint(err, "to have holdfast save the link and replace it, give the surface replace: true")
		}
	}
	return live, err
}

func (f file) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (o driver.Outcome, err error) {
	s := w.Surface
	live, err := f.read(ctx, w, known)
	if err != nil {
		return o, err
	} else if w.Basis != "" && w.Basis != live.SHA256 {
		return o, driver.Moved(w.Target)
	}
	wanted, former, err := f.wanted(w, known, live)
	if err != nil {
		return o, err
	}
	o.Entry, o.Watch = f.Entry(w, known, live), w.Target
	o.Entry.Former = former
	// A secret file outlives its surface, unless that is an item of a list: a customer who has left keeps no key here.
	lastingSecret := s.Secret && s.Item == nil && !w.Internal && !w.Extra
	o.Entry.Stays = lastingSecret || w.Owner != driver.Release
	o.Entry.Driver = ""
	if s.InPlace {
		o.Entry.Driver = driver.InPlace
	}
	satisfied := live == wanted
	if w.Owner == driver.Service {
		o.Entry.Seed, o.Watch, satisfied = w.SHA256, "", driver.IsFile(live) && (known == nil || known.Seed == w.SHA256)
	}
	switch {
	case !satisfied:
		st := f.WithFile(driver.ContentStep(f.View, w, known, live, wanted))
		o.Steps, st.Judged = []*driver.Step{st}, w.Actions == nil
		if err = f.check(st, w); err == nil && live.Exists && !driver.IsFile(live) {
			err = f.Replace(ctx, &o, known, false)
		}
	case w.Owner != driver.Release && known != nil:
		// The record stays as it is, however often the file's owner writes to it.
		o.Entry.SHA256 = known.SHA256
	}
	if satisfied && f.Audit() && w.Owner != driver.Service && s.Owner == "" && live.UID != os.Geteuid() {
		wrong := report.Warnf("wrong-owner", "%s: %s belongs to user %d, who can change it", s.ID, w.Target, live.UID)
		f.Note(wrong.Then("run: chown %d %s, or give the surface an owner", os.Geteuid(), report.Quote(f.Sys.Host.Path(w.Target))))
	}
	driver.SaveOthersBytes(f.Sys.Host, &o, known, live, w.Target)
	return o, err
}

// wanted returns the file's new state, and the permissions that it had before its surface set others.
// It keeps the mode and owner that it has, unless the surface gives them or puts a secret into it.
func (f file) wanted(w *driver.Want, known *record.Entry, live txn.State) (txn.State, record.Former, error) {
	s, wanted := w.Surface, live
	if !driver.IsFile(live) {
		wanted = driver.NewFile(s.Secret && w.Actions == nil)
	}
	wanted.SHA256 = w.SHA256
	if w.Internal {
		return wanted, record.Former{}, nil
	}
	p, err := node.PermissionsOf(f.View, s)
	if w.Owner == driver.Host { // holdfast only edits such a file, and puts no secret into one that exists
		p.Secret = false
	}
	p.SpareIfLongOpen(f.View, w, known, live, known != nil && known.SHA256 == w.SHA256)

	var before record.Former
	if known != nil && driver.IsFile(live) {
		before = known.Former
	}
	back, former := p.Lapsed(before)
	if f.RollingBack() {
		wanted = back.Over(wanted)
	} else if before.Secret {
		wanted = node.Permissions{Mode: back.Mode}.Over(wanted)
	}
	// What a repair replaces is someone's mistake, and is not given back.
	arrives := known == nil || !f.Repairing() || (p.Closes() && !before.Secret)
	if driver.IsFile(live) && arrives && p.Over(wanted) != wanted {
		former = p.Remember(former, wanted)
	}
	if s.Mode == nil && f.gainsExecutableBit(w, known, live) {
		wanted.Mode |= wanted.Mode & 0o444 >> 2
	}
	return p.Over(wanted), former, err
}

// gainsExecutableBit holds for a new file whose source is executable. One that
// holdfast made also gains the bit with a later release, as it would have on a fresh host.
func (f file) gainsExecutableBit(w *driver.Want, known *record.Entry, live txn.State) bool {
	made := known != nil && known.Original == nil && w.Owner == driver.Release
	arrives := made && (!f.Repairing() || known.SHA256 != w.SHA256)
	source := cmp.Or(w.Source, w.Surface.Template)
	if source == "" || (driver.IsFile(live) && !arrives) {
		return false
	}
	info, err := os.Stat(filepath.Join(f.Release().Dir, source))
	return err == nil && info.Mode()&0o100 != 0
}

// check settles how a file is to be swapped, and refuses a change that would do harm.
func (f file) check(st *driver.Step, w *driver.Want) error {
	if w.Basis != "" && w.Surface.Mode == nil && st.New.Mode&0o004 != 0 {
		node.WarnReadable(f.View, w)
	}
	if st.Target == layout.EtcDir+"/"+config.FileName {
		// A download can be checked only once it is there.
		st.Fetch = func(context.Context) error { return report.BlameRelease(checkConfig(f.Sys.Host, st)) }
		if err := checkConfig(f.Sys.Host, st); err != nil {
			return report.BlameRelease(err)
		}
	}
	if !driver.IsFile(st.Old) {
		return nil
	} else if w.Surface.InPlace {
		st.Driver = driver.InPlace
	} else if at := f.Places.MountedAt(st.Target); at != "" {
		return report.Hint(fmt.Errorf("%s is mounted at %s, so replacing it would not change what is seen there", st.Target, at), "give the surface in_place: true")
	}
	return nil
}

// checkConfig refuses a config.yaml that would cut the host off from the fix:
// a broken one, or one that loses the feed and has a field that may be the feed, misspelt.
func checkConfig(host layout.Layout, st *driver.Step) error {
	data, err := driver.ReadContent(st.Content, config.SizeLimit+1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	} else if len(data) > config.SizeLimit {
		return &durable.LimitError{Name: st.Target, Limit: config.SizeLimit}
	}
	next, findings := config.ParseOn(host, st.Target, data)
	if now, _ := config.Load(host); now.Feed != nil && next.Feed == nil && len(findings) > 0 {
		return report.Hint(fmt.Errorf("the host would lose its feed: %s", findings[0].Message), "%s", findings[0].Next)
	}
	return report.Err(findings)
}
