package durable

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// SyncFilesystem makes everything on the filesystem that holds dir survive a power cut.
func SyncFilesystem(dir string) error {
	return step("sync-filesystem", dir, func() error { return inDir(dir, "sync", dir, unix.Syncfs) })
}

// MatchDir gives the directory to the owner, mode, times and extended attributes of the directory from.
func MatchDir(from, to string) error {
	return step("match-dir", to, func() error {
		return inDir(from, "read", from, func(fromDir int) error {
			return inDir(to, "set the attributes of", to, func(toDir int) error {
				st, err := status(fromDir, ".")
				if err != nil {
					return err
				}
				return copyAttrs(place{fromDir, "."}, place{toDir, "."}, &st)
			})
		})
	})
}

// Reflinks reports whether the filesystem of dir can copy a file without using room.
func Reflinks(dir string) bool {
	var files [2]int
	for i := range files {
		fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return false
		}
		defer func() { _ = unix.Close(fd) }()
		files[i] = fd
	}
	return shareBlocks(files[0], files[1]) == nil
}

// InodeAt returns the regular file that path leads to. It never waits for a network filesystem's server.
func InodeAt(path string) (Inode, bool) {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &st)
	return inodeOf(&st), err == nil && st.Mode&unix.S_IFMT == unix.S_IFREG
}

// IsMountPoint reports whether a filesystem, a bind mount or a btrfs subvolume begins at path.
func IsMountPoint(path string) bool {
	st, err := status(unix.AT_FDCWD, path)
	if err != nil {
		return false
	}
	if st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return true
	}
	parent, err := status(unix.AT_FDCWD, filepath.Dir(path))
	return err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && inodeOf(&st).Device != inodeOf(&parent).Device
}

// Immovable reports whether chattr +i or +a keeps path from being renamed.
func Immovable(path string) bool {
	st, err := status(unix.AT_FDCWD, path)
	return err == nil && st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0
}

// DirXattr returns an extended attribute of a directory, or nil if it has none of that name.
func DirXattr(dir, name string) []byte {
	value, _ := sized(func(buf []byte) (int, error) { return unix.Lgetxattr(dir, name, buf) })
	return value
}

// SetDirXattr sets an extended attribute of a directory, or removes it if value is nil. It syncs the directory.
func SetDirXattr(dir, name string, value []byte) error {
	return step("set-xattr", dir, func() error {
		return inDir(dir, "set an attribute of", dir, func(fd int) (err error) {
			if value == nil {
				err = unix.Fremovexattr(fd, name)
			} else {
				err = unix.Fsetxattr(fd, name, value, 0)
			}
			if err != nil {
				return err
			}
			return unix.Fsync(fd)
		})
	})
}
