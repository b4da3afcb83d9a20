package release

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"holdfast/internal/durable"
)

// Confine refuses a path that the manifest names, if a link makes it lead out of the release.
func (r *Release) Confine(name string) error {
	for part := path.Clean(name); part != "." && part != "/"; part = path.Dir(part) {
		info, err := os.Lstat(filepath.Join(r.Dir, part))
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			continue // whoever reads the path finds that it is missing
		}
		w := walker{source: r.Dir}
		if w.root, err = realDir(r.Dir); err == nil {
			_, err = w.follow(name, filepath.Join(r.Dir, name))
		}
		return err
	}
	return nil
}

// ReadFile reads a file whose name comes from a template or a value, and so may
// try to lead anywhere. It reads only what Seal would ship.
func (r *Release) ReadFile(name string, limit int64) ([]byte, error) {
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q leaves the release", name)
	}
	name = filepath.Clean(name)
	files, err := r.Files(name)
	if Absent(err) || err == nil && !slices.Equal(files, []string{name}) {
		return nil, fmt.Errorf("%s is not in the release: %w", name, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	return durable.ReadFile(filepath.Join(r.Dir, name), limit)
}
