// Package feedstore is where a publisher keeps a feed's files: a directory, or a
// bucket of an S3-compatible store. It knows nothing of what the files mean.
//
// Writers take turns through Lock. As a second guard, against a writer that took
// no lock or lost it, Swap replaces a file only if it is still the one that was read.
package feedstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// lockWait is how long a writer waits for its turn.
const lockWait = 10 * time.Minute

// ErrChanged says that another writer came first.
var ErrChanged = errors.New("another writer changed it meanwhile")

// Store holds files under names such as "stable.index" and "bundles/NAME".
// An error for a file that is not there matches fs.ErrNotExist.
type Store interface {
	fmt.Stringer
	// Read returns a small file.
	Read(ctx context.Context, name string, limit int64) (File, error)
	// Fetch returns the path of a file on this machine. If it must download the file, it puts it into scratch.
	Fetch(ctx context.Context, name string, size int64, scratch string) (path string, err error)
	// List returns the size of each file in a directory, "" for the top, by its whole name.
	List(ctx context.Context, dir string) (map[string]int64, error)
	// Put writes a file, which appears whole or not at all.
	Put(ctx context.Context, name string, c Content) error
	// Swap replaces a file that caches may keep only briefly, if it still has the
	// given version. For "", it must not exist. Otherwise the error is ErrChanged.
	Swap(ctx context.Context, name string, data []byte, version string) error
	Delete(ctx context.Context, name string) error
	// Lock runs work while no other writer runs its own. With create, a directory that is missing is made.
	Lock(ctx context.Context, create bool, work func(context.Context) error) error
}

// File is a small file as it was read.
type File struct {
	Data []byte
	// Version is what Swap compares.
	Version string
}

// Content is a file to be written.
type Content struct {
	Size   int64
	SHA256 string
	// Read passes the bytes to use. It may be called more than once.
	Read func(ctx context.Context, use func(io.Reader) error) error
	// Immutable lets caches keep the file for ever. Without it they keep it for a day.
	Immutable bool
}

// Open returns the store at a directory's path, or at s3://BUCKET/PREFIX.
func Open(feed string) (Store, error) {
	scheme, place, isURL := strings.Cut(feed, "://")
	if isURL && strings.EqualFold(scheme, "s3") {
		return openBucket(place)
	}
	if isURL || feed == "" || strings.HasPrefix(strings.ToLower(feed), "s3:") {
		// A slash too few must not publish into a directory named "s3:".
		return nil, ErrNoStore
	}
	return Dir(feed), nil
}

// ErrNoStore is Open's error for a name that is of neither kind.
var ErrNoStore = errors.New("the feed must be a directory or s3://BUCKET/PREFIX")
