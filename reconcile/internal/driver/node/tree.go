package node

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/record"
)

// findInTree returns the host's path of the first thing in a directory, at any depth, that matches.
func findInTree(
	ctx context.Context,
	host layout.Layout,
	dir string,
	matches func(path string, entry fs.DirEntry) bool,
) (string, error) {
	var found string
	err := filepath.WalkDir(host.Path(dir), func(real string, entry fs.DirEntry, err error) error {
		report.Step(ctx, "reading a directory", driver.StallLimit)
		if err != nil {
			return err
		}
		if path := host.HostPath(real); matches(path, entry) {
			found = path
			return fs.SkipAll
		}
		return ctx.Err()
	})
	return found, err
}

// Contents is what a directory holds, at any depth.
type Contents struct {
	// Foreign is the first path that is not as holdfast left it, or "".
	Foreign string
	// Ours has the entries of the files and links that are.
	Ours []record.Entry
}

// ContentsOf reads a directory that is to go. It fails if the directory holds what must never be removed.
func (n Base) ContentsOf(ctx context.Context, dir string) (Contents, error) {
	var contents Contents
	protected, err := findInTree(ctx, n.Sys.Host, dir, func(path string, entry fs.DirEntry) bool {
		if IsSibling(entry.Name()) { // an earlier round of this converge keeps it for an undo
			return false
		}
		known := n.Known(path)
		if path != dir && !n.isAsLeft(ctx, path, entry, known) {
			contents.Foreign = cmp.Or(contents.Foreign, path)
		} else if !entry.IsDir() {
			contents.Ours = append(contents.Ours, record.Entry{Target: path, Original: known.Original})
		}
		return n.Places.IsMountPoint(path) || n.Release().Manifest.IsUnmanaged(path) || manifest.IsReserved(path)
	})
	if protected != "" {
		const format = "%s cannot be removed, since %s is a mount point, is unmanaged or is holdfast's own"
		return contents, fmt.Errorf(format, dir, protected)
	}
	return contents, err
}

// removedFrom returns the entries of what holdfast has taken out of a directory, and could put back.
func (n Base) removedFrom(dir string) (removed []record.Entry) {
	for e := range n.InstalledEntries() {
		if e.Original == nil || !strings.HasPrefix(e.Target, dir+"/") || driver.Recorded(&e).Exists() {
			continue
		}
		path := n.Sys.Host.Path(e.Target)
		// A link on the way would lead out of the saved copy.
		parent, err := n.Sys.Host.Resolve(filepath.Dir(e.Target))
		hasPlace := err == nil && parent == filepath.Dir(path) && isDir(parent)
		if hasPlace && !durable.Present(path) {
			removed = append(removed, record.Entry{Target: e.Target, Original: e.Original})
		}
	}
	return removed
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// isAsLeft reports whether something in a directory is holdfast's to remove.
func (n Base) isAsLeft(ctx context.Context, path string, entry fs.DirEntry, known *record.Entry) bool {
	if known == nil && !entry.IsDir() {
		return false
	}
	if known != nil && known.Stays {
		return false
	}
	live, _ := driver.ReadPath(ctx, n.Sys.Host.Path(path)) // what cannot be read counts as someone else's
	return live.Exists && n.IsOurs(path, known, live)
}

// RemoveEmptyDir removes a directory, unless it holds someone else's
// files or a mount, or its path now leads through a link.
func RemoveEmptyDir(host layout.Layout, dir string) error {
	path, _ := host.Resolve(dir)
	if path != host.Path(dir) {
		return nil
	}
	if !isDir(path) {
		return nil
	}
	return durable.RemoveEmptyDir(path)
}
