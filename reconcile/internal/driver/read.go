package driver

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/filehash"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/reconcile/internal/txn"
)

// openFlags never follow a link at the name itself, and never wait on a FIFO.
const openFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC

// StallLimit is how long one piece of a file may take to read or write.
const StallLimit = time.Minute

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// Opener returns a managed file as content.
func Opener(path string) txn.Content {
	return func() (io.ReadCloser, error) { return os.OpenFile(path, openFlags, 0) }
}

// ReadContent returns at most limit bytes of content.
func ReadContent(open txn.Content, limit int64) ([]byte, error) {
	r, err := open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, limit))
}

// ReadFile returns the state of the file at path, and refuses anything else that is there.
func ReadFile(ctx context.Context, path string) (txn.State, error) {
	return ReadSmall(ctx, path, release.FileLimit)
}

// ReadSmall is ReadFile with a limit of the caller's. A quiet converge spends its
// time here, so it makes four system calls for a small file.
func ReadSmall(ctx context.Context, path string, limit int64) (txn.State, error) {
	var st unix.Stat_t
	fd, err := unix.Open(path, openFlags, 0)
	if err == nil {
		defer func() { _ = unix.Close(fd) }()
		err = unix.Fstat(fd, &st)
	} else if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) {
		err = unix.Lstat(path, &st)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return txn.State{}, nil
	case err != nil:
		return txn.State{}, &fs.PathError{Op: "read", Path: path, Err: err}
	case st.Mode&unix.S_IFMT != unix.S_IFREG:
		return txn.State{}, notRegular(path, st.Mode)
	case st.Size > limit:
		return txn.State{}, &durable.LimitError{Name: path, Limit: limit}
	}
	state := txn.State{Exists: true, Mode: st.Mode & 0o7777, UID: int(st.Uid), GID: int(st.Gid)}
	state.SHA256 = filehash.Remembered(&st, func() (sum string) {
		sum, err = hashFile(ctx, fd, path, st.Size)
		return sum
	})
	return state, err
}

func hashFile(ctx context.Context, fd int, path string, size int64) (string, error) {
	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)
	h := sha256.New()
	for left := size; left > 0; {
		n, err := unix.Read(fd, buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return "", &fs.PathError{Op: "read", Path: path, Err: err}
		}
		if n == 0 {
			break
		}
		h.Write(buf[:n])
		left -= int64(n)
		if left > 0 {
			report.Step(ctx, "reading a large file", StallLimit)
		}
	}
	return hex.EncodeToString(h.Sum(buf[:0])), nil
}

func notRegular(path string, mode uint32) error {
	what := "device"
	switch mode & unix.S_IFMT {
	case unix.S_IFLNK:
		what = "symbolic link"
	case unix.S_IFDIR:
		what = "directory"
	case unix.S_IFIFO:
		what = "FIFO"
	case unix.S_IFSOCK:
		what = "socket"
	}
	err := fmt.Errorf("%s is a %s, %w", path, what, durable.ErrNotRegular)
	return report.Hint(err, "move it away, or give the surface another out")
}

// readerFunc is a function that serves as an io.Reader.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buf []byte) (int, error) { return f(buf) }

// paced tells the watchdog of each piece that is read, so that a large file may take as long as it keeps moving.
func paced(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(buf []byte) (int, error) {
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		report.Step(ctx, "copying a file", StallLimit)
		return r.Read(buf)
	})
}

// Verified returns a paced reader that fails at its end unless r gave bytes with the given hash.
func Verified(ctx context.Context, r io.Reader, sum, name string) io.Reader {
	h := sha256.New()
	check := readerFunc(func([]byte) (int, error) {
		if hex.EncodeToString(h.Sum(nil)) != sum {
			return 0, fmt.Errorf("%s does not match its checksum", name)
		}
		return 0, io.EOF
	})
	return io.MultiReader(io.TeeReader(paced(ctx, r), h), check)
}

// WriteFunc writes a file, as durable.Create and durable.Overwrite do.
type WriteFunc func(path string, r io.Reader, a durable.Attrs) error

// CopyFile gives the bytes of one file to write, for another.
func CopyFile(ctx context.Context, write WriteFunc, from, to string, a durable.Attrs) error {
	r, err := Opener(from)()
	if err != nil {
		return err
	}
	defer r.Close()
	return write(to, paced(ctx, r), a)
}

// Attrs returns the mode and owner of a state.
func Attrs(s txn.State) durable.Attrs {
	return durable.Attrs{Mode: s.Mode & 0o7777, UID: s.UID, GID: s.GID}
}
