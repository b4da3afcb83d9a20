package paths

import (
	"context"
	"path/filepath"
	"slices"

	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
	"holdfast/reconcile/internal/txn"
)

// syncedDirs gives the directories that holdfast makes in a synced directory to whoever owns its files.
// They follow a change of that owner, or the earlier one could go on replacing the files.
type syncedDirs struct {
	driver.View
	// surfaces holds, by its out, each surface that syncs a directory and is not skipped. It is empty if none names an owner or a group.
	surfaces map[string]*manifest.Surface
}

func findSyncedDirs(v driver.View) syncedDirs {
	found := syncedDirs{v, map[string]*manifest.Surface{}}
	if v.Release() == nil || !slices.ContainsFunc(v.Release().Manifest.Surfaces, func(s *manifest.Surface) bool { return s.IsDirectory() && s.Owner+s.Group != "" }) {
		return found
	}
	planned := map[string]bool{}
	for _, id := range v.Claims() {
		planned[id] = true
	}
	for _, s := range slices.Backward(v.Release().Manifest.Surfaces) {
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

// own gives a directory's state the owner and group that the nearest surface at or above it names, and returns that surface.
func (y syncedDirs) own(dir string, state *txn.State) *manifest.Surface {
	for ; len(y.surfaces) > 0 && len(dir) > 1; dir = filepath.Dir(dir) {
		if s := y.surfaces[dir]; s != nil {
			_ = y.Own(s, state) // an account that is missing is that surface's to report
			return s
		}
	}
	return nil
}

// ownerSteps returns a step for each of the directories that has another owner or group than it should.
func (y syncedDirs) ownerSteps(ctx context.Context, made []string) (steps []*driver.Step) {
	for _, dir := range made {
		if y.own(dir, &txn.State{}) == nil || y.ClaimedBy(dir) != "" || y.Places.BehindAWay(dir) {
			continue
		}
		live, err := driver.ReadPath(ctx, y.Sys.Host.Path(dir))
		wanted := live
		if s := y.own(dir, &wanted); err == nil && live.IsDir() && wanted != live {
			st := driver.NewStep(driver.Parents, dir, live, wanted)
			st.Surface, st.SurfaceID, st.Drift = s, s.ID, y.Repairing()
			st.Diff = func() string { return node.Diff(y.Sys, st) }
			steps = append(steps, st)
		}
	}
	return steps
}
