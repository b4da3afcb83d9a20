package box

import (
	"path/filepath"

	"holdfast/internal/base/durable"
)

// File is a file that a host has from its first boot.
type File struct {
	Path string
	Data []byte
	// Program makes it executable, and Private keeps it from all but root.
	Program, Private bool
}

// Give adds files to a host that has not booted yet. Each takes the place of the base's own.
func (h *Host) Give(files ...File) error {
	for _, f := range files {
		// The base may lead there through a link, which a directory of the same name would hide.
		dir, err := filepath.Rel(h.config.Base.Dir, Inside(h.config.Base.Dir, filepath.Dir(f.Path)))
		if err != nil {
			return err
		}
		path := filepath.Join(h.dir, "upper", dir, filepath.Base(f.Path))
		switch {
		case f.Program:
			err = durable.WriteWithDirs(path, f.Data, 0o755)
		case f.Private:
			err = durable.WriteWithDirs(path, f.Data, 0o600)
		default:
			err = durable.WriteWithDirs(path, f.Data, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
