package driver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/txn"
)

// parents makes the directories that files need. It makes one while staging, since
// files are staged inside it, and removes one only at the very end, since old files
// are kept inside it. Nobody declares them, so the record lists them in Dirs.
type parents struct {
	Idle
	*View
}

const parentsName = "directory"

func init() { register(parentsName, func(v *View) Driver { return parents{View: v} }) }

func parentStep(dir string, old, made txn.State) *Step {
	return &Step{Change: txn.Change{Driver: parentsName, Target: dir, Old: old, New: made, Alone: true}}
}

// planParents puts the missing directories before the steps that need them, and
// removes the directories that holdfast made and that nothing managed is in any more.
func planParents(v *View, d *Draft) {
	var steps []*Step
	for _, st := range d.Steps {
		if path := txn.PathOf(st.Target); path != "" && st.Driver != "" && st.New.Exists && !st.Old.Exists {
			for _, dir := range v.Places.missingDirs(filepath.Dir(path)) {
				parent := parentStep(dir, txn.State{}, txn.State{Exists: true, Mode: 0o755, UID: -1, GID: -1})
				parent.Surface, parent.Stage = st.Surface, st.Stage
				if dir == values.SecretsDir {
					parent.New.Mode = 0o700
				}
				// A synced directory belongs to whoever owns its files.
				if st.Surface != nil && st.Surface.IsDirectory() && layout.Within(dir, st.Surface.Out) {
					parent.New.UID, parent.New.GID = st.New.UID, st.New.GID
				}
				if steps = append(steps, parent); st.Surface != nil && !layout.Within(layout.StateDir, dir) && !layout.Within(layout.EtcDir, dir) {
					d.Next.Dirs = append(d.Next.Dirs, dir)
				}
			}
		}
		steps = append(steps, st)
	}
	if d.Steps = steps; v.Release != nil && len(v.Installed.Dirs) > 0 {
		needed := map[string]bool{}
		for _, e := range d.Next.Entries {
			for dir := filepath.Dir(txn.PathOf(e.Target)); len(dir) > 1 && !needed[dir]; dir = filepath.Dir(dir) {
				needed[dir] = true
			}
		}
		var unneeded []*Step
		for _, dir := range v.Installed.Dirs {
			if needed[dir] {
				d.Next.Dirs = append(d.Next.Dirs, dir)
			} else if !v.Release.Manifest.IsUnmanaged(dir) && !layout.Within(layout.EtcDir, dir) {
				unneeded = append(unneeded, parentStep(dir, txn.State{Exists: true}, txn.State{}))
			}
		}
		// These come first, and parents before children, because tidying up goes in reverse.
		d.Steps = append(unneeded, steps...)
	}
	slices.Sort(d.Next.Dirs)
	d.Next.Dirs = slices.Compact(d.Next.Dirs)
}

func (p parents) Stage(_ context.Context, c *txn.Change) error {
	if !c.New.Exists {
		return nil
	}
	if err := durable.Mkdir(p.Sys.Host.Path(c.Target), attrs(c.New)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (p parents) Clean(c *txn.Change, stands bool) error {
	path := p.Sys.Host.Path(c.Target)
	if info, err := os.Lstat(path); stands == c.New.Exists || err != nil || !info.IsDir() {
		return nil
	}
	// One that holds someone else's files, or a mount, stays.
	if err := durable.RemoveDir(path); !errors.Is(err, syscall.ENOTEMPTY) && !errors.Is(err, syscall.EBUSY) {
		return err
	}
	return nil
}
