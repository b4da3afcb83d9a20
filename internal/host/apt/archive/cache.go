package archive

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release/lockfile"
)

// batchSize is how many packages one run of apt downloads, which keeps its command line short.
const batchSize = 200

// Cache is a directory of .deb files, each of which is named by its SHA-256. Any number of processes may share it.
type Cache string

// UserDir returns a directory for holdfast among the running user's caches.
func UserDir(name string) (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "holdfast", name), err
}

// UserCache returns the running user's cache.
func UserCache() (Cache, error) {
	dir, err := UserDir("debs")
	return Cache(dir), err
}

// Path returns where the cache keeps the .deb with a hash.
func (c Cache) Path(sha256 string) string { return filepath.Join(string(c), sha256+".deb") }

// Fetch sees to it that the cache has each package, with the right hash. It downloads what is missing,
// by the package's address alone, and with this machine's settings of apt. What did arrive stays after a failure.
func (c Cache) Fetch(ctx context.Context, packages []Package) error {
	seen := map[string]bool{}
	var missing []Package
	for _, p := range packages {
		if !seen[p.SHA256] && !matches(c.Path(p.SHA256), p) {
			missing = append(missing, p)
		}
		seen[p.SHA256] = true
	}
	var failure error
	for batch := range slices.Chunk(missing, batchSize) {
		failure = errors.Join(failure, c.download(ctx, batch))
	}
	return failure
}

// FetchLocked is Fetch for the packages of a lock.
func (c Cache) FetchLocked(ctx context.Context, locked []lockfile.Package) error {
	packages := make([]Package, len(locked))
	for i, p := range locked {
		packages[i] = Package{Name: p.Name, Version: p.Version, SHA256: p.SHA256, Size: p.Size, Repository: p.URL}
	}
	const hint = "if the source has dropped that version, renew the lock with: holdfast lock DIR"
	return report.Hint(c.Fetch(ctx, packages), hint)
}

func (c Cache) download(ctx context.Context, packages []Package) error {
	const helper = "/usr/lib/apt/apt-helper"
	if !durable.Exists(helper) {
		return errNoApt()
	}
	dir, err := filepath.Abs(filepath.Join(string(c), "partial-"+rand.Text()))
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	defer durable.RemoveAll(dir) //nolint:errcheck // only room is lost
	partial := Cache(dir)
	cmd := machine(helper, "-qq", "-o", "Acquire::Source-Symlinks=false", "download-file")
	cmd.Timeout = downloadTimeout
	for _, p := range packages {
		cmd.Args = append(cmd.Args, p.URL(), partial.Path(p.SHA256), "SHA256:"+p.SHA256)
	}
	failure := cmd.Run(ctx)
	var lacking []string
	for _, p := range packages {
		if !matches(partial.Path(p.SHA256), p) {
			lacking = append(lacking, p.Name+" "+p.Version)
		} else if err := durable.Rename(partial.Path(p.SHA256), c.Path(p.SHA256)); err != nil {
			return err
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	const named = 10
	if len(lacking) > named {
		lacking = append(lacking[:named], fmt.Sprintf("and %d more", len(lacking)-named))
	}
	return errors.Join(fmt.Errorf("no source gives %s with the right hash", strings.Join(lacking, ", ")), failure)
}

// matches reports whether a file is the package.
func matches(path string, p Package) bool {
	f, err := durable.Open(path, p.Size)
	if err != nil {
		return false
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == p.SHA256
}
