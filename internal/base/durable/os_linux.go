package durable

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/layout"
)

// openDir follows only the links that layout trusts, and lets the kernel refuse
// one that is swapped in between that check and the open.
func openDir(dir string) (int, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC
	how := &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, how)
	if !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ENOSYS) {
		return fd, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return -1, err
	}
	if dir, err = (layout.Layout{}).Resolve(dir); err != nil {
		return -1, err
	}
	if fd, err = unix.Openat2(unix.AT_FDCWD, dir, how); errors.Is(err, unix.ENOSYS) {
		return unix.Open(dir, flags, 0) // before Linux 5.6
	}
	return fd, err
}

// beingWritten asks for a read lease. The kernel refuses one while any process
// has the file open for writing, and holds back new writers while it lasts.
// Where there are no leases, nothing can be known, and the answer is false.
func beingWritten(fd uintptr) bool {
	if _, err := unix.FcntlInt(fd, unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
		return false
	}
	var st unix.Statfs_t
	if unix.Fstatfs(int(fd), &st) != nil {
		return false
	}
	// These give the same refusal whenever their server has not delegated the file.
	kind := uint32(st.Type)
	return kind != unix.NFS_SUPER_MAGIC && kind != unix.CIFS_SUPER_MAGIC && kind != unix.SMB2_SUPER_MAGIC
}

// largeFile lets a 32-bit program open a file over 2 GiB.
const largeFile = unix.O_LARGEFILE

func endLease(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETLEASE, unix.F_UNLCK) }

// holdBlocks keeps room for size bytes in a file, where the filesystem can.
func holdBlocks(f *os.File, size int64) {
	_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}

// shareBlocks makes one open file a reflink of another.
func shareBlocks(to, from int) error { return unix.IoctlFileClone(to, from) }

// shareSameBlocks has one open file use another's blocks, up to the first piece that differs.
func shareSameBlocks(to, from int, size uint64) {
	const piece = 16 << 20 // the most that Btrfs compares in one call
	for at := uint64(0); at < size; at += piece {
		r := unix.FileDedupeRange{
			Src_offset: at,
			Src_length: min(piece, size-at),
			Info:       []unix.FileDedupeRangeInfo{{Dest_fd: int64(to), Dest_offset: at}},
		}
		if unix.IoctlFileDedupeRange(from, &r) != nil || r.Info[0].Status != unix.FILE_DEDUPE_RANGE_SAME {
			return
		}
	}
}
