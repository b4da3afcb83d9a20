package driver

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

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

func init() { register(parentsName, func(v *View) Driver { return parents{View: v} }) }

// parentOf returns the step that makes a directory above another step's target.
func parentOf(st *Step, dir string, synced syncedDirs) *Step {
	made := txn.State{Exists: true, Mode: 0o755, UID: -1, GID: -1}
	if dir == values.SecretsDir {
		made.Mode = 0o700
	}
	synced.own(dir, &made)
	return &Step{Change: txn.Change{Driver: parentsName, Target: dir, New: made, Alone: true}, Surface: st.Surface, Stage: st.Stage}
}

// removeIfEmpty returns the step that removes a directory if it is empty once the converge stands.
func removeIfEmpty(dir string) *Step {
	return &Step{Change: txn.Change{Driver: parentsName, Target: dir, Old: txn.State{Exists: true}}}
}

// planParents puts the missing directories before the steps that need them, and
// removes the directories that holdfast made and that nothing managed is in any more.
func planParents(ctx context.Context, v *View, d *Draft) {
	var steps, removals []*Step
	synced := findSyncedDirs(v)
	for _, st := range d.Steps {
		if st.Driver == parentsName {
			removals = append(removals, st)
			continue
		}
		if path := txn.PathOf(st.Target); path != "" && st.Driver != "" && st.New.Exists && !st.Old.Exists {
			for _, dir := range v.Places.missingDirs(filepath.Dir(path)) {
				if steps = append(steps, parentOf(st, dir, synced)); st.Surface != nil && !layout.Within(layout.StateDir, dir) && !layout.Within(layout.EtcDir, dir) {
					d.Next.Dirs = append(d.Next.Dirs, dir)
				}
			}
		}
		steps = append(steps, st)
	}
	for _, dir := range v.Installed.Dirs {
		if v.Release != nil && v.Claimed[dir] == "" {
			removals = append(removals, removeIfEmpty(dir))
		}
	}
	needed := map[string]bool{}
	for _, e := range d.Next.Entries {
		if len(removals) > 0 && (e.SHA256 != "" || e.Target[0] != '/') {
			markParents(needed, e.Target)
		}
	}
	removals = slices.DeleteFunc(removals, func(st *Step) bool {
		if needed[st.Target] {
			d.Next.Dirs = append(d.Next.Dirs, st.Target)
		}
		return needed[st.Target] || v.Release.Manifest.IsUnmanaged(st.Target) || layout.Within(layout.EtcDir, st.Target)
	})
	// These come first, and parents before children, because tidying up goes in reverse.
	slices.SortFunc(removals, func(a, b *Step) int { return cmp.Compare(a.Target, b.Target) })
	d.Steps = append(removals, steps...)
	slices.Sort(d.Next.Dirs)
	d.Next.Dirs = slices.Compact(d.Next.Dirs)
	d.Steps = append(d.Steps, synced.ownerSteps(ctx, d.Next.Dirs)...)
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

func (p parents) Clean(c *txn.Change, stands bool) error {
	if stands == c.New.Exists || onlyAttrs(c) {
		return nil
	}
	return removeEmptyDir(p.Sys.Host, c.Target)
}
