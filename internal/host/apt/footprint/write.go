package footprint

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

var (
	// errLeft says that there was nothing to do to a path in this pass.
	errLeft   = errors.New("it is left as it is")
	errNoRoom = errors.New("there is no room to save it")
	errNoCopy = errors.New("there is no copy of what it held")
)

// renameBack gives a file that has no copy its old name, if a run has only renamed it, as dpkg-divert does.
// It updates now.
func (u *Undo) renameBack(paths []string, targets, now image) {
	for _, path := range paths {
		target := targets[path]
		if !target.isFile() || target.Sum != "" || now[path].exists() {
			continue
		}
		isRenamed := func(other string) bool { return !targets[other].exists() && now[other].same(target) }
		i := slices.IndexFunc(paths, isRenamed)
		if i >= 0 && durable.Move(paths[i], path) == nil {
			now[path] = target
			delete(now, paths[i])
			_ = durable.SyncDir(filepath.Dir(path)) // after a power cut, the undo renames it again
		}
	}
}

// clear removes what is at a path, if the target is of another kind or is nothing.
func (u *Undo) clear(ctx context.Context, path string, now, target entry) error {
	if !now.exists() || now.kind() == target.kind() || (!target.exists() && u.Needed(path)) {
		return errLeft
	}
	if target.isFile() {
		if _, copied := u.bytesOf(target); !copied {
			return errNoCopy
		}
	}
	report.Step(ctx, "putting files back", lookLimit)
	if now.isDir() {
		if durable.RemoveDir(path) != nil {
			return errLeft
		}
		return nil
	}
	if err := u.save(ctx, path, now); err != nil {
		return err
	}
	return durable.Remove(path)
}

// save has what is about to be lost saved, unless it is a cache or a helper's own record.
func (u *Undo) save(ctx context.Context, path string, now entry) error {
	if !now.isFile() && !now.isLink() {
		return nil
	}
	if u.isCache(path) || u.isHelpers(path) {
		return nil
	}
	err := u.Save(ctx, path)
	// A large file may be the very thing that fills the disk, so waiting for room would be in vain.
	if durable.Full(err) && now.Size > 1<<20 {
		return errNoRoom
	}
	return err
}

func (u *Undo) bytesOf(target entry) ([]byte, bool) {
	if data, merged := u.merged[target.Sum]; merged {
		return data, true
	}
	return u.undone.content(target)
}

// place gives a path its target, unless something of another kind is still there.
func (u *Undo) place(ctx context.Context, path string, _, target entry) error {
	if !target.exists() {
		return errLeft
	}
	now := u.look(path, true)
	if now.same(target) || (now.exists() && now.kind() != target.kind()) {
		return errLeft
	}
	// Where a link has taken a directory's place, the path leads somewhere else.
	if (Resolver{}).Path(path) != path && !u.isHelpers(path) {
		return errLeft
	}
	report.Step(ctx, "putting files back", lookLimit)
	switch {
	case target.isDir() && !now.exists():
		if err := durable.Mkdir(path, target.attrs()); err != nil {
			return err
		}
	case !now.sameContent(target):
		return u.replace(ctx, path, now, target)
	}
	return setAttrs(path, target)
}

// replace makes a file or a link beside the path, and renames it into place.
func (u *Undo) replace(ctx context.Context, path string, now, target entry) error {
	data, copied := u.bytesOf(target)
	if !copied || (!target.isFile() && !target.isLink()) {
		return errNoCopy
	}
	fresh := filepath.Join(filepath.Dir(path), ".holdfast-packages-new~")
	err := u.save(ctx, path, now)
	err = errors.Join(err, durable.RemoveIfThere(fresh))
	if err != nil {
		return err
	}
	if target.isLink() {
		err = durable.Symlink(target.Target, fresh)
	} else {
		err = durable.Create(fresh, bytes.NewReader(data), target.attrs())
	}
	if err == nil {
		err = setAttrs(fresh, target)
	}
	if err == nil {
		err = durable.Rename(fresh, path)
	}
	if err != nil {
		return errors.Join(err, durable.RemoveIfThere(fresh))
	}
	return nil
}

func setAttrs(path string, target entry) error {
	if target.isLink() {
		return durable.OwnLink(path, target.attrs())
	}
	var modified time.Time
	if target.isFile() {
		modified = time.Unix(target.Modified, 0)
	}
	return durable.SetAttrs(path, target.attrs(), target.Xattrs, modified)
}

// syncParents syncs the directory of each path once.
func syncParents(paths map[string]bool) error {
	dirs := map[string]bool{}
	for path := range paths {
		dirs[filepath.Dir(path)] = true
	}
	for dir := range dirs {
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
			continue
		}
		if err := durable.SyncDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func hasAncestorIn(dirs map[string]bool, path string) bool {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if dirs[dir] {
			return true
		}
	}
	return false
}
