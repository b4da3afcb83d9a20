package durable

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	copyChunk = 1 << 20
	// patchChunk is how much is written again around a byte that differs.
	patchChunk = 32 << 10
)

// place is a name in an open directory.
type place struct {
	dir  int
	name string
}

// path is for the calls that take no directory.
func (p place) path() string { return fmt.Sprintf("/proc/self/fd/%d/%s", p.dir, p.name) }

func status(dir int, name string) (st unix.Statx_t, err error) {
	err = unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &st)
	return st, err
}

func sameInode(a, b place) bool {
	stA, errA := status(a.dir, a.name)
	stB, errB := status(b.dir, b.name)
	return errA == nil && errB == nil && inodeOf(&stA) == inodeOf(&stB)
}

// openSource opens a name for reading. Only root and the owner may keep its access time from moving.
func openSource(dir int, name string, flags int) (int, error) {
	flags |= unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		return unix.Openat(dir, name, flags, 0)
	}
	return fd, err
}

// file copies a regular file or, unless the copy is fresh, patches an earlier copy of it.
func (p *pass) file(fromDir, toDir int, name string, st *unix.Statx_t, fresh bool) error {
	from, err := openSource(fromDir, name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(from) }()
	if now, err := status(from, ""); err != nil || now.Ino != st.Ino || now.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.Join(err, ErrMoving)
	}
	if !fresh && st.Mode&0o600 != 0o600 {
		// Only root can open a read-only copy for writing.
		if err := unix.Fchmodat(toDir, name, 0o600, 0); err != nil {
			return err
		}
	}
	to, err := unix.Openat(toDir, name, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(to) }()
	if err := p.content(from, to, int64(st.Size), fresh); err != nil {
		return err
	}
	now, err := status(from, "")
	if err != nil {
		return errors.Join(err, ErrMoving)
	}
	if p.inspect != nil && changeTime(&now) != changeTime(st) {
		return ErrMoving
	}
	return copyAttrs(place{fromDir, name}, place{toDir, name}, st)
}

func (p *pass) content(from, to int, size int64, fresh bool) error {
	// A new reflink is quicker than any comparison.
	if p.clones && !fresh {
		if err := unix.Ftruncate(to, 0); err != nil {
			return err
		}
		fresh = true
	}
	if fresh && size > 0 && shareBlocks(to, from) == nil {
		p.clones = true
		return nil
	}
	if err := unix.Ftruncate(to, size); err != nil {
		return err
	}
	for offset := int64(0); offset < size; {
		start, end, err := nextData(from, offset, size)
		if err != nil {
			return err
		}
		if !fresh && start > offset {
			err := unix.Fallocate(to, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, start-offset)
			if errors.Is(err, unix.EOPNOTSUPP) {
				start = offset // the zeros are copied instead
			} else if err != nil {
				return err
			}
		}
		for ; start < end; start += copyChunk {
			if err := p.chunk(from, to, start, min(copyChunk, end-start), fresh); err != nil {
				return err
			}
		}
		offset = end
	}
	return nil
}

// nextData returns the first stretch from offset on that is not a hole. Both ends are size if there is none.
func nextData(fd int, offset, size int64) (start, end int64, err error) {
	if start, err = unix.Seek(fd, offset, unix.SEEK_DATA); err == nil {
		end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
	}
	if errors.Is(err, unix.ENXIO) {
		return size, size, nil
	}
	return min(start, size), min(max(end, start+1), size), err
}

func (p *pass) chunk(from, to int, offset, length int64, fresh bool) error {
	if err := p.Progress(); err != nil {
		return err
	}
	if p.original == nil {
		p.original = make([]byte, copyChunk)
		p.ours = make([]byte, copyChunk)
	}
	original, err := readAt(from, p.original[:length], offset)
	if err != nil || len(original) == 0 {
		return err
	}
	if fresh {
		return writeAt(to, original, offset)
	}
	ours, err := readAt(to, p.ours[:len(original)], offset)
	if err != nil {
		return err
	}
	for i := 0; i < len(original); i += patchChunk {
		end := min(i+patchChunk, len(original))
		if end <= len(ours) && bytes.Equal(original[i:end], ours[i:end]) {
			continue
		}
		if err := writeAt(to, original[i:end], offset+int64(i)); err != nil {
			return err
		}
	}
	return nil
}

