package driver

import (
	"context"
	"fmt"
	"path/filepath"

	"holdfast/internal/release/manifest"
)

// Resolve returns a path with no link on the way to it. The manifest's rules on
// where a surface may write hold for where the links lead, too.
func (v View) Resolve(path string) (string, error) { return v.resolve(path, true) }

// ResolveAbsent is Resolve for a path that is not to exist, and so needs no directories above it.
func (v View) ResolveAbsent(path string) (string, error) { return v.resolve(path, false) }

func (v View) resolve(path string, toExist bool) (string, error) {
	real, err := v.resolveUpToObstacle(path, toExist)
	if err != nil {
		return real, err
	}
	leadsToUnmanaged := real != path && v.Release().Manifest.IsUnmanaged(real)
	if leadsToUnmanaged || manifest.IsReserved(real) {
		return real, fmt.Errorf("%s is at %s, which is unmanaged or is holdfast's own", path, real)
	}
	return real, nil
}

// resolveUpToObstacle resolves a path, but stops at a file or link of an earlier release that is
// where the path needs a directory. It notes that in Places, so that an early round removes it.
func (v View) resolveUpToObstacle(path string, toExist bool) (string, error) {
	dir, _ := filepath.Split(path)
	if _, seen := v.Places.resolved[dir]; seen {
		return v.Places.Resolve(path)
	}
	for i := 1; i < len(path); i++ {
		if path[i] != '/' {
			continue
		}
		above, err := v.Places.Resolve(path[:i])
		if err == nil && (v.Places.IsObstacle(above) || v.keepsAsOtherThanDir(above)) {
			v.Places.obstacles[above] = v.Places.obstacles[above] || toExist
			return above + path[i:], nil
		}
	}
	return v.Places.Resolve(path)
}

// keepsAsOtherThanDir reports whether a path is a file or link that holdfast may take away, or is
// empty and has an original that would come back. Either must still be as holdfast left it.
func (v View) keepsAsOtherThanDir(path string) bool {
	e := v.plan.Known[path]
	if e == nil || e.Stays {
		return false
	}
	left := Recorded(e)
	if left.Dir || (!left.Exists() && e.Original == nil) {
		return false
	}
	live, err := ReadPath(context.Background(), v.Sys.Host.Path(path))
	return err == nil && left.Matches(live)
}
