package paths

import (
	"context"
	"path/filepath"
	"slices"

	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/txn"
)

// syncedDirs gives the directories that holdfast makes in a synced directory to whoever owns its files.
// They follow a change of that owner, or the earlier one could go on replacing the files.
type syncedDirs struct {
	driver.View
	// surfaces holds, by its out, each surface that syncs a directory and is not skipped.
	// It is empty if none names an owner or a group.
	surfaces map[string]*manifest.Surface
}

func findSyncedDirs(v driver.View) syncedDirs {
	found := syncedDirs{View: v, surfaces: map[string]*manifest.Surface{}}
	if v.Release() == nil {
		return found
	}
	surfaces := v.Release().Manifest.Surfaces
	if !slices.ContainsFunc(surfaces, syncsOwnedDir) {
		return found
	}
	planned := map[string]bool{}
	for _, id := range v.Claims() {
		planned[id] = true
	}
	for _, s := range slices.Backward(surfaces) {
		if !s.IsDirectory() || !planned[s.ID] {
			continue
		}
		// The name of a file in it has a link at out followed too. A fault is that surface's to report.
		if file, err := v.Places.Resolve(s.Out + "file"); err == nil {
			found.surfaces[filepath.Dir(file)] = s
		}
	}
	return found
}

func syncsOwnedDir(s *manifest.Surface) bool {
	return s.IsDirectory() && (s.Owner != "" || s.Group != "")
}

// nearest returns the surface that syncs dir, or the nearest directory above it. It returns nil if there is none.
func (y syncedDirs) nearest(dir string) *manifest.Surface {
	if len(y.surfaces) == 0 {
		return nil
	}
	if s := y.surfaces[dir]; s != nil {
		return s
	}
	for above := range driver.DirsAbove(dir) {
		if s := y.surfaces[above]; s != nil {
			return s
		}
	}
	return nil
}

// own gives a directory's state the owner and group that the nearest surface names.
func (y syncedDirs) own(dir string, state *txn.State) {
	if s := y.nearest(dir); s != nil {
		_ = y.Own(s, state) // an account that is missing is that surface's to report
	}
}

// ownerSteps returns a step for each of the directories that has another owner or group than it should.
func (y syncedDirs) ownerSteps(ctx context.Context, made []string) []*driver.Step {
	var steps []*driver.Step
	for _, dir := range made {
		s := y.nearest(dir)
		if s == nil || y.ClaimedBy(dir) != "" || y.Places.BehindObstacle(dir) {
			continue
		}
		live, err := driver.ReadPath(ctx, y.Sys.Host.Path(dir))
		if err != nil || !live.IsDir() {
			continue
		}
		wanted := live
		y.own(dir, &wanted)
		if wanted == live {
			continue
		}
		st := driver.NewStep(driver.Parents, dir, live, wanted)
		st.Surface = s
		st.SurfaceID = s.ID
		st.Drift = y.Repairing()
		st.Diff = func() string { return node.Diff(y.View, st) }
		steps = append(steps, st)
	}
	return steps
}
