package paths

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/txn"
)

// parents makes the directories that files need. It makes one while staging, since
// files are staged inside it, and removes one only at the very end, since old files
// are kept inside it. Nobody declares them, so the record lists them in Dirs.
type parents struct {
	driver.Idle
	driver.View
}

// parentOf returns the step that makes a directory above another step's target.
func parentOf(st driver.Step, dir string, synced syncedDirs) *driver.Step {
	made := txn.State{Exists: true, Mode: 0o755, UID: -1, GID: -1}
	if dir == values.SecretsDir {
		made.Mode = 0o700
	}
	synced.own(dir, &made)
	return &driver.Step{
		Change:  txn.Change{Driver: driver.Parents, Target: dir, New: made, Alone: true},
		Surface: st.Surface,
		Stage:   order.Parents,
	}
}

// removeIfEmpty returns the step that removes a directory if it is empty once the converge stands.
func removeIfEmpty(dir string) *driver.Step {
	return &driver.Step{
		Change: txn.Change{Driver: driver.Parents, Target: dir, Old: txn.State{Exists: true}},
		Stage:  order.Tidying,
	}
}

// Support adds the directories that steps need and that are missing. It removes the
// directories that holdfast made and that nothing managed is in any more.
func (p parents) Support(ctx context.Context, d driver.Draft) (driver.Addition, error) {
	synced := findSyncedDirs(p.View)
	added := p.makeMissing(d, synced)
	if p.Release() == nil {
		return added, nil
	}
	use := newDirUse(p.View, d)
	for dir := range p.MadeDirs() {
		if p.ClaimedBy(dir) != "" {
			continue
		}
		if use.holdsManaged(dir) {
			added.Dirs = append(added.Dirs, dir)
		} else if use.mayGo(dir) {
			added.Steps = append(added.Steps, removeIfEmpty(dir))
		}
	}
	slices.Sort(added.Dirs)
	added.Dirs = slices.Compact(added.Dirs)
	added.Steps = append(added.Steps, synced.ownerSteps(ctx, added.Dirs)...)
	return added, nil
}

// makeMissing returns the steps that make the missing directories above the draft's new paths.
func (p parents) makeMissing(d driver.Draft, synced syncedDirs) driver.Addition {
	present := map[string]bool{}
	for st := range d.Steps() {
		if st.Stage == order.Directories && st.New.IsDir() {
			present[st.Target] = true
		}
	}
	var added driver.Addition
	for st := range d.Steps() {
		path := st.CreatedPath()
		if path == "" {
			continue
		}
		for _, dir := range p.missingDirs(filepath.Dir(path), present) {
			added.Steps = append(added.Steps, parentOf(st, dir, synced))
			holdsOwnFiles := layout.Within(layout.StateDir, dir) || layout.Within(layout.EtcDir, dir)
			if st.Surface != nil && !holdsOwnFiles {
				added.Dirs = append(added.Dirs, dir)
			}
		}
	}
	return added
}

// missingDirs returns, parents first, the directories down to dir that neither exist nor are in present.
// It adds them to present.
func (p parents) missingDirs(dir string, present map[string]bool) []string {
	if present[dir] || p.Places.MustBecomeDir(dir) || dir == "/" {
		return nil
	}
	present[dir] = true
	if _, err := os.Lstat(p.Sys.Host.Path(dir)); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return append(p.missingDirs(filepath.Dir(dir), present), dir)
}

// dirUse says what is to become of a directory that holdfast made, and that no surface declares.
type dirUse struct {
	view    driver.View
	holding func() map[string]bool
}

func newDirUse(v driver.View, d driver.Draft) dirUse {
	holding := sync.OnceValue(func() map[string]bool {
		dirs := map[string]bool{}
		for e := range d.Entries() {
			keptAbsent := e.Target[0] == '/' && !driver.Recorded(&e).Exists()
			if !keptAbsent {
				markParents(dirs, e.Target)
			}
		}
		return dirs
	})
	return dirUse{view: v, holding: holding}
}

func (u dirUse) holdsManaged(dir string) bool { return u.holding()[dir] }

func (u dirUse) mayGo(dir string) bool {
	return !u.holdsManaged(dir) && !u.view.Release().Manifest.IsUnmanaged(dir) && !layout.Within(layout.EtcDir, dir)
}

// markParents adds the directories above a target to a set.
func markParents(dirs map[string]bool, target string) {
	for dir := range driver.DirsAbove(txn.PathOf(target)) {
		if dirs[dir] { // and so are those above it
			return
		}
		dirs[dir] = true
	}
}

func (p parents) Stage(_ context.Context, c *txn.Change) error {
	if !c.New.Exists || node.OnlyAttrs(c) {
		return nil
	}
	if err := durable.Mkdir(p.Sys.Host.Path(c.Target), driver.Attrs(c.New)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (p parents) Set(_ context.Context, c *txn.Change) error {
	if !node.OnlyAttrs(c) {
		return nil
	}
	return durable.SetDirAttrs(p.Sys.Host.Path(c.Target), driver.Attrs(c.New))
}

func (p parents) Restore(ctx context.Context, c *txn.Change) error {
	if !node.OnlyAttrs(c) {
		return nil
	}
	return node.Swap{View: p.View}.Restore(ctx, c)
}

func (p parents) Look(ctx context.Context, c *txn.Change) string {
	if !c.New.Exists {
		return ""
	}
	return driver.LookAtPath(ctx, p.Sys.Host, c.Target, c.Old)
}

func (p parents) Clean(c *txn.Change, stands bool) error {
	// A directory goes if the change that made it is undone, or if the change that removes it stands.
	goes := stands != c.New.Exists
	if !goes || node.OnlyAttrs(c) {
		return nil
	}
	return node.RemoveEmptyDir(p.Sys.Host, c.Target)
}
