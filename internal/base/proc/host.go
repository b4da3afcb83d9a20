package proc

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// ArgumentLimit is the kernel's bound on one argument or variable of a command.
const ArgumentLimit = 128<<10 - 2

// workingDirs are where any command or service may write. A full disk elsewhere,
// such as /boot or a backup drive, excuses only a release that writes to it.
var workingDirs = []string{
	"/", "/etc", "/usr", "/opt", "/srv", "/run", "/tmp",
	"/var", "/var/log", "/var/lib", "/var/lib/docker", layout.StateDir,
}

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
		const tooLarge = "this host's values together are past the kernel's limit on a command's variables: %w"
		return report.Hint(fmt.Errorf(tooLarge, syscall.E2BIG),
			"take large values out of state.env; as secrets, they go only to a secret surface's commands")
	}
	var host layout.Layout
	for _, variable := range cmd.Env {
		if root, ok := strings.CutPrefix(variable, layout.RootVar+"="); ok {
			host, _ = layout.New(root) // holdfast has itself started under this root
		}
	}
	if fault := DiskFault(host, nil); fault != nil {
		return fmt.Errorf("%w, and %w", err, fault)
	}
	return err
}

// Place is a directory that is written to, as the host sees it.
type Place struct {
	Dir string
	// Writable is set if nobody would mount it read-only on purpose.
	Writable bool
}

// DiskFault returns an error if a disk is full or wrongly read-only that holds
// one of these places, or one where any command or service may write.
func DiskFault(host layout.Layout, places []Place) error {
	for _, dir := range workingDirs {
		places = append(places, Place{Dir: dir, Writable: dir == layout.StateDir})
	}
	seen := map[Place]bool{}
	for _, place := range places {
		if seen[place] {
			continue
		}
		seen[place] = true
		var st unix.Statfs_t
		if unix.Statfs(nearest(host, place.Dir), &st) != nil {
			continue
		}
		readOnly := st.Flags&readOnlyFlag != 0
		if readOnly && place.Writable {
			return diskError{place.Dir, syscall.EROFS}
		}
		if !readOnly && isFull(&st) {
			return diskError{place.Dir, syscall.ENOSPC}
		}
	}
	return nil
}

// OnSystemDisk reports whether dir is on the filesystem of / or /usr, which many appliances keep read-only.
func OnSystemDisk(host layout.Layout, dir string) bool {
	device := func(dir string) any {
		var st unix.Stat_t
		_ = unix.Stat(nearest(host, dir), &st) // nearest has just found it
		return st.Dev
	}
	return device(dir) == device("/") || device(dir) == device("/usr")
}

// nearest returns the real path of dir or, if that is yet to be made, of the first directory above it that is there.
func nearest(host layout.Layout, dir string) string {
	for len(dir) > 1 && !durable.Exists(host.Path(dir)) {
		dir = filepath.Dir(dir)
	}
	return host.Path(dir)
}

// isFull allows for the last blocks, which filesystems refuse to hand out. One
// that does not count its blocks or its inodes gives a total of zero.
func isFull(st *unix.Statfs_t) bool {
	const slack = 1 << 20
	block := uint64(st.Bsize)
	noBlocks := st.Bavail*block < min(slack, st.Blocks*block/64)
	noInodes := st.Files > 0 && st.Ffree == 0
	return noBlocks || noInodes
}
