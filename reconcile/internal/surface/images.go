package surface

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/host/docker"
	"holdfast/internal/release/image"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
)

// images wants each tag in an archive. The Data of each is the digest of its image, and the Source is the archive.
func images(_ context.Context, in *Inputs, s *manifest.Surface) (wants []driver.Want, err error) {
	if !in.System.Live() { // the root may be meant for a host of another architecture
		return []driver.Want{{Driver: manifest.Image, Target: manifest.Image + ":" + s.ID}}, nil
	}
	path := in.Release.Path(s.Archive())
	where := in.Release.Manifest.Where(s.Line) + ": " + s.Archive()
	archive, err := image.Read(path)
	if err != nil {
		if errors.Is(err, image.ErrUnsound) || errors.Is(err, fs.ErrNotExist) {
			err = report.BlameRelease(err)
		}
		return nil, driver.Final{Err: driver.Unavailable{Err: fmt.Errorf("%s: %w", where, err)}}
	}
	chosen, err := archive.For(docker.Platforms())
	if err != nil {
		err = fmt.Errorf("%s: %w", where, err)
		const next = "save the image for this host's architecture, or ship one archive for each, and choose with when"
		return nil, driver.Final{Err: report.BlameRelease(report.Hint(err, next))}
	}
	for _, tag := range slices.Sorted(maps.Keys(chosen)) {
		wants = append(wants, driver.Want{
			Driver: manifest.Image,
			Target: manifest.Image + ":" + tag,
			Data:   []byte(chosen[tag].Digest),
			Source: path,
		})
	}
	return wants, nil
}
