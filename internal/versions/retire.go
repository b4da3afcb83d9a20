package versions

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
)

const (
	// failuresKept bounds the failures remembered of versions that are gone. They
	// are what keeps a feed from offering those versions again.
	failuresKept = 64
	// sparesKept is how many versions stay that have failed, or that were overtaken before their trial ended.
	sparesKept = 3
)

// Retire deletes the versions that the host no longer needs, returns their
// names, and sweeps. It does nothing unless the trial of running is over.
func (s Store) Retire(ctx context.Context, running string) (retired []string, err error) {
	err = s.locked(ctx, func(st State) error {
		if _, ok := st.Find(running); !ok || !st.TrialOver(running) {
			return nil
		}
		retired, err = s.renameAllAway(st.retirable(running))
		return err
	})
	sweepErr := s.Sweep(ctx)
	reserveErr := s.keepReserve()
	return retired, errors.Join(err, sweepErr, reserveErr)
}

// retirable returns what a host no longer needs once the trial of the running version is over.
func (st State) retirable(running string) []Version {
	back, _ := st.WayBack(running)
	needed := []string{running, st.KnownGood, st.PreviousGood, st.Pin, back.Name}
	var old []Version
	later := true
	for _, v := range st.All() {
		later = later && v.Name != running
		// After a rollback, the version that failed is kept for holdfast retry.
		wanted := later && (!st.HasFailed(v.Name) || st.Pin == running)
		if !wanted && !slices.Contains(needed, v.Name) {
			old = append(old, v)
		}
	}
	return old
}

// RetireSurplus deletes the versions that Surplus returns, and returns their names. Unlike Retire
// it waits for no trial, so that a run of releases of which none passes cannot fill the disk.
func (s Store) RetireSurplus(ctx context.Context, running, installed string) (retired []string, err error) {
	err = s.locked(ctx, func(st State) error {
		retired, err = s.renameAllAway(st.Surplus(running, installed))
		return err
	})
	return retired, errors.Join(err, s.Sweep(ctx))
}

// Surplus returns all but the last few of the versions that have no role. installed is the release
// that the host's files are from: a rollback needs its version, whatever has become of that.
func (st State) Surplus(running, installed string) []Version {
	selected, _ := st.Select()
	owner, _ := st.owning(installed)
	needed := []string{
		running, selected.Name, BridgeName(selected.Name), owner.Name,
		st.KnownGood, st.PreviousGood, st.Unproven, st.previousUnproven, st.Pin,
	}
	spare := slices.DeleteFunc(st.All(), func(v Version) bool { return slices.Contains(needed, v.Name) })
	return spare[min(len(spare), sparesKept):]
}

// renameAllAway goes on after a version that cannot be moved, which must not let the others fill the disk.
func (s Store) renameAllAway(old []Version) (moved []string, err error) {
	for _, v := range old {
		if failure := s.renameAway(v.Name); failure != nil {
			err = errors.Join(err, failure)
		} else {
			moved = append(moved, v.Name)
		}
	}
	return moved, err
}

// Tidy is what a version does once its trial is over. It retires old versions if
// the trial has just ended, or if a kill may have come between that and the retire.
// A known-good version that a rollback has brought back only sweeps.
func (s Store) Tidy(ctx context.Context, running string, justEnded bool) (retired []string, err error) {
	if justEnded || s.Read().isNewest(running) {
		return s.Retire(ctx, running)
	}
	return nil, s.Sweep(ctx)
}

// renameAway makes a version vanish at once. Sweep deletes it.
func (s Store) renameAway(name string) error {
	away := s.host.Versions(retiredPrefix + name)
	if err := durable.RemoveAll(away); err != nil {
		return err
	}
	if err := durable.Rename(s.host.Versions(name), away); err != nil {
		return err
	}
	// Unsynced, a power cut could bring the name back with half of its files.
	return durable.SyncDir(s.host.Versions())
}

// Sweep removes what killed writes, deliveries and retires left behind, and the oldest
// failures. It is safe at any time, and writes nothing if there is nothing to remove.
func (s Store) Sweep(ctx context.Context) error {
	var trees []string
	err := s.locked(ctx, func(st State) error {
		var errs []error
		for _, path := range slices.Concat(s.temporaryFiles(), s.oldFailures(st), s.staleCauses(st)) {
			errs = append(errs, durable.RemoveAll(path))
		}
		for _, name := range list(s.host.Versions()) {
			if strings.HasPrefix(name, retiredPrefix) {
				trees = append(trees, s.host.Versions(name))
			}
		}
		if len(trees) > 0 {
			// Whoever renamed them may have been killed before the sync.
			if err := durable.SyncDir(s.host.Versions()); err != nil {
				trees = nil
				errs = append(errs, err)
			}
		}
		return errors.Join(errs...)
	})
	if _, missing := os.Lstat(s.host.Versions(incomingDir)); missing == nil {
		// With an ended context the lock is tried once: a delivery under way keeps its directory.
		once, cancel := context.WithCancel(ctx)
		cancel()
		if unlock, busy := s.lockDeliveries(once); busy == nil {
			defer unlock()
			trees = append(trees, s.host.Versions(incomingDir))
		}
	}
	// A large tree takes long to delete, and the launcher must not wait for that.
	for _, tree := range trees {
		err = errors.Join(err, durable.RemoveAll(tree))
	}
	return err
}

// temporaryFiles returns what killed writers have left in the state directory.
func (s Store) temporaryFiles() (paths []string) {
	markers := []string{
		countFile, startedFile, goodFile, previousFile, unprovenFile, previousUnprovenFile, tooOldFile,
		pinFile, holdFile, pauseFile, pauseLength, reasonFile, bootsFile, outageFile, reserveFile, trialsFile,
	}
	for _, name := range list(s.host.State()) {
		// A temporary file is ".NAME" and digits, or ".NAME.new" if the script's.
		stem, hidden := strings.CutPrefix(strings.TrimSuffix(name, ".new"), ".")
		target := strings.TrimRight(stem, "0123456789")
		if !hidden || strings.HasPrefix(stem, "holdfast-") {
			continue
		}
		// The lock covers only markers. The writer of another file is surely gone after an hour.
		info, err := os.Lstat(s.host.State(name))
		abandoned := err == nil && target != stem && info.Mode().IsRegular() && time.Since(info.ModTime()) > time.Hour
		if abandoned || slices.Contains(markers, target) {
			paths = append(paths, s.host.State(name))
		}
	}
	return paths
}

// oldFailures returns what failed/ no longer needs: temporary files, and the oldest failures of versions that are gone.
func (s Store) oldFailures(st State) (paths []string) {
	var gone []string
	for _, name := range list(s.host.State(failedDir)) {
		if strings.HasPrefix(name, ".") {
			paths = append(paths, s.host.State(failedDir, name))
		} else if _, err := os.Lstat(s.host.Versions(name)); err != nil && st.HasFailed(name) {
			gone = append(gone, name)
		}
	}
	slices.SortFunc(gone, func(a, b string) int { return s.FailedAt(b).Compare(s.FailedAt(a)) })
	for _, name := range gone[min(len(gone), failuresKept):] {
		paths = append(paths, s.host.State(failedDir, name))
	}
	return paths
}
