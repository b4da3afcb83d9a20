package paths

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"holdfast/internal/manifest"
	"holdfast/internal/report"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
	"holdfast/reconcile/internal/txn"
)

// directory keeps a directory there, with its mode and owner. The entry's Seed lists
// what the surface enforces, so that each returns to its first value when a release no longer does.
type directory struct {
	node.Base
	// The indexes are built when first asked for, which is after every surface has claimed its targets.
	declared func() map[string]map[string]bool
	inUse    func() map[string]bool
	// removals holds the steps that remove a dropped directory.
	removals []*driver.Step
}

func newDirectory(v driver.View) *directory {
	return &directory{
		Base:     node.New(v),
		declared: sync.OnceValue(func() map[string]map[string]bool { return namesByDir(v) }),
		inUse:    sync.OnceValue(func() map[string]bool { return dirsInUse(v) }),
	}
}

// namesByDir lists, for each directory, the paths in it that the release or the record
// knows. One is true if it is holdfast's to remove, and false if it has to stay.
func namesByDir(v driver.View) map[string]map[string]bool {
	dirs := map[string]map[string]bool{}
	set := func(path string, removable bool) {
		dir := filepath.Dir(path)
		if dirs[dir] == nil {
			dirs[dir] = map[string]bool{}
		}
		dirs[dir][path] = removable
	}
	// The files of a surface that is skipped are not claimed, and are still declared.
	skipped := map[string]bool{}
	for _, s := range v.Release().Manifest.Surfaces {
		skipped[s.ID] = true
	}
	for _, id := range v.Claims() {
		skipped[id] = false
	}
	for e := range v.InstalledEntries() {
		// A directory counts if it has taken the place of a file or link, which would come back.
		if (e.SHA256 != driver.Mark(driver.NewDir()) || e.Original != nil && !e.Original.IsDir()) && (skipped[e.Surface] || e.Original != nil) {
			set(e.Target, !skipped[e.Surface])
		}
	}
	for _, s := range v.Release().Manifest.Surfaces {
		// An error is reported when that surface is planned.
		if out, err := v.Places.Resolve(s.Out); err == nil && s.Out != "" {
			set(out, false)
		}
	}
	return dirs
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
	if err != nil || d.Known(target) != nil || d.Places.BehindAWay(target) {
		return target, err
	}
	if real, err := d.Sys.Host.Resolve(target); err == nil && real != d.Sys.Host.Path(target) {
		if info, err := os.Stat(real); err == nil && info.IsDir() {
			return d.Resolve(d.Sys.Host.HostPath(real))
		}
	}
	return target, nil
}

func (d *directory) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (o driver.Outcome, err error) {
	spec, declared := w.Surface.Spec.(*manifest.DirectorySpec)
	if !declared {
		return d.compareCopied(ctx, w, known)
	}
	s, exclusive := w.Surface, spec.Exclusive
	live, err := d.Live(ctx, w.Target)
	switch {
	case err != nil:
		return o, err
	case exclusive && manifest.IsSystemDir(w.Target):
		return o, driver.Firm{Err: fmt.Errorf("%s is at %s, a directory of the system, which cannot be exclusive", s.Out, w.Target)}
	case live.Exists && !live.IsDir() && known == nil:
		return o, report.Hint(fmt.Errorf("%s is %s, and not a directory", w.Target, node.Describe(live)), "move it away, or give the surface another out")
	}
	wanted, enforced := d.unenforced(s, known, live)
	if s.Mode != nil {
		wanted.Mode = unix.S_IFDIR | uint32(*s.Mode)
	}
	if err := d.Own(s, &wanted); err != nil {
		return o, err
	}
	o, err = d.Plan(ctx, w, known, live, wanted, false)
	if o.Entry.Seed = enforced; exclusive {
		o.Entry.Seed, o.Watch = enforced+"exclusive", w.Target+"/*"
		o.More = func() ([]driver.Want, error) { return d.strangers(ctx, s, w.Target, live.IsDir()) }
	}
	return o, err
}

