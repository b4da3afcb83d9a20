package paths

import (
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// directory keeps a directory there, with its mode and owner.
type directory struct {
	node.Base
	// The indexes are built when first asked for, which is after every surface has claimed its targets.
	managed func() map[string]map[string]bool
	inUse   func() map[string]bool
	// removals holds the steps that remove a dropped directory.
	removals []*driver.Step
}

func newDirectory(v driver.View) *directory {
	return &directory{
		Base:    node.New(v),
		managed: sync.OnceValue(func() map[string]map[string]bool { return managedByDir(v) }),
		inUse:   sync.OnceValue(func() map[string]bool { return dirsInUse(v) }),
	}
}

// dirsInUse returns the directories that hold a claimed target, at any depth.
func dirsInUse(v driver.View) map[string]bool {
	dirs := map[string]bool{}
	for target := range v.Claims() {
		markParents(dirs, target)
	}
	return dirs
}

// Locate follows a link to a directory that the host has put in its place, such as one to a larger disk.
func (d *directory) Locate(w *driver.Want) (string, error) {
	target, err := d.Resolve(w.Target)
	if err != nil || d.Known(target) != nil || d.Places.BehindObstacle(target) {
		return target, err
	}
	real, err := d.Sys.Host.Resolve(target)
	if err != nil || real == d.Sys.Host.Path(target) {
		return target, nil
	}
	if info, err := os.Stat(real); err != nil || !info.IsDir() {
		return target, nil
	}
	return d.Resolve(d.Sys.Host.HostPath(real))
}

func (d *directory) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	live, err := d.Live(ctx, w.Target)
	if err != nil {
		return driver.Outcome{}, err
	}
	s := w.Surface
	spec, declared := s.Spec.(*manifest.DirectorySpec)
	if !declared {
		return d.compareCopied(ctx, w, known, live)
	}
	if spec.Exclusive && manifest.IsSystemDir(w.Target) {
		err := fmt.Errorf("%s is at %s, a directory of the system, which cannot be exclusive", s.Out, w.Target)
		return driver.Outcome{}, driver.Final{Err: err}
	}
	if err := checkNothingElse(w.Target, known, live); err != nil {
		return driver.Outcome{}, report.Hint(err, "move it away, or give the surface another out")
	}
	enforced := directoryMemory{
		mode:      s.Mode != nil,
		owner:     s.Owner != "",
		group:     s.Group != "",
		exclusive: spec.Exclusive,
	}
	wanted := unenforced(enforced, known, live)
	if s.Mode != nil {
		wanted.Mode = unix.S_IFDIR | uint32(*s.Mode)
	}
	if err := d.Own(s, &wanted); err != nil {
		return driver.Outcome{}, err
	}
	o, err := d.Plan(ctx, w, known, live, wanted, false)
	enforced.store(&o.Entry)
	if spec.Exclusive {
		o.Watch = w.Target + "/*"
		o.More = func() ([]driver.Want, error) { return d.undeclared(ctx, s, w.Target, live.IsDir()) }
	}
	return o, err
}

// checkNothingElse fails if a file or link that holdfast does not manage is where a directory is wanted.
func checkNothingElse(target string, known *record.Entry, live txn.State) error {
	if live.Exists && !live.IsDir() && known == nil {
		return fmt.Errorf("%s is %s, and not a directory", target, node.Describe(live))
	}
	return nil
}

// compareCopied plans an empty directory of a copied one. As with the others
// there, the surface's mode is not for it, and its owner only if holdfast makes it.
func (d *directory) compareCopied(
	ctx context.Context,
	w *driver.Want,
	known *record.Entry,
	live txn.State,
) (driver.Outcome, error) {
	if w.Surface.Synced().Exclusive && driver.IsFile(live) {
		d.Places.AddObstacle(w.Target)
	} else if err := checkNothingElse(w.Target, known, live); err != nil {
		return driver.Outcome{}, report.Hint(err, "move it away")
	}
	wanted := driver.NewDir()
	if live.IsDir() {
		wanted = live
	}
	if entry := d.Entry(w, known, live); !wasDir(&entry) {
		if err := d.Own(w.Surface, &wanted); err != nil {
			return driver.Outcome{}, err
		}
	}
	return d.Plan(ctx, w, known, live, wanted, false)
}

// wasDir reports whether an entry's target was a directory before holdfast. The entry may be nil.
func wasDir(e *record.Entry) bool { return e != nil && e.Original != nil && e.Original.IsDir() }

// unenforced returns the state that the directory should have before the surface's mode and owner are applied.
// What the last release enforced, and this one does not, has its first value there.
func unenforced(enforced directoryMemory, known *record.Entry, live txn.State) txn.State {
	state := driver.NewDir()
	first := txn.State{Exists: true, Mode: state.Mode, UID: os.Geteuid(), GID: os.Getegid()}
	if wasDir(known) {
		first = known.Original.State
		state = first
	}
	if live.IsDir() {
		state = live
	}
	before := recallDirectory(known)
	if before.mode && !enforced.mode {
		state.Mode = first.Mode
	}
	if before.owner && !enforced.owner {
		state.UID = first.UID
	}
	if before.group && !enforced.group {
		state.GID = first.GID
	}
	return state
}

// Drop removes a directory that holdfast made, once it is empty.
// One that was there before gets its first mode and owner back.
func (d *directory) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	live, err := d.Live(ctx, e.Target)
	if err != nil || !live.IsDir() || wasDir(&e) {
		return d.Base.Drop(ctx, e)
	}
	inUse := d.inUse()[e.Target]
	if e.Original != nil {
		if !inUse {
			return d.Base.Drop(ctx, e)
		}
		// The file or link that it replaced comes back only when the directory is no longer needed.
		e.Actions = nil
		return driver.Outcome{Entry: e}, nil
	}
	st := removeIfEmpty(e.Target)
	if d.holdsOnlyOurs(ctx, e.Target) {
		st.Op = "remove"
	} else if !inUse {
		_, _ = d.Leave(e.Target, "it is not empty")
	}
	d.removals = append(d.removals, st)
	return driver.Outcome{Steps: []*driver.Step{st}}, nil
}

func (d *directory) holdsOnlyOurs(ctx context.Context, dir string) bool {
	contents, err := d.ContentsOf(ctx, dir)
	return err == nil && contents.Foreign == ""
}

// Complete keeps a dropped directory that something managed is still in. It then counts as made to hold that.
func (d *directory) Complete(_ context.Context, draft driver.Draft) (driver.Addition, error) {
	var added driver.Addition
	use := newDirUse(d.View, draft)
	for _, st := range d.removals {
		if use.holdsManaged(st.Target) {
			added.Dirs = append(added.Dirs, st.Target)
		}
		if !use.mayGo(st.Target) {
			st.Cancel()
		}
	}
	return added, nil
}
