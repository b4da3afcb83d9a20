package overrides

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"holdfast/internal/base/durable"
	"holdfast/internal/release"
)

// source is a release source that someone else may own. It is read through an
// os.Root, so that a link in it cannot have root copy out a file from elsewhere.
type source struct {
	*os.Root
}

func (src source) open(name string) (*os.File, error) {
	f, err := src.openRegular(name)
	if err == nil {
		return f, nil
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return nil, &fs.PathError{Op: "read", Path: filepath.Join(src.Name(), name), Err: err}
}

func (src source) openRegular(name string) (*os.File, error) {
	f, err := durable.OpenIn(src.Root, name)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = durable.ErrNotRegular
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func (src source) read(name string) ([]byte, error) {
	f, err := src.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(durable.Limit(f, f.Name(), SizeLimit))
}

// hash returns "" with an error.
func (src source) hash(name string) (string, error) {
	f, err := src.open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum, err := release.HashReader(durable.Limit(f, f.Name(), release.FileLimit))
	if err != nil {
		return "", err
	}
	return sum, nil
}

// list returns the files below dir, but for git's, and a difference for each directory that cannot be listed.
func (src source) list(dir string) (names []string, unlisted []difference) {
	_ = fs.WalkDir(src.FS(), path.Clean(dir), func(name string, e fs.DirEntry, err error) error {
		if release.Absent(err) {
			return nil
		}
		switch {
		case err != nil:
			unlisted = append(unlisted, difference{name: name + "/", err: fmt.Errorf("%s: %w", src.Name(), err)})
		case e.IsDir() && e.Name() == ".git":
			return fs.SkipDir
		case !e.IsDir() && e.Name() != ".git":
			names = append(names, name)
		}
		return nil
	})
	return names, unlisted
}
