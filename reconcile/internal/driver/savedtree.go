package driver

import (
	"context"
	"path/filepath"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// editedTreesKept bounds the saved copies of a directory that keeps coming back.
const editedTreesKept = 10

// NewTreePath returns the host's path for the next saved copy of a directory.
func NewTreePath(host layout.Layout, target, suffix string) string {
	dir := host.State("saved", target)
	_, last, _ := savedNumbers(dir, suffix) // there may be none
	return host.HostPath(savedPath(dir, last+1, suffix+treeSuffix))
}

// PruneTrees removes all but the latest edited copies of a directory. What cannot go now goes the next time.
func PruneTrees(host layout.Layout, target string) {
	const suffix = SavedEdit + treeSuffix
	dir := host.State("saved", target)
	numbers, _, _ := savedNumbers(dir, suffix)
	if len(numbers) <= editedTreesKept {
		return
	}
	for _, n := range numbers[:len(numbers)-editedTreesKept] {
		_ = durable.RemoveAll(savedPath(dir, n, suffix))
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
