package apt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

const (
	// lockWait is how long a change waits for dpkg's lock before it leaves the matter to the next converge.
	lockWait = 2 * time.Second
	// undoLockWait is the same for a change whose transaction has begun.
	undoLockWait = time.Minute

	// startedByUs is in the environment of each dpkg that holdfast starts.
	startedByUs = "HOLDFAST_DPKG=1"
)

var errLocked = errors.New("dpkg's lock is held")

// lock takes dpkg's frontend lock, so that no other program comes between the commands of one change.
func lock(ctx context.Context, wait time.Duration) (unlock func(), err error) {
	report.Step(ctx, "waiting for dpkg's lock", wait+time.Minute)
	deadline := time.Now().Add(wait)
	for {
		unlock, err = tryLock()
		if !errors.Is(err, errLocked) || ctx.Err() != nil || time.Now().After(deadline) {
			return unlock, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func tryLock() (func(), error) {
	unlock, holder, err := durable.TryRecordLock(dpkgDir + "/lock-frontend")
	if unlock != nil {
		// dpkg takes the inner lock itself, so this only finds out whether it is free.
		var release func()
		if release, holder, err = durable.TryRecordLock(dpkgDir + "/lock"); release != nil {
			release()
			return unlock, nil
		}
		endOrphan(holder)
		unlock()
	}
	if err != nil {
		return nil, err
	}
	who := "another program"
	if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", holder)); err == nil {
		who = fmt.Sprintf("process %d (%s)", holder, report.OneLine(string(name)))
	}
	err = fmt.Errorf("%w by %s", errLocked, who)
	return nil, report.Hint(err, "wait for that program to end; the supervisor tries again by itself")
}

// endOrphan kills a dpkg that a killed holdfast left running, with its maintainer
// script. Outside systemd nothing else does, and the script may be one that hangs.
func endOrphan(pid int) {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	if !slices.Contains(strings.Split(string(environ), "\x00"), startedByUs) {
		return
	}
	if group, err := unix.Getpgid(pid); err == nil && group > 1 && group != unix.Getpgrp() {
		_ = unix.Kill(-group, unix.SIGKILL) // if it is still there, the lock says so
	}
}
