package paths

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"holdfast/internal/base/config"
	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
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

// read refuses a link or a directory, unless holdfast made it, or the surface says to replace it.
func (f file) read(ctx context.Context, w *driver.Want, known *record.Entry) (txn.State, error) {
	if w.Live != nil {
		return *w.Live, nil
	}
	if state := f.Ahead(w.Target); state != nil {
		return *state, nil
	}
	if f.Places.BehindObstacle(w.Target) {
		return txn.State{}, nil
	}
	live, err := driver.ReadFile(ctx, f.Sys.Host.Path(w.Target))
	if !errors.Is(err, durable.ErrNotRegular) {
		return live, err
	}
	other, _ := f.Live(ctx, w.Target)
	replaceable := f.IsOurs(w.Target, known, other) || w.Surface.Synced().Exclusive
	if other.Exists && replaceable {
		return other, nil
	}
	if !driver.IsLink(other) {
		return live, err
	}
	if w.Surface.Replace {
		return other, nil
	}
	return live, report.Hint(err, "to have holdfast save the link and replace it, give the surface replace: true")
}

func (f file) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	live, err := f.read(ctx, w, known)
	if err != nil {
		return driver.Outcome{}, err
	}
	if w.Basis != "" && w.Basis != live.SHA256 {
		return driver.Outcome{}, driver.Moved(w.Target)
	}
	wanted, former, err := f.wanted(w, known, live)
	if err != nil {
		return driver.Outcome{}, err
	}
	o := driver.Outcome{Entry: f.entry(w, known, live), Watch: w.Target}
	o.Entry.Former = former
	satisfied := live == wanted
	if w.Owner == driver.Service {
		memory := serviceFileMemory{source: w.SHA256}
		memory.store(&o.Entry)
		o.Watch = ""
		satisfied = driver.IsFile(live) && (known == nil || recallServiceFile(known) == memory)
	}
	if satisfied {
		if w.Owner != driver.Release && known != nil {
			// The record stays as it is, however often the file's owner writes to it.
			driver.Recorded(known).Store(&o.Entry)
		}
		f.auditOwner(w, live)
	} else {
		st := f.PathStep(driver.ContentStep(f.View, w, known, live, wanted))
		st.Judged = w.Actions == nil
		generatedAgain := w.Consumes != "" && known != nil
		st.Drift = st.Drift || generatedAgain
		o.Steps = []*driver.Step{st}
		if err := f.check(st, w); err != nil {
			return o, err
		}
		if live.Exists && !driver.IsFile(live) {
			if err := f.Replace(ctx, &o, known, w.Surface.Synced().Exclusive); err != nil {
				return o, err
			}
		}
	}
	if takesUpSecret(w, known) && driver.IsFile(live) {
		// A rollback is to bring back what had stayed there.
		o.Entry.Original = &record.Original{State: live, Private: true, Stayed: true}
		known = nil
	}
	driver.SaveOthersBytes(f.Sys.Host, &o, known, live, w.Target)
	return o, nil
}

// takesUpSecret reports whether a surface comes to manage a secret file that has outlived an earlier one.
func takesUpSecret(w *driver.Want, known *record.Entry) bool {
	return known != nil && known.Dropped && known.Private && w.Owner == driver.Release
}

func (f file) entry(w *driver.Want, known *record.Entry, live txn.State) record.Entry {
	s := w.Surface
	e := f.Entry(w, known, live)
	// A secret file outlives its surface, unless that is an item of a list: a customer who has left keeps no key here.
	lastingSecret := s.Secret && s.Item == nil && !w.Internal && !w.Extra
	e.Stays = lastingSecret || w.Owner != driver.Release
	e.Driver = ""
	if s.InPlace {
		e.Driver = driver.InPlace
	}
	return e
}

// auditOwner warns of a file that belongs to another user, although its surface names none.
func (f file) auditOwner(w *driver.Want, live txn.State) {
	if !f.Audit() || w.Owner == driver.Service || w.Surface.Owner != "" {
		return
	}
	self := os.Geteuid()
	if live.UID == self {
		return
	}
	const format = "%s: %s belongs to user %d, who can change it"
	wrong := report.Warnf("wrong-owner", format, w.Surface.ID, w.Target, live.UID)
	f.Note(wrong.Then("run: chown %d %s, or give the surface an owner", self, report.Quote(f.Sys.Host.Path(w.Target))))
}

// wanted returns the file's new state, and the permissions that it had before its surface set others.
// It keeps the mode and owner that it has, unless the surface gives them or puts a secret into it.
func (f file) wanted(w *driver.Want, known *record.Entry, live txn.State) (txn.State, record.Former, error) {
	s := w.Surface
	wanted := live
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
	sameContent := known != nil && driver.Recorded(known).SHA256 == w.SHA256
	p.SpareIfLongOpen(f.View, w, known, live, sameContent)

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
		readBits := wanted.Mode & 0o444
		wanted.Mode |= readBits >> 2 // whoever may read it may run it
	}
	return p.Over(wanted), former, err
}

// gainsExecutableBit holds for a new file whose source is executable. One that
// holdfast made also gains the bit with a later release, as it would have on a fresh host.
func (f file) gainsExecutableBit(w *driver.Want, known *record.Entry, live txn.State) bool {
	made := known != nil && known.Original == nil && w.Owner == driver.Release
	arrives := made && (!f.Repairing() || driver.Recorded(known).SHA256 != w.SHA256)
	source := cmp.Or(w.Source, w.Surface.Template)
	if source == "" || (driver.IsFile(live) && !arrives) {
		return false
	}
	if w.SourceMode != 0 {
		return w.SourceMode&0o100 != 0
	}
	info, err := os.Stat(f.Release().Path(source))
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
	}
	if w.Surface.InPlace {
		st.Driver = driver.InPlace
		return nil
	}
	if at := f.Places.MountedAt(st.Target); at != "" {
		err := fmt.Errorf("%s is mounted at %s, so replacing it would not change what is seen there", st.Target, at)
		return report.Hint(err, "give the surface in_place: true")
	}
	return nil
}

// checkConfig refuses a config.yaml that would cut the host off from the fix:
// a broken one, or one that loses the feed and has a field that may be the feed, misspelt.
func checkConfig(host layout.Layout, st *driver.Step) error {
	data, err := driver.ReadContent(st.Content, config.SizeLimit+1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if len(data) > config.SizeLimit {
		return &durable.LimitError{Name: st.Target, Limit: config.SizeLimit}
	}
	next, findings := config.ParseOn(host, st.Target, data)
	now, _ := config.Load(host)
	losesFeed := now.Feed != nil && next.Feed == nil
	if losesFeed && len(findings) > 0 {
		return report.Hint(fmt.Errorf("the host would lose its feed: %s", findings[0].Message), "%s", findings[0].Next)
	}
	return report.Err(findings)
}
