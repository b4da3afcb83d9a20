package durable

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Reflink makes and syncs a new file at path that shares the blocks of from. If
// the filesystem cannot do that, it returns false and leaves nothing at path.
func Reflink(path string, from *os.File, a Attrs) (made bool, err error) {
	err = at("reflink", path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		made = shareBlocks(fd, int(from.Fd())) == nil
		if !made {
			return errors.Join(unix.Close(fd), unix.Unlinkat(dir, name, 0))
		}
		return errors.Join(a.apply(fd), unix.Fsync(fd), unix.Close(fd))
	})
	return made, err
}

// Share has a file of at least the given size use the blocks of another one, as far
// as the kernel finds the same bytes in both. No byte changes, so it reports no failure.
func Share(path, with string, least int64) {
	var fds [2]int
	var sizes [2]int64
	for i, name := range []string{path, with} {
		fd, size, err := open(name, math.MaxInt64)
		if err != nil {
			return
		}
		defer func() { _ = unix.Close(fd) }()
		fds[i] = fd
		sizes[i] = size
		if size < least || size != sizes[0] {
			return
		}
	}
	shareSameBlocks(fds[0], fds[1], uint64(sizes[0]))
}
