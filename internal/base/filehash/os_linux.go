package filehash

import "golang.org/x/sys/unix"

// keepsChangeTimes reports whether a file's filesystem has a change time that no program can set.
// FAT has none, and a network's or a FUSE filesystem's is whatever its server says.
func keepsChangeTimes(fd int) bool {
	const zfs, ubifs = 0x2fc12fc1, 0x24051905
	var st unix.Statfs_t
	if unix.Fstatfs(fd, &st) != nil {
		return false
	}
	switch uint32(st.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfs, ubifs:
		return true
	}
	return false
}
