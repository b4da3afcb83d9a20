package release

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"holdfast/internal/durable"
)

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
