package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/layout"
)

// notData lists what stays where it is at the top of a data directory, and so is in no copy.
var notData = []string{storeName, "lost+found", probeName}

// tree is one of the real directories of some data, less the names at its top that are no part of it.
type tree struct {
	dir  string
	skip []string
}

// treesOf gives each directory its tree. A disk that is mounted directly inside another of them is a tree of its own.
func treesOf(dirs []string) (trees []tree) {
	for _, dir := range dirs {
		skip := slices.Clone(notData)
		for _, other := range dirs {
			if filepath.Dir(other) == dir {
				skip = append(skip, filepath.Base(other))
			}
		}
		trees = append(trees, tree{dir, skip})
	}
	return trees
}

// dirsOf returns the real directories that a copy is of, given the first.
func (d *Data) dirsOf(dir string, c Copy) []string {
	dirs := []string{dir}
	for _, part := range c.Also {
		dirs = append(dirs, d.host.Path(part.Dir))
	}
	return dirs
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return layout.Within(path, dir) })
}

// walkAll visits all that is in the trees, in order, and passes over what is deleted meanwhile.
func walkAll(trees []tree, visit func(path string, st *syscall.Stat_t) error) error {
	for _, t := range trees {
		if err := walk(t.dir, t.skip, visit); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func walk(dir string, skip []string, visit func(path string, st *syscall.Stat_t) error) error {
	names, err := entries(dir, skip)
	for _, name := range names {
		var st syscall.Stat_t
		path := filepath.Join(dir, name)
		if syscall.Lstat(path, &st) != nil {
			continue
		}
		err := visit(path, &st)
		if err == nil && st.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			err = walk(path, nil, visit)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
	}
	return err
}

// entries returns the sorted names in a directory, less those to skip.
func entries(dir string, skip []string) ([]string, error) {
	names, err := someEntries(dir, -1)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(skip, name) }), err
}

func someEntries(dir string, most int) ([]string, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(most)
}

// holdsData reports whether a directory has anything in it that is not holdfast's or the filesystem's own.
func holdsData(dir string) bool {
	own := slices.Concat(notData, []string{labelFile, draftName})
	names, _ := someEntries(dir, len(own)+1)
	return slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(own, name) })
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// existing returns the nearest of path and the directories above it that exists.
func existing(path string) string {
	for {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
		path = filepath.Dir(path)
	}
}
