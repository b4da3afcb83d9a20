package durable

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// TryRecordLock takes another program's fcntl lock, such as dpkg's, without
// waiting. If a process holds it, unlock is nil and holder is that process's id,
// or is not positive if the kernel cannot tell.
//
// The kernel drops such a lock when the process closes any descriptor of the
// file, so do not call this again for a path before unlocking it.
func TryRecordLock(path string) (unlock func(), holder int, err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o640)
	if err != nil {
		return nil, 0, err
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err = unix.FcntlFlock(f.Fd(), unix.F_SETLK, &lock); err == nil {
		return func() { _ = f.Close() }, 0, nil
	}
	defer f.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		err = unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock)
	}
	if err != nil {
		return nil, 0, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return nil, int(lock.Pid), nil
}
