package footprint

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
)

// Choice says how much of a footprint goes back.
type Choice struct {
	// Chosen reports whether a path, or a table's record, goes back in this run. existed says that it was there before.
	Chosen func(key string, existed bool) bool
	// Returns reports whether a path is one of a package that gets an earlier version.
	Returns func(path string) bool
	// Needed reports whether a package that stays on the host has a path, which is therefore never removed.
	Needed func(path string) bool
	// Save is called before a file or link is removed or replaced.
	Save func(ctx context.Context, path string) error
}

// Undo is a run that puts back a footprint.
type Undo struct {
	*Run
	Choice
	// targets holds the state that each of the footprint's paths is to have. A path that is to be left alone has none.
	targets image
	// merged holds the bytes of those tables among them that keep another's records.
	merged map[string][]byte
	// wholeTables holds the tables that lose all the footprint's changes.
	wholeTables map[string]bool

	// failures holds why a path could not be put back.
	failures map[string]error
	// stopped holds the units that StopNew stopped.
	stopped map[string]bool
	// filesBack is when a file last changed that a service might read, and unitsChanged says
	// that systemd has to read its own again.
	filesBack    time.Time
	unitsChanged bool
}

// Undo decides what each path is to become.
func (r *Run) Undo(choice Choice) *Undo {
	u := &Undo{
		Run:         r,
		Choice:      choice,
		filesBack:   r.began.Time,
		targets:     image{},
		merged:      map[string][]byte{},
		wholeTables: map[string]bool{},
		failures:    map[string]error{},
		stopped:     map[string]bool{},
	}
	for path, steps := range r.undone.Steps {
		now := r.began.Image[path]
		if r.Tables[path] != nil && u.decideTable(path, steps, now) {
			continue
		}
		if !u.Chosen(path, steps[0].Before.exists()) {
			continue
		}
		if target, moved := rewound(steps, now); moved {
			u.targets[path] = target
		} else if isBytecode(path) || now.same(steps[0].Before) {
			u.targets[path] = steps[0].Before
		}
	}
	return u
}

// decideTable decides about a table record by record. It returns false if it lacks a copy that this needs.
func (u *Undo) decideTable(path string, steps []step, now entry) bool {
	complete := true
	rowsOf := func(e entry) []row {
		data, copied := u.undone.content(e)
		complete = complete && copied
		return u.Tables[path](string(data))
	}
	rows := rowsOf(now)
	whole := true
	for _, s := range slices.Backward(steps) {
		var undone bool
		rows, undone = rewoundRows(rows, rowsOf(s.Before), rowsOf(s.After), u.Chosen)
		whole = whole && undone
	}
	target := steps[0].Before
	asBefore := maps.Equal(byKey(rows), byKey(rowsOf(target)))
	if !complete {
		return false
	}
	if !asBefore {
		if now.exists() {
			target = now
		}
		data := []byte(textOf(rows))
		target.Size = int64(len(data))
		target.Sum = sumOf(data)
		target.Modified = time.Now().Unix()
		u.merged[target.Sum] = data
	}
	u.targets[path] = target
	u.wholeTables[path] = whole || asBefore
	return true
}

// BeforeUnpacking puts back what dpkg would get wrong as it unpacks the old versions. It would follow a link
// that has taken a directory's place, and it would go on listing the given conffiles, which
// only the newer versions have.
func (u *Undo) BeforeUnpacking(ctx context.Context, conffiles []string) error {
	targets := image{}
	now := image{}
	for path, target := range u.targets {
		becameLink := target.isDir() && u.began.Image[path].isLink()
		if becameLink || (!target.exists() && slices.Contains(conffiles, path)) {
			targets[path] = target
			now[path] = u.look(path, true)
		}
	}
	return u.putBack(ctx, targets, now)
}

// BeforeConfiguring puts back what the footprint's runs changed, so that the old versions'
// scripts and services find their own files.
func (u *Undo) BeforeConfiguring(ctx context.Context) error {
	targets := maps.Clone(u.targets)
	maps.DeleteFunc(targets, func(path string, _ entry) bool { return isDpkgsOwn(path) })
	err := u.putBack(ctx, targets, u.lookAgain(ctx))
	u.filesBack = time.Now()
	return err
}

// isDpkgsOwn reports whether a path is one that dpkg uses between unpacking a package and configuring it.
func isDpkgsOwn(path string) bool { return strings.HasSuffix(path, ".dpkg-new") }

