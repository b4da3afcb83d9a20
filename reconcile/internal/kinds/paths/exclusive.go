package paths

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"holdfast/internal/base/layout"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/driver/node"
)

// undeclared returns a want that removes each file and link of an exclusive directory that no surface
// declares. That includes the files that a release drops, so that their originals do not come back.
func (d *directory) undeclared(
	ctx context.Context,
	s *manifest.Surface,
	dir string,
	dirExists bool,
) ([]driver.Want, error) {
	toRemove := map[string]bool{}
	if dirExists {
		entries, err := os.ReadDir(d.Sys.Host.Path(dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			isFileOrLink := entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink
			toRemove[dir+"/"+entry.Name()] = isFileOrLink && !node.IsSibling(entry.Name())
		}
	}
	for path, removable := range d.managed()[dir] {
		isFileOrLink, present := toRemove[path]
		switch {
		case !removable:
			toRemove[path] = false
		case !isFileOrLink && driver.Recorded(d.Known(path)).Dir:
			// A dropped directory goes only if nothing else needs it, and all that it holds is holdfast's.
			toRemove[path] = d.holdsOnlyOurs(ctx, path) && !d.inUse()[path]
		case !present:
			toRemove[path] = true
		}
	}
	var wants []driver.Want
	for _, path := range slices.Sorted(maps.Keys(toRemove)) {
		if toRemove[path] && d.mayRemove(path) {
			wants = append(wants, driver.Want{Driver: manifest.Absent, Target: path, Surface: s})
		}
	}
	return wants, nil
}

// mayRemove reports whether a path is neither needed by a surface, nor out of holdfast's reach.
func (d *directory) mayRemove(path string) bool {
	if d.ClaimedBy(path) != "" || d.Places.MustBecomeDir(path) {
		return false
	}
	return !d.Release().Manifest.IsUnmanaged(path) && !manifest.IsReserved(path)
}

// managedByDir lists, for each directory, the paths in it that the release or the record
// knows. One is true if it is holdfast's to remove, and false if it has to stay.
func managedByDir(v driver.View) map[string]map[string]bool {
	dirs := map[string]map[string]bool{}
	set := func(path string, removable bool) {
		dir := filepath.Dir(path)
		if dirs[dir] == nil {
			dirs[dir] = map[string]bool{}
		}
		dirs[dir][path] = removable
	}
	for e := range v.InstalledEntries() {
		// A directory comes back only if it has taken the place of a file or link.
		comesBack := e.Original != nil && (!driver.Recorded(&e).Dir || !e.Original.IsDir())
		// The paths of a surface that is skipped are not claimed, and are still declared.
		if v.Skipped(e) {
			set(e.Target, false)
		} else if comesBack {
			set(e.Target, true)
		}
	}
	staying := dataDirs(v.Sys.Host)
	for _, s := range v.Release().Manifest.Surfaces {
		staying = append(staying, s.Out)
	}
	for _, path := range staying {
		// An error is reported when that surface is planned.
		if out, err := v.Places.Resolve(path); err == nil && path != "" {
			set(out, false)
		}
	}
	return dirs
}

// dataDirs returns where the host has data, by name and behind any link.
// Data stays when its surface is dropped, for a rollback to find.
func dataDirs(host layout.Layout) (dirs []string) {
	all, _ := snapshot.All(host) // the driver of data reports what cannot be read
	for _, d := range all {
		if d.Moved != nil {
			continue
		}
		for _, dir := range slices.Concat([]string{d.Out}, d.Also) {
			dirs = append(dirs, dir)
			if real, err := host.Resolve(dir); err == nil {
				dirs = append(dirs, host.HostPath(real))
			}
		}
	}
	return dirs
}

// mayHaveUnknownData reports whether a record of data is damaged, so that any directory may be the one that it names.
func mayHaveUnknownData(host layout.Layout) bool {
	_, err := snapshot.All(host)
	return err != nil
}
