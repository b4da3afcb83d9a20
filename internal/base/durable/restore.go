package durable

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Xattrs returns the extended attributes of a path, without those that vouch for its bytes.
func Xattrs(path string) (map[string][]byte, error) {
	size, err := unix.Llistxattr(path, nil)
	if errors.Is(err, unix.ENOTSUP) || size == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	buf := make([]byte, 64<<10) // the kernel's limit, for the list and for each value
	if size, err = unix.Llistxattr(path, buf); err != nil {
		return nil, err
	}
	all := map[string][]byte{}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if name == "" || name == "security.ima" || name == "security.evm" {
			continue
		}
		n, err := unix.Lgetxattr(path, name, buf)
		if err != nil {
			return nil, fmt.Errorf("read %s of %s: %w", name, path, err)
		}
		all[name] = append([]byte{}, buf[:n]...)
	}
	return all, nil
}

// SetAttrs gives a file or a directory an owner, a mode, just the given extended attributes
// and, unless it is zero, a time of modification. It syncs the file.
func SetAttrs(path string, a Attrs, xattrs map[string][]byte, modified time.Time) error {
	present, err := Xattrs(path)
	if err != nil {
		return err
	}
	return at("set-attrs", path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC|largeFile, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }() // the sync reports what a close could
		for name := range present {
			if _, wanted := xattrs[name]; !wanted {
				_ = unix.Fremovexattr(fd, name) // a security label cannot be removed
			}
		}
		errs := []error{a.apply(fd)}
		for name, value := range xattrs {
			errs = append(errs, unix.Fsetxattr(fd, name, value, 0))
		}
		if !modified.IsZero() {
			moment := unix.NsecToTimeval(modified.UnixNano())
			errs = append(errs, unix.Futimes(fd, []unix.Timeval{moment, moment}))
		}
		return errors.Join(append(errs, unix.Fsync(fd))...)
	})
}

// Flush has what other programs have written to some files survive a power cut.
// It passes over a file that it cannot sync.
func Flush(paths []string) {
	var group errgroup.Group
	group.SetLimit(Parallel)
	for _, path := range paths {
		group.Go(func() error {
			f, err := Open(path, math.MaxInt64)
			if err != nil {
				return err
			}
			return errors.Join(f.Sync(), f.Close())
		})
	}
	_ = group.Wait()
}

// Reserve holds room on a disk until the file at path is removed. It does what the filesystem and the free room allow.
func Reserve(path string, size int64) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return
	}
	holdBlocks(f, size)
	_ = f.Close() // nothing was written
}

// PulseLag is how far behind the time that Pulse leaves may be.
const PulseLag = time.Second

// Pulse keeps a file's time of modification current until stop is called.
// After a kill or a power cut, that time says when the work ended.
func Pulse(path string) (stop func()) {
	f, err := os.Open(path)
	if err != nil {
		return func() {}
	}
	done := make(chan struct{})
	var running sync.WaitGroup
	repeat := func(interval time.Duration, do func()) {
		ticks := time.Tick(interval)
		for {
			select {
			case <-done:
				return
			case <-ticks:
				do()
			}
		}
	}
	touch := func() { _ = os.Chtimes(path, time.Time{}, time.Now()) }
	// A sync may stall, and must not hold up the next touch.
	running.Go(func() { repeat(PulseLag/10, touch) })
	running.Go(func() { repeat(PulseLag/2, func() { _ = f.Sync() }) })
	return sync.OnceFunc(func() {
		close(done)
		running.Wait()
		touch()
		_ = f.Close() // it was only read
	})
}
