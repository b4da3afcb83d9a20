package release

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"holdfast/internal/base/durable"
)

// Confine refuses a path that the manifest names, if a link makes it lead out of the release.
func (r *Release) Confine(name string) error {
	for part := path.Clean(name); part != "." && part != "/"; part = path.Dir(part) {
		if !r.isLink(part) {
			continue
		}
		w, err := newWalker(r.Dir, r.Manifest, name)
		if err != nil {
			return err
		}
		_, err = w.follow(name, r.Path(name))
		return err
	}
	return nil
}

// isLink lists each directory once, which spares a quiet converge a system call for each template.
func (r *Release) isLink(name string) bool {
	dir := path.Dir(name)
	if r.listed == nil {
		r.listed = map[string]bool{}
		r.links = map[string]bool{}
	}
	if !r.listed[dir] {
		r.listed[dir] = true
		for _, e := range unsortedEntries(r.Path(dir)) {
			if e.Type() == fs.ModeSymlink {
				r.links[path.Join(dir, e.Name())] = true
			}
		}
	}
	return r.links[name]
}

// unsortedEntries returns nothing for a directory that cannot be read. Whoever reads a file in it reports that.
func unsortedEntries(dir string) []fs.DirEntry {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(-1)
	return entries
}

// ReadFile reads a file whose name comes from a template or a value, and so may
// try to lead anywhere. It reads only what Seal would ship.
func (r *Release) ReadFile(name string, limit int64) ([]byte, error) {
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q leaves the release", name)
	}
	name = filepath.Clean(name)
	files, err := r.Files(name)
	if err != nil && !Absent(err) {
		return nil, err
	}
	if err != nil || !slices.Equal(files, []string{name}) {
		return nil, fmt.Errorf("%s is not in the release: %w", name, fs.ErrNotExist)
	}
	return durable.ReadFile(r.Path(name), limit)
}
