package durable

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// LimitError says that an input is larger than its named limit.
type LimitError struct {
	Name  string
	Limit int64
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("%s is larger than the limit of %s", e.Name, Size(e.Limit))
}

// Size spells a byte count in the largest unit that divides it.
func Size(n int64) string {
	units := []string{"bytes", "KiB", "MiB", "GiB"}
	for len(units) > 1 && n > 0 && n%1024 == 0 {
		n /= 1024
		units = units[1:]
	}
	return fmt.Sprintf("%d %s", n, units[0])
}

// ErrNotRegular is returned for a directory, FIFO or device where a file belongs.
var ErrNotRegular = errors.New("not a regular file")

// Open opens a regular file of at most limit bytes for reading. It never waits on a FIFO.
func Open(path string, limit int64) (*os.File, error) {
	fd, _, err := open(path, limit)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// OpenIn opens a name below root for reading. It never waits on a FIFO. Unlike
// os.Open, an os.Root does not by itself allow for large files on a 32-bit host.
func OpenIn(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|largeFile, 0)
}

// ReadFile reads a regular file of at most limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) { return ReadInto(nil, path, limit) }

// ReadInto is ReadFile into a buffer that the caller reuses. A quiet converge
// is mostly reads, so this one avoids the system calls that os.File adds.
func ReadInto(buf []byte, path string, limit int64) ([]byte, error) {
	fd, size, err := open(path, limit)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	// A file in /proc has no size, and one in /proc/sys gives only what fits in the first read.
	buf = slices.Grow(buf[:0], int(cmp.Or(size, 64<<10))+1)
	for {
		n, err := unix.Read(fd, buf[len(buf):cap(buf)])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		buf = buf[:len(buf)+n]
		if int64(len(buf)) > limit {
			return nil, &LimitError{path, limit}
		}
		if n == 0 || int64(len(buf)) == size {
			return buf, nil
		}
		buf = slices.Grow(buf, 512)
	}
}

func open(path string, limit int64) (fd int, size int64, err error) {
	fd, err = unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	switch {
	case err != nil:
		err = &fs.PathError{Op: "stat", Path: path, Err: err}
	case st.Mode&unix.S_IFMT != unix.S_IFREG:
		err = &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	case st.Size > limit:
		err = &LimitError{path, limit}
	default:
		return fd, st.Size, nil
	}
	_ = unix.Close(fd)
	return -1, 0, err
}

// Limit returns a reader that fails with a LimitError once r has given more than limit bytes.
func Limit(r io.Reader, name string, limit int64) io.Reader {
	return &limited{io.LimitedReader{R: r, N: limit + 1}, LimitError{name, limit}}
}

type limited struct {
	r   io.LimitedReader
	err LimitError
}

func (l *limited) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if l.r.N == 0 {
		return 0, &l.err
	}
	return n, err
}

// SameFile reports whether both paths lead to one file.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Present reports whether anything can be seen at a path, even a link that leads nowhere.
func Present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Exists reports whether a path leads to something, or may do so behind a directory that cannot be read.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// SizeOf returns the size of a file, or 0 if it is missing or out of reach.
func SizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
