package data

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/host/snapshot"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/txn"
)

const ownDirectoryHint = "a restore replaces all of a data directory, so give the data one of its own"

// dataPlaces compares where data lies with what the rest of the release manages.
type dataPlaces struct{ driver.View }

// locate returns the host's path of where one of a data surface's directories really is.
func (d dataPlaces) locate(path string) (string, error) {
	real, err := d.Sys.Host.Resolve(path)
	dir := d.Sys.Host.HostPath(real)
	if err != nil {
		return dir, err
	}
	if manifest.HoldsOwnFiles(dir) || d.Release().Manifest.IsUnmanaged(dir) {
		err := fmt.Errorf("%s is at %s, which is unmanaged or overlaps holdfast's own files", path, dir)
		return dir, driver.Final{Err: err}
	}
	return dir, nil
}

// checkOverlaps finds what the manifest's own check cannot:
// surfaces that this host's links and mounts lead into the data.
func (d dataPlaces) checkOverlaps(declared map[string]*dataJob) error {
	owners := map[durable.Inode]string{}
	for _, id := range slices.Sorted(maps.Keys(declared)) {
		job := declared[id]
		for _, path := range job.surface.DataDirs() {
			dir, err := d.locate(path)
			if err != nil {
				return about(job.Want, err)
			}
			if err := d.checkUnshared(job, path, dir); err != nil {
				return about(job.Want, err)
			}
			info, err := os.Stat(d.Sys.Host.Path(dir))
			if err != nil {
				continue
			}
			st := info.Sys().(*syscall.Stat_t)
			inode := durable.Inode{Device: st.Dev, Number: st.Ino}
			if other := owners[inode]; other != "" && other != id {
				err := fmt.Errorf("%s: %s is a second name for the data of %s", id, path, other)
				return report.Hint(err, ownDirectoryHint)
			}
			owners[inode] = id
		}
	}
	return nil
}

// checkUnshared fails if another surface manages anything inside dir, which is where path leads.
func (d dataPlaces) checkUnshared(job *dataJob, path, dir string) error {
	for target, id := range d.Claims() {
		other := txn.PathOf(target)
		inside := layout.Within(other, dir) && (other != dir || !d.sharesWithData(id))
		around := target == dataTarget(other) && layout.Within(dir, other)
		if id != job.Want.ID && (inside || around) {
			err := fmt.Errorf("the data in %s overlaps %s, which the surface %s manages", path, other, id)
			return report.Hint(err, ownDirectoryHint)
		}
	}
	return nil
}

// sharesWithData reports whether a surface only sets the owner and the mode of its directory.
func (d dataPlaces) sharesWithData(id string) bool {
	shares := func(s *manifest.Surface) bool { return s.ID == id && s.SharesWithData() }
	return slices.ContainsFunc(d.Release().Manifest.Surfaces, shares)
}

// covers reports whether the target of a link in the data needs no place in its snapshot: the release
// leaves it to the host, or it is a managed file or other migrating data, and so goes back by itself.
func (d dataPlaces) covers(jobs []*dataJob, path string, isDir bool) bool {
	if d.Release() == nil {
		return false
	}
	if d.Release().Manifest.IsUnmanaged(path) || (!isDir && d.ClaimedBy(path) != "") {
		return true
	}
	return slices.ContainsFunc(jobs, func(job *dataJob) bool {
		within := func(dir string) bool { return layout.Within(path, dir) }
		changes := job.Op == snapshot.Migrate || job.Op == snapshot.Restore
		return changes && (within(job.Dir) || slices.ContainsFunc(job.Want.Also, within))
	})
}
