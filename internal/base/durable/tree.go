package durable

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ErrMoving says that a file changed during the pass of a Mirror that had to be exact.
var ErrMoving = errors.New("it changed while it was being copied")

// Inode identifies a file under all of its names, and in every mount namespace.
type Inode struct{ Device, Number uint64 }

// ShutDir keeps every other user out of a directory.
func ShutDir(dir string) error {
	return step("shut-dir", dir, func() error {
		return inDir(dir, "shut", dir, Attrs{Mode: 0o700, UID: os.Geteuid(), GID: -1}.apply)
	})
}

// Move is Rename that fails with fs.ErrExist rather than replace anything.
func Move(from, to string) error {
	return between("rename", from, to, func(fromDir int, fromName string, toDir int, toName string) error {
		// Not every filesystem has RENAME_NOREPLACE.
		if unix.Fstatat(toDir, toName, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
			return unix.EEXIST
		}
		return unix.Renameat(fromDir, fromName, toDir, toName)
	})
}

// OneMount reports whether files can be renamed from one of two directories to the other.
func OneMount(a, b string) bool {
	// The kernel compares the mounts before it looks at the names, and it never renames ".".
	var stA, stB unix.Stat_t
	return unix.Stat(a, &stA) == nil && unix.Stat(b, &stB) == nil && stA.Dev == stB.Dev &&
		!errors.Is(unix.Rename(a+"/.", b+"/."), unix.EXDEV)
}

// FreeInodes returns how many more files fit on dir's filesystem, or false if it sets no such limit.
func FreeInodes(dir string) (uint64, bool) {
	var st unix.Statfs_t
	err := unix.Statfs(dir, &st)
	return st.Ffree, err == nil && st.Files > 0
}

// RemoveEmptyDir removes a directory only if it is there, empty and not a mount point.
func RemoveEmptyDir(path string) error {
	err := RemoveDir(path)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}
