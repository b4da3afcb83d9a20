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

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/record"
)

// exclusiveTree clears a copied directory of what the release does not have. It changes nothing itself:
// once every surface has claimed its targets, it wants each of the other paths absent.
type exclusiveTree struct {
	driver.Idle
	dirs *directory
	// holding is the directories above all that is declared, whether or not it is planned on this host.
	holding func() map[string]bool
	// watched holds a pattern for each real directory that has been searched.
	watched []string
}

func newExclusiveTree(v driver.View) *exclusiveTree {
	t := &exclusiveTree{dirs: newDirectory(v)}
	t.holding = sync.OnceValue(func() map[string]bool {
		holding := dirsInUse(v)
		for _, paths := range t.dirs.managed() {
			for path, removable := range paths {
				if !removable {
					markParents(holding, path)
				}
			}
		}
		return holding
	})
	return t
}

func (t *exclusiveTree) Compare(ctx context.Context, w *driver.Want, known *record.Entry) (driver.Outcome, error) {
	s := w.Surface
	if w.Target != driver.TreeTarget(s) { // it is one of the placeless
		const format = "%s cannot come back, since its directory is gone; its original is %s"
		t.dirs.Note(report.Infof("original-saved", format, w.Target, t.dirs.Sys.Host.Path(known.Original.Saved)))
		return driver.Outcome{}, nil
	}
	// The name of a file in it has a link at out followed too.
	file, err := t.dirs.Resolve(s.Out + "file")
	if err != nil {
		return driver.Outcome{}, err
	}
	root := filepath.Dir(file)
	if manifest.IsSystemDir(root) {
		err := fmt.Errorf("%s is at %s, a directory of the system, which cannot be exclusive", s.Out, root)
		return driver.Outcome{}, driver.Final{Err: err}
	}
	search := &treeSearch{exclusiveTree: t, surface: s, root: root}
	return driver.Outcome{
		Entry: record.Entry{Driver: w.Driver, Target: w.Target},
		More:  func() ([]driver.Want, error) { return search.undeclared(ctx) },
	}, nil
}

func (t *exclusiveTree) Complete(context.Context, driver.Draft) (driver.Addition, error) {
	return driver.Addition{Watch: t.watched}, nil
}

// treeSearch looks through one surface's directory.
type treeSearch struct {
	*exclusiveTree
	surface *manifest.Surface
	root    string
	// own is the directories above the surface's own targets, and toRemove what has been found.
	own, toRemove map[string]bool
	// placeless holds the paths whose originals have lost their directory to a file. The record forgets them.
	placeless []string
}

func (t *treeSearch) undeclared(ctx context.Context) ([]driver.Want, error) {
	t.own = map[string]bool{}
	t.toRemove = map[string]bool{}
	for target, id := range t.dirs.Claims() {
		if id == t.surface.ID {
			markParents(t.own, target)
		}
	}
	if !t.dirs.Places.BehindObstacle(t.root + "/file") {
		if err := t.search(ctx, t.root); err != nil {
			return nil, err
		}
	}
	t.keepOriginalsAway()
	var wants []driver.Want
	for _, path := range slices.Sorted(maps.Keys(t.toRemove)) {
		wants = append(wants, driver.Want{Driver: manifest.Absent, Target: path, Surface: t.surface})
	}
	for _, path := range t.placeless {
		wants = append(wants, driver.Want{Driver: driver.ExclusiveTree, Target: path, Surface: t.surface})
	}
	return wants, nil
}

func (t *treeSearch) search(ctx context.Context, dir string) error {
	report.Step(ctx, "reading a directory", driver.StallLimit)
	real := t.dirs.Sys.Host.Path(dir)
	entries, err := os.ReadDir(real)
	if release.Absent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	t.watched = append(t.watched, real+"/*")
	for _, entry := range entries {
		path := dir + "/" + entry.Name()
		if entry.IsDir() {
			if err := t.searchOrRemove(ctx, path); err != nil {
				return err
			}
			continue
		}
		isStrayLink := entry.Type() == fs.ModeSymlink && !t.leadsToDeclared(path)
		if (entry.Type().IsRegular() || isStrayLink) && t.mayGo(path) {
			t.toRemove[path] = true
		}
	}
	return ctx.Err()
}