// compareCopied plans an empty directory of a copied one. As with the others
// there, the surface's mode is not for it, and its owner only if holdfast makes it.
func (d *directory) compareCopied(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	live, err := d.Live(ctx, w.Target)
	if err != nil {
		return driver.Outcome{}, err
	}
	if live.Exists && !live.IsDir() && known == nil {
		return driver.Outcome{}, report.Hint(fmt.Errorf("%s is %s, and not a directory", w.Target, node.Describe(live)), "move it away")
	}
	wanted := driver.NewDir()
	if live.IsDir() {
		wanted = live
	}
	if original := d.Entry(w, known, live).Original; original == nil || !original.IsDir() {
		if err := d.Own(w.Surface, &wanted); err != nil {
			return driver.Outcome{}, err
		}
	}
	return d.Plan(ctx, w, known, live, wanted, false)
}

// unenforced returns the state that the directory should have before the surface's mode and owner are
// applied, and the list of the fields that the surface gives.
func (d *directory) unenforced(s *manifest.Surface, known *record.Entry, live txn.State) (state txn.State, enforced string) {
	first := txn.State{Exists: true, Mode: driver.NewDir().Mode, UID: os.Geteuid(), GID: os.Getegid()}
	if state = driver.NewDir(); known != nil && known.Original != nil && known.Original.IsDir() {
		first, state = known.Original.State, known.Original.State
	}
	if live.IsDir() {
		state = live
	}
	lapsed := func(field string, given bool) bool {
		if given {
			enforced += field + " "
		}
		return !given && known != nil && strings.Contains(known.Seed, field)
	}
	if lapsed("mode", s.Mode != nil) {
		state.Mode = first.Mode
	}
	if lapsed("owner", s.Owner != "") {
		state.UID = first.UID
	}
	if lapsed("group", s.Group != "") {
		state.GID = first.GID
	}
	return state, enforced
}

// strangers returns a want that removes each file and link of an exclusive directory that no surface
// declares. That includes the files that a release drops, so that their originals do not come back.
func (d *directory) strangers(ctx context.Context, s *manifest.Surface, dir string, there bool) (wants []driver.Want, err error) {
	names, m := map[string]bool{}, d.Release().Manifest
	if there {
		entries, err := os.ReadDir(d.Sys.Host.Path(dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			names[dir+"/"+entry.Name()] = (entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink) && !driver.IsSibling(entry.Name())
		}
	}
	for path, removable := range d.declared()[dir] {
		listed, present := names[path]
		if removable && !listed && d.Known(path).SHA256 == driver.Mark(driver.NewDir()) {
			// A dropped directory goes only if nothing else needs it, and all that it holds is holdfast's.
			stranger, _, err := d.Survey(ctx, path)
			names[path] = stranger == "" && err == nil && !d.inUse()[path]
		} else {
			names[path] = removable && (listed || !present)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(names)) {
		if names[path] && d.ClaimedBy(path) == "" && !d.Places.MustBecomeDir(path) && !m.IsUnmanaged(path) && !manifest.IsReserved(path) {
			wants = append(wants, driver.Want{Driver: manifest.Absent, Target: path, Surface: s})
		}
	}
	return wants, nil
}

// Drop removes a directory that holdfast made, once it is empty. One that was there before gets its first mode and owner back.
func (d *directory) Drop(ctx context.Context, e record.Entry) (driver.Outcome, error) {
	live, err := d.Live(ctx, e.Target)
	if err != nil || !live.IsDir() || e.Original != nil && e.Original.IsDir() {
		return d.Base.Drop(ctx, e)
	}
	inUse := d.inUse()[e.Target]
	if e.Original != nil && inUse {
		e.Actions = nil
		return driver.Outcome{Entry: e}, nil
	} else if e.Original != nil {
		return d.Base.Drop(ctx, e)
	}
	st := removeIfEmpty(e.Target)
	if stranger, _, err := d.Survey(ctx, e.Target); stranger == "" && err == nil {
		st.Op = "remove"
	} else if !inUse {
		_, _ = d.Leave(e.Target, "it is not empty")
	}
	d.removals = append(d.removals, st)
	return driver.Outcome{Steps: []*driver.Step{st}}, nil
}

// Complete keeps a dropped directory that something managed is still in. It then counts as made to hold that.
func (d *directory) Complete(_ context.Context, draft driver.Draft) (added driver.Addition, _ error) {
	use := newDirUse(d.View, draft)
	for _, st := range d.removals {
		if use.holdsManaged(st.Target) {
			added.Dirs = append(added.Dirs, st.Target)
		}
		if !use.mayGo(st.Target) {
			st.Driver, st.Op = "", ""
		}
	}
	return added, nil
}