// readAt fills buf, unless the file ends first.
func readAt(fd int, buf []byte, offset int64) ([]byte, error) {
	for done := 0; done < len(buf); {
		n, err := unix.Pread(fd, buf[done:], offset+int64(done))
		if err != nil || n == 0 {
			return buf[:done], err
		}
		done += n
	}
	return buf, nil
}

func writeAt(fd int, data []byte, offset int64) error {
	for done := 0; done < len(data); {
		n, err := unix.Pwrite(fd, data[done:], offset+int64(done))
		if err != nil {
			return err
		}
		done += n
	}
	return nil
}

// copySpecial copies a symbolic link, a FIFO, a socket or a device.
func copySpecial(from, to place, st *unix.Statx_t) error {
	if err := makeSpecial(from, to, st); err != nil {
		return err
	}
	return copyAttrs(from, to, st)
}

func makeSpecial(from, to place, st *unix.Statx_t) error {
	if st.Mode&unix.S_IFMT != unix.S_IFLNK {
		return unix.Mknodat(to.dir, to.name, uint32(st.Mode), int(unix.Mkdev(st.Rdev_major, st.Rdev_minor)))
	}
	target, err := os.Readlink(from.path())
	if errors.Is(err, unix.EINVAL) {
		return ErrMoving
	}
	if err != nil {
		return err
	}
	return unix.Symlinkat(target, to.dir, to.name)
}

// copyAttrs gives to the owner, extended attributes, mode and times of from, whose
// status is st. The order is that of Attrs.apply, for the same reasons.
func copyAttrs(from, to place, st *unix.Statx_t) error {
	if err := unix.Fchownat(to.dir, to.name, int(st.Uid), int(st.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("set the owner to %d:%d: %w", st.Uid, st.Gid, err)
	}
	if err := matchXattrs(from.path(), to.path()); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Fchmodat(to.dir, to.name, uint32(st.Mode&0o7777), 0); err != nil {
			return err
		}
	}
	var times []unix.Timespec
	for _, t := range []unix.StatxTimestamp{st.Atime, st.Mtime} {
		times = append(times, unix.NsecToTimespec(t.Sec*1e9+int64(t.Nsec)))
	}
	return unix.UtimesNanoAt(to.dir, to.name, times, unix.AT_SYMLINK_NOFOLLOW)
}

// matchXattrs also removes what only the copy has, such as an ACL that it inherited.
func matchXattrs(from, to string) error {
	wanted, errFrom := xattrNames(from)
	present, errTo := xattrNames(to)
	if err := errors.Join(errFrom, errTo); err != nil {
		return fmt.Errorf("list extended attributes: %w", err)
	}
	for _, name := range present {
		if !slices.Contains(wanted, name) {
			if err := unix.Lremovexattr(to, name); err != nil {
				return fmt.Errorf("remove the attribute %s: %w", name, err)
			}
		}
	}
	for _, name := range wanted {
		value, err := sized(func(buf []byte) (int, error) { return unix.Lgetxattr(from, name, buf) })
		if err == nil {
			err = unix.Lsetxattr(to, name, value, 0)
		}
		if err != nil {
			return fmt.Errorf("copy the attribute %s: %w", name, err)
		}
	}
	return nil
}

func xattrNames(path string) ([]string, error) {
	list, err := sized(func(buf []byte) (int, error) { return unix.Llistxattr(path, buf) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	// The kernel signs each inode for itself, and XFS shows each ACL under a second name.
	return slices.DeleteFunc(strings.Split(string(list), "\x00"), func(name string) bool {
		return name == "" || name == "security.evm" || strings.HasPrefix(name, "trusted.SGI_ACL_")
	}), err
}

// sized makes a call that gives its size when it is asked with no buffer.
func sized(call func(buf []byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	buf := make([]byte, size)
	size, err = call(buf)
	if errors.Is(err, unix.ERANGE) {
		return nil, ErrMoving
	}
	if err != nil {
		return nil, err
	}
	return buf[:size], nil
}
