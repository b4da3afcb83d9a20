package reconcile

import (
	"context"
	"io"

	"holdfast/internal/manifest"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/txn"
)

// File is one file as a converge would write it.
type File struct {
	Surface string
	// Path is where it goes, as the host sees it.
	Path string
	// Private content holds a secret or an override.
	Private bool
	// Open gives the content. It fails for a file that has yet to be downloaded.
	Open func() (io.ReadCloser, error)
}

// Render returns the files of a release with this host's values and overrides.
// It compares nothing with the host, and changes nothing.
func Render(ctx context.Context, o Options) ([]File, error) {
	var files []File
	_, err := look(ctx, o, func(p *plan) {
		p.render = func(s *manifest.Surface, w surface.Want) {
			if w.Open == nil {
				w.Open = txn.Bytes(append([]byte(nil), w.Data...))
			}
			if w.Driver == txn.File {
				files = append(files, File{Surface: s.ID, Path: w.Target, Private: w.Private, Open: w.Open})
			}
		}
	})
	return files, err
}
