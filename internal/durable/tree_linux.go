package durable

import (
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
