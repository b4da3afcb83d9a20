package locks

import (
	"context"
	"fmt"
	"io"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/lockfile"
)

// WithPackages returns the sealed files of the source in dir, with every .deb that its locks name.
func WithPackages(ctx context.Context, dir string, files []release.File) ([]release.File, error) {
	all, err := lockfile.ReadAll(dir)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		err := fmt.Errorf("--offline carries the packages of a lock, and %s has none", dir)
		return nil, report.Hint(err, "make one with: holdfast lock %s --for SUITE/ARCH", report.Quote(dir))
	}
	carried := map[string]bool{}
	for _, f := range files {
		carried[f.Path] = true
	}
	isCarried := func(p lockfile.Package) bool { return carried[p.InRelease()] }
	packages := slices.DeleteFunc(lockfile.Files(all...), isCarried)
	cache, err := archive.UserCache()
	if err != nil {
		return nil, err
	}
	if err := cache.FetchLocked(ctx, packages); err != nil {
		return nil, err
	}
	for _, p := range packages {
		open := func() (io.ReadCloser, error) { return durable.Open(cache.Path(p.SHA256), p.Size) }
		files = append(files, release.File{Path: p.InRelease(), Size: p.Size, Open: open})
	}
	return files, nil
}
