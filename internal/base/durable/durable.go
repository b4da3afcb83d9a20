// Package durable is the only code that changes a disk, so that the order of
// syncs is reasoned about, and faults are injected, in one place.
//
// WriteFile, Replace, Delete and MkdirAll survive a power cut once they return.
// The other calls leave their directory unsynced, so that a caller can make
// many changes and then call SyncDir once.
package durable

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// WriteFile atomically replaces one of holdfast's own files.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	return Replace(path, bytes.NewReader(data), perm)
}

// WriteWithDirs is WriteFile for a path whose directories may be missing. Everyone can read those that it makes.
func WriteWithDirs(path string, data []byte, perm fs.FileMode) error {
	if err := MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return WriteFile(path, data, perm)
}

// Replace is WriteFile from a stream. If r fails, the old file stays.
func Replace(path string, r io.Reader, perm fs.FileMode) error {
	dir := filepath.Dir(path)
	// Without WithTempDir, renameio may stage in /tmp.
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(perm))
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if err := write(f.File, path, r); err != nil {
		return err
	}
	if err := step("replace", path, f.CloseAtomicallyReplace); err != nil {
		return err
	}
	return SyncDir(dir)
}

// Append adds r to the end of one of holdfast's own files, creating it if need
// be. What was read before r failed is kept, so that a download can resume.
func Append(path string, r io.Reader, perm fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, perm)
	if err != nil {
		return err
	}
	writeErr := write(f, path, r)
	syncErr := step("sync", path, f.Sync)
	return errors.Join(writeErr, syncErr, f.Close())
}

// Delete removes a file, if it is there, and syncs its directory.
func Delete(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := Remove(path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// MkdirAll makes dir with perm, and its missing parents with 0755, whatever the umask.
func MkdirAll(dir string, perm fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := MkdirAll(parent, 0o755); err != nil {
		return err
	}
	if err := Mkdir(dir, Perm(perm)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// RemoveAll removes one of holdfast's own trees.
func RemoveAll(path string) error {
	return step("remove-all", path, func() error { return os.RemoveAll(path) })
}

// Scratch makes a private directory in memory, for files that a command needs
// and that must not reach a disk. The function removes it.
func Scratch() (string, func(), error) {
	dir, err := os.MkdirTemp("/dev/shm", "holdfast-")
	return dir, func() { _ = os.RemoveAll(dir) }, err
}

// SyncDir makes the names in dir survive a power cut.
func SyncDir(dir string) error {
	return step("sync-dir", dir, func() error { return inDir(dir, "sync", dir, unix.Fsync) })
}

// SyncDirs is SyncDir for many at once, so that the kernel can merge their commits.
func SyncDirs(dirs []string) error {
	var group errgroup.Group
	group.SetLimit(Parallel)
	for _, dir := range dirs {
		group.Go(func() error { return SyncDir(dir) })
	}
	return group.Wait()
}

// Free returns how many bytes the running user can still write in dir.
func Free(dir string) (uint64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return st.Bavail * uint64(st.Bsize), nil
}

// Full reports whether err comes from a disk or a quota with no room left.
func Full(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func write(f *os.File, path string, r io.Reader) error {
	return step("write", path, func() error {
		_, err := io.Copy(f, r)
		return err
	})
}
