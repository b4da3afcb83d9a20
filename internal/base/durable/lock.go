package durable

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

var locksHeld atomic.Int32

// Locked reports whether this process holds any lock, and so may be in the middle of a change.
func Locked() bool { return locksHeld.Load() > 0 }

// Lock takes the exclusive lock at path, waiting until ctx ends. The kernel
// drops it when the process dies, and no child or exec inherits it.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		// A lock means nothing after a power cut, so nothing here is synced.
		if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
			// Private, since whoever can open a file can lock it.
			f, err = os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
		}
	}
	if err != nil {
		return nil, err
	}
	// A blocking flock cannot be given up, so poll.
	for {
		err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			locksHeld.Add(1)
			return func() {
				defer locksHeld.Add(-1)
				release(f)
			}, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(10 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = fmt.Errorf("another holdfast holds it: %w", ctx.Err())
			}
		}
		_ = f.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
}

// Mark makes Marked true for path until unmark is called or the process dies. Any number may do so at once.
// A mark is only a hint, so a failure to make it is ignored.
func Mark(path string) (unmark func()) {
	f, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return func() {}
	}
	_ = unix.Flock(int(f.Fd()), unix.LOCK_SH) // Marked keeps it waiting only for a moment
	return func() { release(f) }
}

// Marked reports whether anybody has marked path.
func Marked(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer release(f)
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	return errors.Is(err, unix.EWOULDBLOCK)
}

// release unlocks and closes a file. A child between fork and exec shares the descriptor, so closing is not enough.
func release(f *os.File) {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	_ = f.Close()
}
