package filehash

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/report"
)

const (
	pieceSize = 64 << 10
	// stallLimit is how long one piece may take to read.
	stallLimit = time.Minute
	// openFlags never follow a link at the name itself, and never wait on a FIFO.
	openFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
)

// worker reads one file, or one pair, after another.
type worker struct {
	source, copied directory
	digest         hash.Hash
	pieces         [2][pieceSize]byte
}

// idleWorkers keeps their buffers, since a manifest may copy a thousand files one by one.
var idleWorkers sync.Pool

func newWorker(limit int64) *worker {
	w, reused := idleWorkers.Get().(*worker)
	if !reused {
		w = &worker{digest: sha256.New()}
	}
	w.source.limit = limit
	w.copied.limit = limit
	return w
}

func (w *worker) close() {
	w.source.close()
	w.copied.close()
	idleWorkers.Put(w)
}

// hash returns the hash of a file, or "". It also reports whether other, which may be nil, has the same bytes.
func (w *worker) hash(ctx context.Context, f, other *opened) (sum string, same bool) {
	same = other != nil && other.stat.Size == f.stat.Size
	w.digest.Reset()
	report.Step(ctx, "reading files", stallLimit)
	for at := int64(0); at < f.stat.Size; at += pieceSize {
		size := min(pieceSize, f.stat.Size-at)
		piece := w.pieces[0][:size]
		if ctx.Err() != nil || !f.readAt(piece, at) {
			return "", false
		}
		w.digest.Write(piece)
		if same {
			beside := w.pieces[1][:size]
			same = other.readAt(beside, at) && bytes.Equal(piece, beside)
		}
		if at > 0 {
			report.Step(ctx, "reading a large file", stallLimit)
		}
	}
	raw := w.digest.Sum(w.pieces[0][:0])
	return string(hex.AppendEncode(w.pieces[1][:0], raw)), same
}

// directory keeps the last directory open, which spares the kernel the walk down to it for each file.
type directory struct {
	// path is empty while none is open.
	path  string
	fd    int
	limit int64
}

func (d *directory) open(path string) (f opened, ok bool) {
	dir, name := filepath.Split(path)
	if name == "" {
		return f, false
	}
	if dir == "" {
		dir = "."
	}
	if dir != d.path {
		d.close()
		fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return f, false
		}
		d.path = dir
		d.fd = fd
	}
	fd, err := unix.Openat(d.fd, name, openFlags, 0)
	if err != nil {
		return f, false
	}
	f.fd = fd
	err = unix.Fstat(fd, &f.stat)
	if err != nil || f.stat.Mode&unix.S_IFMT != unix.S_IFREG || f.stat.Size > d.limit {
		f.close()
		return f, false
	}
	return f, true
}

func (d *directory) close() {
	if d.path != "" {
		_ = unix.Close(d.fd) // it was only read
		d.path = ""
	}
}

// opened is a regular file that is open for reading.
type opened struct {
	fd   int
	stat unix.Stat_t
}

func (f *opened) close() { _ = unix.Close(f.fd) }

// readAt reports whether it could fill buf.
func (f *opened) readAt(buf []byte, at int64) bool {
	for len(buf) > 0 {
		n, err := unix.Pread(f.fd, buf, at)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			return false
		}
		buf = buf[n:]
		at += int64(n)
	}
	return true
}

func (f *opened) described(sum string) File {
	if sum == "" {
		return File{}
	}
	return File{
		SHA256: sum,
		Size:   f.stat.Size,
		Mode:   uint32(f.stat.Mode) & 0o7777, //nolint:unconvert // 16 bits on macOS
		UID:    int(f.stat.Uid),
		GID:    int(f.stat.Gid),
		Linked: f.stat.Nlink > 1,
	}
}

// remembered is Remembered, and follows RememberSmallFiles.
func (f *opened) remembered(read func() string) string {
	if memory.small.Load() && memory.trusts(f) {
		return memory.hashOf(&f.stat, read)
	}
	return Remembered(&f.stat, read)
}
