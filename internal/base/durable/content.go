package durable

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Attrs is everything about a file but its bytes.
type Attrs struct {
	Mode     uint32 // as chmod takes it
	UID, GID int    // -1 leaves the default
	// XattrsFrom names a file whose ACL, label and other extended attributes carry over.
	XattrsFrom string
}

// Perm returns the attributes of a plain file of the running user.
func Perm(perm fs.FileMode) Attrs { return Attrs{Mode: uint32(perm), UID: -1, GID: -1} }

// apply sets the owner first, because chown drops setuid bits and
// capabilities, and the mode last, because an ACL rewrites it.
func (a Attrs) apply(fd int) error {
	if a.UID != -1 || a.GID != -1 {
		if err := unix.Fchown(fd, a.UID, a.GID); err != nil {
			return fmt.Errorf("set the owner to %d:%d: %w", a.UID, a.GID, err)
		}
	}
	if a.XattrsFrom != "" {
		if err := copyXattrs(a.XattrsFrom, fd); err != nil {
			return err
		}
	}
	return unix.Fchmod(fd, a.Mode)
}

func copyXattrs(from string, to int) error {
	const xattrLimit = 64 << 10 // the kernel's, for the list and for each value
	size, err := unix.Llistxattr(from, nil)
	if errors.Is(err, unix.ENOTSUP) || (err == nil && size == 0) {
		return nil
	}
	buf := make([]byte, xattrLimit)
	if size, err = unix.Llistxattr(from, buf); err != nil {
		return fmt.Errorf("list extended attributes: %w", err)
	}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		// IMA and EVM attributes vouch for the old bytes.
		if name == "" || name == "security.ima" || name == "security.evm" {
			continue
		}
		n, err := unix.Lgetxattr(from, name, buf)
		if err == nil {
			err = unix.Fsetxattr(to, name, buf[:n], 0)
		}
		if err != nil {
			return fmt.Errorf("carry over %s: %w", name, err)
		}
	}
	return nil
}

// Create writes and syncs a file that must not exist yet. On failure the caller removes it.
func Create(path string, r io.Reader, a Attrs) error {
	return fill("create", path, unix.O_CREAT|unix.O_EXCL, r, a)
}

// Overwrite gives an existing file new bytes and keeps its inode. It is not atomic.
// If the file shrinks, it holds on to its old room on the disk until Trim.
func Overwrite(path string, r io.Reader, a Attrs) error {
	return fill("overwrite", path, 0, r, a)
}

func fill(op, path string, flags int, r io.Reader, a Attrs) error {
	f, err := fillUnsynced(op, path, flags, r, a)
	if err != nil {
		return err
	}
	return syncAndClose(f)
}

// fillUnsynced returns the file, still open.
func fillUnsynced(op, path string, flags int, r io.Reader, a Attrs) (*os.File, error) {
	var fd int
	err := at(op, path, func(dir int, name string) (err error) {
		fd, err = unix.Openat(dir, name, flags|unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), path)
	err = step("write", path, func() error {
		if flags&unix.O_CREAT == 0 {
			if err := narrow(f, a.Mode); err != nil {
				return err
			}
		}
		// Cutting the file afterwards, not first, reuses its blocks on a full disk.
		n, err := io.Copy(f, r)
		if err == nil && flags&unix.O_CREAT == 0 {
			err = shrink(f, n)
		}
		if err != nil {
			return err
		}
		if err := a.apply(fd); err != nil {
			return &fs.PathError{Op: op, Path: path, Err: err}
		}
		return nil
	})
	if err != nil {
		_ = f.Close() // the write has failed already
		return nil, err
	}
	return f, nil
}

// narrow takes away the access that mode does not give, so that nobody loses it only after a secret is written.
func narrow(f *os.File, mode uint32) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if common := info.Mode().Perm() & fs.FileMode(mode); common != info.Mode().Perm() {
		return f.Chmod(common)
	}
	return nil
}

// shrink cuts a file to size, and keeps the blocks that it had, where the filesystem can.
func shrink(f *os.File, size int64) error {
	was, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		err = f.Truncate(size)
	}
	if err == nil && was > size {
		holdBlocks(f, was)
	}
	return err
}

// Trim gives back the room that Overwrite held beyond the end of a file. If it fails, only that room is lost.
func Trim(path string) {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return
	}
	slack := 2 * int64(st.Blksize) //nolint:unconvert // 32 bits on arm
	if st.Blocks*512 > st.Size+slack {
		_ = unix.Truncate(path, st.Size)
	}
}
