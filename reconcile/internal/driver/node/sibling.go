package node

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/release"
)

// Sibling names a hidden file beside path. The leading dot hides it from a
// glob, and the trailing tilde from programs that read a whole directory but
// skip editors' backups. The name is a hash, so that any target's fits.
func Sibling(path, role string) string {
	dir, name := filepath.Split(path)
	return dir + ".holdfast-" + release.Hash([]byte(name))[:16] + "-" + role + "~"
}

// Staged names the sibling that is to take a path's place.
func Staged(path string) string { return Sibling(path, "new") }

// IsSibling reports whether a name in a directory is that of a sibling.
func IsSibling(name string) bool {
	return strings.HasPrefix(name, ".holdfast-") && strings.HasSuffix(name, "~")
}

// RemoveSibling removes one of holdfast's own hidden files or directories, if it is there.
func RemoveSibling(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.IsDir() {
		return durable.RemoveAll(path)
	}
	return durable.RemoveIfThere(path)
}

// removeSiblingsIn takes out of a directory's copy what earlier rounds were keeping in it for an undo.
func removeSiblingsIn(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir || !IsSibling(entry.Name()) {
			return err
		}
		if err := RemoveSibling(path); err != nil || !entry.IsDir() {
			return err
		}
		return fs.SkipDir
	})
}
