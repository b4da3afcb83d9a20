package footprint

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
)

// endedSuffix makes a further name for a footprint's file. It needs no room on the disk,
// and says that the open run had ended when the name was made.
const endedSuffix = ".ended"

// markEnded is for a run whose end could not be stored.
// What holdfast changes next, as an undo does with the files, is not to be taken for that run's.
func markEnded(file string) {
	mark := file + endedSuffix
	if durable.SameFile(file, mark) {
		return
	}
	_ = durable.RemoveIfThere(mark) // then the link fails too
	_ = durable.Link(file, mark)    // without it, the run counts as killed
}

// Recover returns the footprint in a file. If its last run was cut short, that run is ended first: it is taken to have
// made the changes up to its last sign of life. aliveUntil may know of a later sign.
// It is given the run's Subject.Others.
func Recover(ctx context.Context, rules *Rules, file string, aliveUntil func(string) time.Time) (*Footprint, error) {
	f, err := Load(file)
	if err != nil || f.Open == nil {
		return f, err
	}
	info, err := os.Stat(file)
	if err != nil {
		return f, err
	}
	lasted := span{rules: rules, run: f.Open, from: f.Open.Time.Add(-durable.PulseLag), until: info.ModTime()}
	// A dpkg may outlive holdfast, but not the boot.
	if later := aliveUntil(f.Open.Others); f.Open.Boot == proc.BootID() && later.After(lasted.until) {
		lasted.until = later
	}
	lasted.until = lasted.until.Add(durable.PulseLag)
	if durable.SameFile(file, file+endedSuffix) {
		lasted.until = changedAt(file)
		lasted.ended = true
	}
	r := &Run{looker: looker{Rules: rules}, earlier: f, undone: f, began: f.Open, file: file}
	made, err := r.end(ctx, lasted.covers, false)
	if f.Open.Back {
		return f.PutBackBy(made), err
	}
	return f.Then(made), err
}

// span is the time for which a run lasted that was not seen to end.
type span struct {
	rules       *Rules
	run         *beginning
	from, until time.Time
	// ended is set if the run was not killed, so that holdfast has gone on.
	ended bool
}

// covers reports whether a change is the run's. A path that is gone has only its directory's time to tell by.
func (s span) covers(path string, change step) bool {
	if change.After.exists() {
		return s.hasWritten(path)
	}
	if !s.ended || s.isPackages(path) {
		return true
	}
	for !durable.Present(path) {
		path = filepath.Dir(path)
	}
	return changedAt(path).Before(s.until)
}

// isPackages reports whether a path is one that only dpkg writes.
func (s span) isPackages(path string) bool {
	return s.run.Scope.has(path) && !within(path, s.rules.Trees)
}

func (s span) hasWritten(path string) bool {
	changed := changedAt(path)
	if s.isPackages(path) || (changed.After(s.from) && changed.Before(s.until)) {
		return true
	}
	// A directory's time moves with every entry, so one that the run made is known by any of them.
	// What lies in a directory that the run renamed keeps its older time.
	isOlder := changed.Before(s.from) && !s.run.Image[filepath.Dir(path)].isDir()
	if isOlder {
		return s.hasWritten(filepath.Dir(path))
	}
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && slices.ContainsFunc(children(path), func(child string) bool {
		return changedAt(child).After(s.from) && s.hasWritten(child)
	})
}
