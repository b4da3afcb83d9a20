package driver

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

// editedTreesKept bounds the saved copies of a directory that keeps coming back.
const editedTreesKept = 10

func IsSibling(name string) bool {
	return strings.HasPrefix(name, ".holdfast-") && strings.HasSuffix(name, "~")
}

// FindInTree returns the host's path of the first thing in a directory, at any depth, that matches.
func FindInTree(ctx context.Context, host layout.Layout, dir string, matches func(path string, entry fs.DirEntry) bool) (found string, err error) {
	err = filepath.WalkDir(host.Path(dir), func(real string, entry fs.DirEntry, err error) error {
		report.Step(ctx, "reading a directory", stallLimit)
		if path := host.HostPath(real); err == nil && matches(path, entry) {
			found = path
			return fs.SkipAll
		}
		return cmp.Or(err, ctx.Err())
	})
	return found, err
}

// NewTreePath returns the host's path for the next saved copy of a directory.
func NewTreePath(host layout.Layout, target, kind string) string {
	dir := host.State("saved", target)
	_, last, _ := savedNumbers(dir, kind) // there may be none
	return host.HostPath(filepath.Join(dir, fmt.Sprintf("%d.%s", last+1, kind+treeSuffix)))
}

// PruneTrees removes all but the latest edited copies of a directory. What cannot go now goes the next time.
func PruneTrees(host layout.Layout, target string) {
	numbers, _, _ := savedNumbers(host.State("saved", target), SavedEdit+treeSuffix)
	for _, n := range numbers[:max(0, len(numbers)-editedTreesKept)] {
		_ = durable.RemoveAll(host.State("saved", target, fmt.Sprintf("%d.%s", n, SavedEdit+treeSuffix)))
	}
}

// CopyTree copies a directory with all that is in it, and with its owners, modes and times. Both paths are real.
func CopyTree(ctx context.Context, from, to string) error {
	if err := durable.Mkdir(to, durable.Perm(0o700)); err != nil {
		return err
	}
	m := durable.Mirror{From: from, To: to, Progress: func() error {
		report.Step(ctx, "copying a directory", time.Hour)
		return ctx.Err()
	}}
	return m.Finish(func(string, durable.Inode) error { return nil })
}

// SaveTree copies a directory to a path of the host among the saved files.
func SaveTree(ctx context.Context, host layout.Layout, from, saved string) error {
	if err := makeSavedDir(host, filepath.Dir(host.Path(saved))); err != nil {
		return err
	}
	return CopyTree(ctx, from, host.Path(saved))
}

// RemoveEmptyDir removes a directory, unless it holds someone else's files or a mount, or its path now leads through a link.
func RemoveEmptyDir(host layout.Layout, dir string) error {
	path, _ := host.Resolve(dir)
	if info, err := os.Lstat(path); path != host.Path(dir) || err != nil || !info.IsDir() {
		return nil
	}
	return durable.RemoveEmptyDir(path)
}
