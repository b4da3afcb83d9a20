package versions

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// These names in versions/ are not versions.
const (
	incomingDir   = ".incoming"
	retiredPrefix = ".retired-"
)

// stageWait is how long a delivery waits for the one before it.
const stageWait = 15 * time.Minute

// Stamp treats each version that was copied in by hand as a delivery, and
// returns the state, which is good even beside an error. With nothing to stamp
// it is only a Read, so a supervisor calls it whenever it selects.
func (s Store) Stamp(ctx context.Context) (State, error) {
	if st := s.Read(); !st.hasUnstamped() {
		return st, nil
	}
	err := s.locked(ctx, s.stampCopies)
	return s.Read(), err
}

// hasUnstamped reports whether a version was copied in and has no arrival counter. Such versions sort first.
func (st State) hasUnstamped() bool { return len(st.Versions) > 0 && st.Versions[0].Arrival == 0 }

func (s Store) stampCopies(st State) (err error) {
	next := st.nextArrival()
	for _, v := range slices.Backward(st.Versions) {
		if v.Arrival == 0 {
			err = errors.Join(err, s.stamp(st, v, next))
			next++
		}
	}
	return err
}

// stamped returns the state once copies are stamped. One that cannot be, such
// as a read-only mount, must not keep every later version out.
func (s Store) stamped(st State) State {
	_ = s.stampCopies(st) // the launcher and the supervisor report it
	return s.Read()
}

// stamp gives v its arrival counter. It drops the pin before the counter takes effect,
// or after a kill the pin would keep v from running. It writes the counter's file
// before that, so that the pin stays if versions/ is read-only.
func (s Store) stamp(st State, v Version, arrival int64) error {
	path := filepath.Join(v.Dir, arrivalFile)
	staged := filepath.Join(v.Dir, ".holdfast-"+arrivalFile)
	if err := durable.Remove(staged); err != nil {
		return err
	}
	err := durable.Create(staged, strings.NewReader(strconv.FormatInt(arrival, 10)+"\n"), durable.Perm(0o644))
	if err == nil && !st.HasFailed(v.Name) {
		err = s.dropPin(st)
	}
	if err == nil {
		err = durable.Rename(staged, path)
	}
	if err != nil {
		_ = durable.Remove(staged) // if this fails, the next stamp removes it
		return err
	}
	return durable.SyncDir(v.Dir)
}

func (s Store) dropPin(st State) error {
	if st.Hold {
		return nil
	}
	return s.remove(pinFile)
}

func (st State) nextArrival() int64 {
	var last int64
	for _, v := range st.All() {
		last = max(last, v.Arrival)
	}
	return last + 1
}

// Stage waits for other deliveries to end, and returns an empty directory
// beside the versions for this one. done removes what is left of it.
func (s Store) Stage(ctx context.Context) (dir string, done func(), err error) {
	report.Step(ctx, "waiting for another delivery", stageWait)
	ctx, cancel := context.WithTimeout(ctx, stageWait)
	defer cancel()
	unlock, err := s.lockDeliveries(ctx)
	if err != nil {
		return "", nil, err
	}
	dir = s.host.Versions(incomingDir)
	done = func() {
		_ = durable.RemoveAll(dir) // if this fails, the next delivery or retire removes it
		unlock()
	}
	if err = durable.RemoveAll(dir); err == nil {
		err = durable.MkdirAll(dir, 0o755)
	}
	if err != nil {
		done()
		return "", nil, err
	}
	return dir, done, nil
}

func (s Store) lockDeliveries(ctx context.Context) (unlock func(), err error) {
	return durable.Lock(ctx, s.host.Run("deliver.lock"))
}

// Admit makes the staged directory, whose content is synced, the newest version.
// It takes the place of a damaged directory of that name.
func (s Store) Admit(ctx context.Context, staged, name string) error {
	return s.arrive(ctx, name, func(st State) error {
		// This version needs a trial even if an earlier one of the same name passed.
		passed := []struct{ marker, version string }{
			{goodFile, st.KnownGood},
			{previousFile, st.PreviousGood},
			{unprovenFile, st.onceUnproven},
		}
		for _, p := range passed {
			if p.version != name {
				continue
			}
			if err := s.remove(p.marker); err != nil {
				return err
			}
		}
		if err := s.stamp(st, Version{Name: name, Dir: staged}, st.nextArrival()); err != nil {
			return err
		}
		return s.moveIn(staged, name)
	})
}

// moveIn gives a staged directory its name, in place of any that has it.
func (s Store) moveIn(staged, name string) error {
	if _, err := os.Lstat(s.host.Versions(name)); err == nil {
		if err := s.renameAway(name); err != nil {
			return err
		}
	}
	if err := durable.Rename(staged, s.host.Versions(name)); err != nil {
		return err
	}
	return durable.SyncDir(s.host.Versions())
}

// Restamp makes a version that is already here the newest, as if it had just been delivered.
func (s Store) Restamp(ctx context.Context, name string) error {
	return s.arrive(ctx, name, func(st State) error {
		v, ok := st.Find(name)
		if !ok {
			return errors.New("there is no version " + name)
		}
		return s.stamp(st, v, st.nextArrival())
	})
}

// arrive runs do, which makes name the newest, with name's count cleared and copies stamped.
func (s Store) arrive(ctx context.Context, name string, do func(State) error) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return s.locked(ctx, func(st State) error {
		if err := s.clearCount(st, name); err != nil {
			return err
		}
		if err := do(s.stamped(st)); err != nil {
			return err
		}
		// A copied-in version that cannot be stamped would still be selected, though it came before name.
		st = s.Read()
		if !st.selects(name) && !st.Hold && !st.HasFailed(name) {
			return s.write(pinFile, name)
		}
		return nil
	})
}
