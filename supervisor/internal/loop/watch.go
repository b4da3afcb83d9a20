package loop

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
)

// treeLimit bounds the entries watched in one tree. The interval covers the rest.
const treeLimit = 10_000

// watcher signals when a path that matters is touched. It watches directories,
// because files are replaced. A signal is only a reason to look: stamps show
// whether the change was holdfast's own or someone else's.
type watcher struct {
	notify  *fsnotify.Watcher
	touched chan struct{}
	// matters holds a func(path string) bool. It is set before any directory is watched.
	matters atomic.Value
}

func newWatcher() (*watcher, error) {
	w := &watcher{touched: make(chan struct{}, 1)}
	var err error
	if w.notify, err = fsnotify.NewWatcher(); err == nil {
		go w.listen()
	}
	return w, err
}

func (w *watcher) close() {
	if w.notify != nil {
		_ = w.notify.Close()
	}
}

func (w *watcher) listen() {
	for {
		select {
		case event, open := <-w.notify.Events:
			if !open {
				return
			}
			if w.matters.Load().(func(string) bool)(filepath.Clean(event.Name)) {
				proc.Ring(w.touched)
			}
		case err := <-w.notify.Errors:
			if err != nil { // events were lost
				proc.Ring(w.touched)
			}
		}
	}
}

// watch replaces what is watched. A path that ends in * stands for all in its
// directory. A missing directory is watched for from the nearest that is there.
func (w *watcher) watch(paths, trees []string) (err error) {
	if w.notify == nil {
		return nil
	}
	// named holds the paths, and the directories on the way to them.
	named := map[string]bool{}
	dirs := map[string]bool{}
	for _, path := range slices.Concat(paths, trees) {
		dirs[filepath.Dir(path)] = true
		for !named[path] {
			named[path] = true
			path = filepath.Dir(path)
		}
	}
	w.matters.Store(func(path string) bool {
		inTree := slices.ContainsFunc(trees, func(tree string) bool { return layout.Within(path, tree) })
		inStarred := named[filepath.Join(filepath.Dir(path), "*")]
		return named[path] || (!scratch(path) && (inTree || inStarred))
	})
	for _, dir := range slices.Collect(maps.Keys(dirs)) {
		delete(dirs, dir)
		dirs[nearestExisting(dir)] = true
	}
	for _, tree := range trees {
		walk(tree, func(path string, isDir bool) {
			if isDir {
				dirs[path] = true
			}
		})
	}
	for _, dir := range w.notify.WatchList() {
		if !dirs[dir] {
			_ = w.notify.Remove(dir) // it may have gone by itself
		}
	}
	for dir := range dirs {
		if addErr := w.notify.Add(dir); addErr != nil && !errors.Is(addErr, fs.ErrNotExist) {
			err = &fs.PathError{Op: "watch", Path: dir, Err: addErr}
		}
	}
	return err
}

func nearestExisting(dir string) string {
	for dir != "/" {
		if _, err := os.Stat(dir); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// scratch reports whether a path is a file that holdfast has staged, an editor's swap file or git's directory.
func scratch(path string) bool {
	name := filepath.Base(path)
	swap := strings.HasPrefix(name, ".") && strings.HasPrefix(filepath.Ext(name), ".sw")
	return swap || strings.HasSuffix(name, "~") || strings.HasPrefix(name, ".holdfast-") || name == ".git"
}

func walk(tree string, visit func(path string, isDir bool)) {
	seen := 0
	// The slash follows a link at the top. What cannot be read is the converge's to report.
	_ = filepath.WalkDir(tree+"/", func(path string, entry fs.DirEntry, err error) error {
		seen++
		switch {
		case seen > treeLimit:
			return fs.SkipAll
		case err != nil:
			return nil
		case !scratch(path):
			visit(filepath.Clean(path), entry.IsDir())
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

// stamp changes when a file does. It omits the inode's change time, so that a file
// which an undo has put back counts as unchanged.
type stamp struct {
	inode, links   uint64
	size, modified int64
	mode, uid, gid uint32
}

// stamps holds the stamp of each path; a missing file's is zero.
type stamps map[string]stamp

func takeStamps(paths, trees []string) stamps {
	s := make(stamps, len(paths))
	add := func(path string, _ bool) {
		var st syscall.Stat_t
		_ = syscall.Stat(path, &st)
		if st.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			st = syscall.Stat_t{Mode: st.Mode, Uid: st.Uid, Gid: st.Gid} // the rest moves with any file in it
		}
		s[path] = stamp{
			inode:    st.Ino,
			links:    uint64(st.Nlink), //nolint:unconvert // 32 bits on arm
			size:     st.Size,
			modified: st.Mtim.Nano(),
			mode:     st.Mode,
			uid:      st.Uid,
			gid:      st.Gid,
		}
	}
	for _, path := range paths {
		add(path, false)
	}
	for _, tree := range trees {
		walk(tree, add)
	}
	return s
}

// await waits for a bell or a timer, which may be nil. It returns false once ctx has ended.
func await(ctx context.Context, bell <-chan struct{}, timer <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-bell:
	case <-timer:
	}
	return ctx.Err() == nil
}

// backOff doubles a delay, from first up to limit.
func backOff(last, first, limit time.Duration) time.Duration { return min(max(2*last, first), limit) }
