package proc

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"holdfast/internal/layout"
	"holdfast/internal/report"
)

// ArgumentLimit is the kernel's bound on one argument or variable of a command.
const ArgumentLimit = 128<<10 - 2

// workingDirs are where commands and services write. A full disk elsewhere,
// such as /boot or a backup drive, does not excuse a release.
var workingDirs = []string{"/", "/etc", "/usr", "/opt", "/srv", "/run", "/tmp", "/var", "/var/log", "/var/lib", "/var/lib/docker", layout.StateDir}

// diskError is a disk that holdfast has seen to be full or read-only.
type diskError struct {
	dir   string
	errno syscall.Errno
}

func (e diskError) Error() string {
	if e.errno == syscall.EROFS {
		return "the disk that holds " + e.dir + " is read-only"
	}
	return "the disk that holds " + e.dir + " is full"
}

func (e diskError) Unwrap() error { return e.errno }

// withHostFault adds to a command's failure any fault of the host that holdfast
// can see for itself. What the command printed plays no part: a service that the
// release locked out of a directory uses the same words as a broken disk.
func withHostFault(cmd *exec.Cmd, err error) error {
	if errors.Is(err, syscall.E2BIG) {
		if slices.ContainsFunc(cmd.Args, func(arg string) bool { return len(arg) > ArgumentLimit }) {
			return errors.New("the command is longer than the kernel's limit of 128 KiB")
		}
		return report.Hint(fmt.Errorf("this host's values together are past the kernel's limit on a command's variables: %w", syscall.E2BIG),
			"take large values out of state.env; as secrets, they go only to a secret surface's commands")
	}
	var host layout.Layout
	for _, variable := range cmd.Env {
		if root, ok := strings.CutPrefix(variable, layout.RootVar+"="); ok {
			host, _ = layout.New(root) // holdfast has itself started under this root
		}
	}
	for _, dir := range workingDirs {
		var st unix.Statfs_t
		switch readOnly := unix.Statfs(host.Path(dir), &st) == nil && st.Flags&readOnlyFlag != 0; {
		case readOnly && dir == layout.StateDir:
			return fmt.Errorf("%w, and %w", err, diskError{dir, syscall.EROFS})
		case readOnly: // many appliances have a read-only root on purpose
		case isFull(&st):
			return fmt.Errorf("%w, and %w", err, diskError{dir, syscall.ENOSPC})
		}
	}
	return err
}

// isFull allows for the last blocks, which filesystems refuse to hand out. One
// that does not count its blocks or its inodes gives a total of zero.
func isFull(st *unix.Statfs_t) bool {
	const slack = 1 << 20
	block := uint64(st.Bsize)
	return st.Bavail*block < min(slack, st.Blocks*block/64) || st.Files > 0 && st.Ffree == 0
}
