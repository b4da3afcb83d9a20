package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Rename moves a file or directory, replacing any file at to.
func Rename(from, to string) error {
	return between("rename", from, to, unix.Renameat)
}

// Link gives the file at from a second name.
func Link(from, to string) error {
	return between("link", from, to, func(fromDir int, fromName string, toDir int, toName string) error {
		return unix.Linkat(fromDir, fromName, toDir, toName, 0)
	})
}

// LinkAll gives files of one directory the same names in another. It returns how many it has linked.
func LinkAll(fromDir, toDir string, names []string) (linked int, err error) {
	err = step("link", toDir, func() error {
		return inDir(fromDir, "link", toDir, func(from int) error {
			return inDir(toDir, "link", toDir, func(to int) error {
				for _, name := range names {
					if err := unix.Linkat(from, name, to, name, 0); err != nil {
						return err
					}
					linked++
				}
				return nil
			})
		})
	})
	return linked, err
}

// Symlink makes path a symbolic link to target.
func Symlink(target, path string) error {
	return at("symlink", path, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// Remove unlinks a file. One that is already gone is no error.
func Remove(path string) error { return unlink("remove", path, 0) }

// RemoveDir removes an empty directory. One that is already gone is no error.
func RemoveDir(path string) error { return unlink("remove-dir", path, unix.AT_REMOVEDIR) }

func unlink(op, path string, flags int) error {
	err := at(op, path, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Mkdir makes one directory.
func Mkdir(path string, a Attrs) error {
	return at("mkdir", path, func(dir int, name string) error {
		if err := unix.Mkdirat(dir, name, a.Mode); err != nil {
			return err
		}
		return applyToDir(dir, name, a)
	})
}

// at takes one step on a name, relative to its opened directory.
func at(op, path string, do func(dir int, name string) error) error {
	return step(op, path, func() error {
		return inDir(filepath.Dir(path), op, path, func(dir int) error { return do(dir, filepath.Base(path)) })
	})
}

func between(op, from, to string, do func(fromDir int, fromName string, toDir int, toName string) error) error {
	return at(op, to, func(toDir int, toName string) error {
		if filepath.Dir(from) == filepath.Dir(to) {
			return do(toDir, filepath.Base(from), toDir, toName)
		}
		fromDir, err := openDir(filepath.Dir(from))
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fromDir) }()
		return do(fromDir, filepath.Base(from), toDir, toName)
	})
}

func inDir(dir, op, path string, do func(dir int) error) error {
	fd, err := openDir(dir)
	if err == nil {
		err = do(fd)
		_ = unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}

// RemoveIfThere is Remove, but it looks first, because on a read-only disk even removing nothing fails.
func RemoveIfThere(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return Remove(path)
}

// SetDirAttrs gives a directory an owner and a mode, and syncs it.
func SetDirAttrs(path string, a Attrs) error {
	if err := at("set-attrs", path, func(dir int, name string) error { return applyToDir(dir, name, a) }); err != nil {
		return err
	}
	return SyncDir(path)
}

func applyToDir(dir int, name string, a Attrs) error {
	fd, err := unix.Openat(dir, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(a.apply(fd), unix.Close(fd))
}

// OwnLink gives a symbolic link itself the owner in a.
func OwnLink(path string, a Attrs) error {
	return at("own-link", path, func(dir int, name string) error {
		return unix.Fchownat(dir, name, a.UID, a.GID, unix.AT_SYMLINK_NOFOLLOW)
	})
}
