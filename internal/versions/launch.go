package versions

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"holdfast/internal/base/proc"
)

// Together these stay inside the unit's TimeoutStartSec.
const (
	launchLockWait = 4 * time.Second
	scriptTimeout  = 10 * time.Second
)

// Launch is what the launcher does with the markers. Its methods log their errors
// and return none, because some version must be started in any case.
type Launch struct {
	Store
	Log func(format string, args ...any)
	// Skip names versions to pass over without blame, such as one whose program is being written.
	Skip []string
}

// Next rolls back if the selected version has used up its starts, and counts a
// start of the one to run. It returns false if there is none. starts is past
// StartLimit during a pause, or if there was nothing to roll back to.
func (l Launch) Next(ctx context.Context) (v Version, starts int, ok bool) {
	unlock := l.lockAnyway(ctx)
	defer unlock()
	st := l.read()
	if st.hasUnstamped() && !st.Paused() {
		l.try("stamp a version that was copied in", l.stampCopies(st))
		st = l.read()
	}
	v, ok = st.Select()
	if !ok {
		return v, 0, false
	}
	if st.Paused() {
		// During a pause the host keeps its version, unless an operator has pinned another.
		if last, here := st.Find(st.LastStarted); here && v.Name != st.Pin {
			v = last
		}
	} else if st.Starts(v.Name) >= StartLimit {
		st, v = l.rollBack(ctx, st, v)
	}
	l.try("record a failure", l.recordOvertaken(st, v))

	// The count goes first: the other order could show v with another version's count.
	starts = st.Starts(v.Name) + 1
	err := l.write(countFile, strconv.Itoa(starts))
	if err == nil && st.LastStarted != v.Name {
		err = l.write(startedFile, v.Name)
	}
	if err != nil {
		// Without a count, a bad version would be started for ever.
		if safe := st.fallback(v); safe.Name != v.Name {
			v = safe
			starts = 1
		}
		l.Log("cannot write the markers, so %s starts uncounted: %v", v.Name, err)
		return v, starts, true
	}
	_ = l.keepReserve() // on a nearly full disk there is nothing to do about it
	return v, starts, true
}

// Unstartable uses up the starts of a version whose program cannot be executed.
func (l Launch) Unstartable(ctx context.Context, name string, cause error) {
	unlock := l.lockAnyway(ctx)
	defer unlock()
	l.try("record a failure", l.exhaust(l.Read(), name, "its program cannot be executed: "+cause.Error()))
}

// Uncount takes back a start that failed for a reason outside the version.
func (l Launch) Uncount(ctx context.Context, name string) {
	unlock := l.lockAnyway(ctx)
	defer unlock()
	if starts := l.Read().Starts(name); starts > 0 {
		l.try("take back a start", l.write(countFile, strconv.Itoa(starts-1)))
	}
}

// rollBack runs the script, and returns the state and the version to run after it.
func (l Launch) rollBack(ctx context.Context, st State, v Version) (State, Version) {
	l.Log("%s does not work: %s", v.Name, st.WhyFailing(v.Name))
	// The lock stays held, so that no delivery can land between the selection and the script's pin.
	script := proc.Command{
		Args:    []string{"/bin/sh", l.host.Libexec("rollback.sh"), "--auto", v.Name},
		Timeout: scriptTimeout,
	}
	err := script.Run(ctx)
	st = l.read()
	if next, ok := st.Select(); ok && next.Name != v.Name {
		l.try("finish the rollback", err)
		l.Log("going back to %s", next.Name)
		return st, next
	}
	if err == nil {
		err = errors.New("it changed nothing")
	}
	l.Log("rollback.sh did not roll back from %s: %v", v.Name, err)
	safe := st.fallback(v)
	if safe.Name != v.Name {
		// While v stays selected, the good version would stand aside for it at once.
		if l.try("record a failure", l.markFailed(st, v.Name)) {
			l.try("pin the last good version", l.writeUrgent(pinFile, safe.Name))
		}
		l.Log("going back to %s", safe.Name)
	}
	return l.read(), safe
}

// recordOvertaken marks the last version failed if it had used up its starts when
// a delivery took its place. It does not run the script, whose pin would keep the delivery from running.
func (l Launch) recordOvertaken(st State, next Version) error {
	last, here := st.Find(st.LastStarted)
	if !here || last.Name == next.Name || last.Name == st.KnownGood || st.Count < StartLimit {
		return nil
	}
	return l.markFailed(st, last.Name)
}

func (l Launch) markFailed(st State, name string) error {
	if st.HasFailed(name) {
		return nil
	}
	if err := l.writeUrgent(failedFile(name), st.WhyFailing(name)); err != nil {
		return err
	}
	return l.remove(reasonFile)
}

// fallback returns what to start in place of v when the protocol cannot be
// followed. Previous-good is selected only after a rollback from known-good. A
// known-good that has failed is the last resort, since some program must run.
func (st State) fallback(v Version) Version {
	if v.Name == st.KnownGood || v.Name == st.PreviousGood {
		return v
	}
	if back, ok := st.WayBack(v.Name); ok {
		return back
	}
	if good, ok := st.Find(st.KnownGood); ok {
		return good
	}
	return v
}

func (l Launch) read() State {
	st := l.Read()
	st.Versions = slices.DeleteFunc(st.Versions, func(v Version) bool { return slices.Contains(l.Skip, v.Name) })
	return st
}

// lockAnyway takes the lock. If it cannot, the launcher goes on without it.
func (l Launch) lockAnyway(ctx context.Context) (unlock func()) {
	unlock, err := l.lock(ctx, launchLockWait)
	if !l.try("take the lock", err) {
		return func() {}
	}
	return unlock
}

func (l Launch) try(what string, err error) bool {
	if err != nil {
		l.Log("cannot %s: %v", what, err)
	}
	return err == nil
}
