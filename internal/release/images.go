package release

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"holdfast/internal/release/image"
)

// makePlain has each archive of images ship in the plain form. Otherwise one changed file in a compressed
// layer would put the whole layer into a delta. An archive that is unsound ships as it is, for lint to refuse.
func (s sealing) makePlain(ctx context.Context, source *Release) error {
	if source.Manifest == nil {
		return nil
	}
	for _, surface := range source.Manifest.Surfaces {
		name := surface.Archive()
		if _, ships := s.files[name]; !ships {
			continue
		}
		archive, err := image.Read(source.Path(name))
		if err == nil && !archive.IsPlain() {
			err = s.addPlain(ctx, name, archive)
		}
		if err != nil && !errors.Is(err, image.ErrUnsound) {
			return fmt.Errorf("%s: %w", source.Path(name), err)
		}
	}
	return nil
}

func (s sealing) addPlain(ctx context.Context, name string, archive *image.Archive) error {
	plain, err := archive.Open(ctx, archive.Images)
	if err != nil {
		return err
	}
	defer plain.Close()
	sum := sha256.New()
	f := File{Path: name, Private: s.files[name].Private}
	if f.Size, err = io.Copy(sum, plain); err != nil {
		return err
	}
	// The reader checks each layer again, so it gives the same bytes or fails.
	f.Open = func() (io.ReadCloser, error) { return archive.Open(ctx, archive.Images) }
	s.files[name] = f
	s.sums[name] = hex.EncodeToString(sum.Sum(nil))
	return nil
}
