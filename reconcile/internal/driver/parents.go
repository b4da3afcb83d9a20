package driver

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/txn"
)

// parents makes the directories that files need. It makes one while staging, since
// files are staged inside it, and removes one only at the very end, since old files
// are kept inside it. Nobody declares them, so the record lists them in Dirs.
type parents struct {
	Idle
	*View
}

func init() { register(parentsName, func(v *View) Driver { return parents{View: v} }) }

// parentOf returns the step that makes a directory above another step's target.
func parentOf(st Step, dir string, synced syncedDirs) *Step {
	made := txn.State{Exists: true, Mode: 0o755, UID: -1, GID: -1}
	if dir == values.SecretsDir {
		made.Mode = 0o700
	}
	synced.own(dir, &made)
	return &Step{Change: txn.Change{Driver: parentsName, Target: dir, New: made, Alone: true}, Surface: st.Surface, Stage: order.Parents}
}

// removeIfEmpty returns the step that removes a directory if it is empty once the converge stands.
func removeIfEmpty(dir string) *Step {
	return &Step{Change: txn.Change{Driver: parentsName, Target: dir, Old: txn.State{Exists: true}}, Stage: order.Tidying}
}

// Support adds the directories that steps need and that are missing. It removes the
// directories that holdfast made and that nothing managed is in any more.
func (p parents) Support(ctx context.Context, d Draft) (added Addition, _ error) {
	synced := findSyncedDirs(p.View)
	for st := range d.Steps() {
		if st.Stage == order.Directories && st.New.IsDir() {
			p.Places.present[st.Target] = true
		}
	}
	for st := range d.Steps() {
		path := txn.PathOf(st.Target)
		if path == "" || st.Driver == "" || !st.New.Exists || st.Old.Exists {
			continue
		}
		for _, dir := range p.Places.missingDirs(filepath.Dir(path)) {
			added.Steps = append(added.Steps, parentOf(st, dir, synced))
			if st.Surface != nil && !layout.Within(layout.StateDir, dir) && !layout.Within(layout.EtcDir, dir) {
				added.Dirs = append(added.Dirs, dir)
			}
		}
	}
	if p.Release == nil {
		return added, nil
	}
	use := newDirUse(p.View, d)
	for _, dir := range p.Installed.Dirs {
		switch {
		case p.Claimed[dir] != "":
		case use.holdsManaged(dir):
			added.Dirs = append(added.Dirs, dir)
		case use.mayGo(dir):
			added.Steps = append(added.Steps, removeIfEmpty(dir))
		}
	}
	slices.Sort(added.Dirs)
	added.Steps = append(added.Steps, synced.ownerSteps(ctx, slices.Compact(slices.Clone(added.Dirs)))...)
	return added, nil
}

// dirUse says what is to become of a directory that holdfast made, and that no surface declares.
type dirUse struct {
	view    *View
	holding func() map[string]bool
}

func newDirUse(v *View, d Draft) dirUse {
	return dirUse{v, sync.OnceValue(func() map[string]bool {
		dirs := map[string]bool{}
		for e := range d.Entries() {
			if e.SHA256 != "" || e.Target[0] != '/' {
				markParents(dirs, e.Target)
			}
		}
		return dirs
	})}
}

func (u dirUse) holdsManaged(dir string) bool { return u.holding()[dir] }

func (u dirUse) mayGo(dir string) bool {
	return !u.holdsManaged(dir) && !u.view.Release.Manifest.IsUnmanaged(dir) && !layout.Within(layout.EtcDir, dir)
}

// markParents adds the directories above a target to a set.
func markParents(dirs map[string]bool, target string) {
	for dir := filepath.Dir(txn.PathOf(target)); len(dir) > 1 && !dirs[dir]; dir = filepath.Dir(dir) {
		dirs[dir] = true
	}
}

func (p parents) Stage(_ context.Context, c *txn.Change) error {
	if !c.New.Exists || onlyAttrs(c) {
		return nil
	}
	if err := durable.Mkdir(p.Sys.Host.Path(c.Target), attrs(c.New)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (p parents) Set(_ context.Context, c *txn.Change) error {
	if !onlyAttrs(c) {
		return nil
	}
	return durable.SetDirAttrs(p.Sys.Host.Path(c.Target), attrs(c.New))
}

func (p parents) Restore(ctx context.Context, c *txn.Change) error {
	if !onlyAttrs(c) {
		return nil
	}
	return swap{View: p.View}.Restore(ctx, c)
}

func (p parents) Look(ctx context.Context, c *txn.Change) string {
	if !c.New.Exists {
		return ""
	}
	return lookAtPath(ctx, p.Sys.Host, c.Target, c.Old)
}

func (p parents) Clean(c *txn.Change, stands bool) error {
	if stands == c.New.Exists || onlyAttrs(c) {
		return nil
	}
	return removeEmptyDir(p.Sys.Host, c.Target)
}