// searchOrRemove removes a directory as a whole if nothing in it has to stay.
func (t *treeSearch) searchOrRemove(ctx context.Context, dir string) error {
	if t.isOwn(dir) {
		return t.search(ctx, dir)
	}
	if !t.mayGo(dir) { // what another surface declares as a directory is that one's to fill
		return nil
	}
	if t.holding()[dir] {
		return t.search(ctx, dir)
	}
	if mayHaveUnknownData(t.dirs.Sys.Host) {
		return nil
	}
	contents, err := t.dirs.ContentsOf(ctx, dir)
	holdsProtected := err != nil
	known := t.dirs.Known(dir)
	isOurs := t.dirs.IsMadeDir(dir) || (known != nil && driver.Recorded(known).Dir && known.Original == nil)
	goesAsDropped := isOurs && contents.Foreign == ""
	if holdsProtected || goesAsDropped {
		return t.search(ctx, dir)
	}
	t.toRemove[dir] = true
	return nil
}

// mayGo reports whether a path is neither declared, nor out of holdfast's reach.
func (t *treeSearch) mayGo(path string) bool {
	if !t.dirs.mayRemove(path) || node.IsSibling(filepath.Base(path)) {
		return false
	}
	removable, listed := t.dirs.managed()[filepath.Dir(path)][path]
	return (removable || !listed) && !t.dirs.Places.IsMountPoint(path)
}

// leadsToDeclared reports whether the host has put a link in the place of a directory that files are written to.
func (t *treeSearch) leadsToDeclared(link string) bool {
	if t.dirs.Known(link) != nil {
		return false
	}
	out := t.surface.Out + t.below(link)
	return t.isDirOfRelease(link) || t.dirs.Release().Manifest.ManagesInside(out, t.surface)
}

// isOwn reports whether a directory is one that the surface copies, with files or empty.
func (t *treeSearch) isOwn(dir string) bool {
	return t.own[dir] || (t.dirs.ClaimedBy(dir) == t.surface.ID && t.isDirOfRelease(dir))
}

func (t *treeSearch) isDirOfRelease(path string) bool {
	info, err := os.Lstat(t.dirs.Release().Path(filepath.Join(t.surface.Synced().Source, t.below(path))))
	return err == nil && info.IsDir()
}

func (t *treeSearch) below(path string) string { return strings.TrimPrefix(path, t.root+"/") }

// keepOriginalsAway claims the paths whose originals would otherwise come back, as those of dropped files do.
func (t *treeSearch) keepOriginalsAway() {
	for e := range t.dirs.InstalledEntries() {
		path := e.Target
		if e.Original == nil || path == t.root || !layout.Within(path, t.root) || t.holding()[path] {
			continue
		}
		if !t.mayGo(path) {
			continue
		}
		above := t.firstNotCleared(path)
		isOurs := t.toRemove[above] || t.dirs.ClaimedBy(above) == t.surface.ID
		if above == "" {
			t.toRemove[path] = true
		} else if isOurs && !t.isDirNow(above) {
			// Otherwise it goes into the saved copy of that directory, or is another surface's concern.
			t.placeless = append(t.placeless, path)
		}
	}
}

// firstNotCleared returns the nearest path above this one that goes, or that is not this surface's to clear.
func (t *treeSearch) firstNotCleared(path string) string {
	for dir := filepath.Dir(path); dir != t.root; dir = filepath.Dir(dir) {
		if t.toRemove[dir] || (!t.isOwn(dir) && !t.mayGo(dir)) {
			return dir
		}
	}
	return ""
}

func (t *treeSearch) isDirNow(path string) bool {
	info, err := os.Lstat(t.dirs.Sys.Host.Path(path))
	return err == nil && info.IsDir()
}