// AtTheEnd puts back what the footprint's runs changed, and what this run's own scripts have changed besides.
// unconfigured says that dpkg has not finished with every package.
func (u *Undo) AtTheEnd(ctx context.Context, unconfigured bool) error {
	now := u.lookAgain(ctx)
	for path := range firstOf(now, u.began.Image) {
		if _, hasTarget := u.targets[path]; !hasTarget && u.staysAsFound(path, now[path]) {
			u.targets[path] = u.began.Image[path]
		}
	}
	for path := range now {
		// Python compiles a module when it is first used, which may be long after the run.
		if before, _, _ := strings.Cut(path, "/__pycache__"); isBytecode(path) && u.takesAway(before) {
			u.targets[path] = entry{}
		}
	}
	targets := maps.Clone(u.targets)
	maps.DeleteFunc(targets, func(path string, _ entry) bool {
		// A package of which the footprint knows nothing may just have added to a table or a cache.
		shared := u.Tables[path] != nil || u.isCache(path)
		return (unconfigured && isDpkgsOwn(path)) || (shared && !u.began.Covered)
	})
	return u.putBack(ctx, targets, now)
}

// staysAsFound reports whether this run has changed a path that has no target, and should not have.
func (u *Undo) staysAsFound(path string, now entry) bool {
	found := u.began.Image[path]
	if found.same(now) || u.isRewrite(path, step{found, now}) {
		return false
	}
	if steps := u.undone.Steps[path]; len(steps) > 0 {
		// What something else has changed is left to the scripts, which may bring it up to date, but
		// is not lost to them.
		byOthers := !found.same(steps[len(steps)-1].After)
		return byOthers && found.isFile() && !now.exists() && u.isConfiguration(path)
	}
	if !u.began.Covered || isBytecode(path) {
		return false
	}
	if u.shipped[path] == 0 {
		return true
	}
	// A package's own paths are dpkg's business. But dpkg also removes an empty directory that was there
	// before the package, and another's file whose diversion has gone.
	if found.exists() {
		return !now.exists() && (found.isDir() || u.Needed(path))
	}
	return !u.Returns(path)
}

// putBack gives paths their targets. It fails only for a full disk, which a later try may find mended.
func (u *Undo) putBack(ctx context.Context, targets, now image) (full error) {
	var paths []string
	for path, target := range targets {
		steps := u.undone.Steps[path]
		isBack := len(steps) > 0 && now[path].same(steps[0].Before) && u.Tables[path] == nil
		if !isBack && !now[path].same(target) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	changed := map[string]bool{}
	attempt := func(path string, do func(context.Context, string, entry, entry) error) {
		err := do(ctx, path, now[path], targets[path])
		if err == nil {
			changed[path] = true
			delete(u.failures, path)
		} else if !errors.Is(err, errLeft) {
			u.failures[path] = err
		}
		if durable.Full(err) {
			full = err
		}
	}
	u.renameBack(paths, targets, now)
	// A directory is emptied before it goes, and made before it is filled.
	for _, path := range slices.Backward(paths) {
		attempt(path, u.clear)
	}
	for _, path := range paths {
		attempt(path, u.place)
	}
	for path := range changed {
		if u.isConfiguration(path) && !u.isCache(path) && !strings.Contains(path, ".dpkg-") {
			u.filesBack = time.Now()
		}
		if strings.Contains(path, "/systemd/") || strings.HasPrefix(path, "/etc/init.d/") {
			u.unitsChanged = true
		}
	}
	return errors.Join(full, syncParents(changed))
}

// Difference is a path that is not as it was before a footprint's runs.
type Difference struct {
	Path string
	// Why ends a sentence that starts "PATH is not as it was before the packages changed: ".
	Why string
	// Emptying marks a directory that is to go, and that holds nothing but what holdfast itself may be about to remove.
	Emptying bool
}

// Differences looks at the host again. It leaves out caches, and the paths below one that it lists.
func (u *Undo) Differences(ctx context.Context) (all []Difference) {
	now := u.lookAgain(ctx)
	listed := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(firstOf(u.targets, u.originals()))) {
		why := u.whyDifferent(path, now[path])
		if why == "" || u.isCache(path) {
			continue
		}
		d := Difference{Path: path, Why: why, Emptying: now[path].isDir() && u.takesAway(path)}
		if d.Emptying || !hasAncestorIn(listed, path) {
			all = append(all, d)
		}
		listed[path] = !d.Emptying
	}
	return all
}

// originals returns the state of each path before the first run that changed it.
func (u *Undo) originals() image {
	originals := image{}
	for path, steps := range u.undone.Steps {
		originals[path] = steps[0].Before
	}
	return originals
}

// whyDifferent returns "" for a path that is as it was.
func (u *Undo) whyDifferent(path string, now entry) string {
	target, hasTarget := u.targets[path]
	original := target
	if steps := u.undone.Steps[path]; len(steps) > 0 {
		original = steps[0].Before
	}
	switch {
	case now.same(original), u.wholeTables[path] && now.same(target):
		return ""
	case now.isDir() && !original.exists() && u.Needed(path):
		return ""
	case u.failures[path] != nil:
		return u.failures[path].Error()
	case !u.Chosen(path, original.exists()):
		return "a package that stays may need it"
	case !hasTarget || now.same(target):
		return "something else has changed it since"
	case now.isDir() && !target.isDir():
		return "something else has put files into it"
	}
	return "it could not be put back"
}
