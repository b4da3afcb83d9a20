package feedstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

// Dir is a Store in the directory at that path.
type Dir string

func (d Dir) String() string { return string(d) }

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// Read takes a file's hash for its version.
func (d Dir) Read(_ context.Context, name string, limit int64) (File, error) {
	data, err := durable.ReadFile(d.path(name), limit)
	if err != nil {
		return File{}, err
	}
	return File{data, release.Hash(data)}, nil
}

// Fetch returns the file's own path.
func (d Dir) Fetch(_ context.Context, name string, _ int64, _ string) (string, error) {
	return d.path(name), nil
}

// List takes a directory below the top that is missing for an empty one.
func (d Dir) List(_ context.Context, dir string) (map[string]int64, error) {
	entries, err := os.ReadDir(d.path(dir))
	mayBeMissing := dir != "" && errors.Is(err, fs.ErrNotExist)
	if err != nil && !mayBeMissing {
		return nil, err
	}
	files := map[string]int64{}
	for _, e := range entries {
		name := path.Join(dir, e.Name())
		info, err := os.Stat(d.path(name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			files[name] = info.Size()
		}
	}
	return files, nil
}

// Put writes and syncs a file.
func (d Dir) Put(ctx context.Context, name string, c Content) error {
	if err := durable.MkdirAll(filepath.Dir(d.path(name)), 0o755); err != nil {
		return err
	}
	return c.Read(ctx, func(r io.Reader) error { return durable.Replace(d.path(name), r, 0o644) })
}

// Swap relies on the lock to keep other writers out between its check and its write.
func (d Dir) Swap(ctx context.Context, name string, data []byte, version string) error {
	now, err := d.Read(ctx, name, math.MaxInt32)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if now.Version != version {
		return fmt.Errorf("%s: %w", d.path(name), ErrChanged)
	}
	return durable.WriteFile(d.path(name), data, 0o644)
}

// Delete removes a file, if it is there.
func (d Dir) Delete(_ context.Context, name string) error { return durable.Delete(d.path(name)) }

// Lock locks the directory itself, as every version of holdfast does.
func (d Dir) Lock(ctx context.Context, create bool, work func(context.Context) error) error {
	if create {
		if err := durable.MkdirAll(string(d), 0o755); err != nil {
			return err
		}
	}
	if _, err := os.Stat(string(d)); err != nil {
		return report.Hint(err, "start a feed with: holdfast release publish BUNDLE")
	}
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	unlock, err := durable.Lock(waiting, string(d))
	if err != nil {
		return err
	}
	defer unlock()
	return work(ctx)
}
