package durable

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// On macOS holdfast only makes and publishes releases, in the user's own
// directories. It does without what guards a host's managed files on Linux.

func openDir(dir string) (int, error) {
	return unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

const largeFile = 0

func beingWritten(uintptr) bool        { return false }
func endLease(uintptr)                 {}
func holdBlocks(*os.File, int64)       {}
func shareBlocks(_, _ int) error       { return errors.ErrUnsupported }
func shareSameBlocks(int, int, uint64) {}
