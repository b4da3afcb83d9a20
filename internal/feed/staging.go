package feed

import (
	"context"
	"crypto/rand"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
)

// staging is a temporary directory in which a command makes the files that it will upload.
type staging struct {
	store feedstore.Store
	dir   string
	// given is the bundle that the command was given, or nil.
	given *bundle.Bundle
	// files are what there is to upload, by their names in the feed.
	files    map[string]feedstore.Content
	findings []report.Finding
}

func newStaging(store feedstore.Store) (*staging, error) {
	s := &staging{
		store: store,
		dir:   filepath.Join(os.TempDir(), "holdfast-"+rand.Text()),
		files: map[string]feedstore.Content{},
	}
	return s, durable.MkdirAll(s.dir, 0o700)
}

func (s *staging) close() { _ = durable.RemoveAll(s.dir) }

// addBundle adds a bundle to what is uploaded. In a feed whose key was rotated, it
// gets the current key's signature, since hosts may have dropped the one that built it.
func (s *staging) addBundle(ctx context.Context, d *draft, r Release, b *bundle.Bundle) (err error) {
	signature := b.Signature
	if d.chain.LeadsTo(d.Key.ID()) {
		signature, err = d.Key.SignBundle(ctx, b)
	}
	s.given = b
	s.files[r.file()] = feedstore.Content{Size: b.Size, SHA256: b.SHA256, Read: b.Read, Immutable: true}
	s.files[r.file()+bundle.SignatureSuffix] = feedstore.Bytes(signature)
	return err
}

// upload writes the files, but for those that the store is known to have.
func (s *staging) upload(ctx context.Context, have map[string]int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if size, there := have[name]; there && size == s.files[name].Size {
			continue
		}
		if err := s.store.Put(ctx, name, s.files[name]); err != nil {
			return err
		}
	}
	return nil
}

// use calls do with the bundle that a trusted index describes.
func (s *staging) use(ctx context.Context, r Release, do func(*bundle.Bundle) error) error {
	if s.given != nil && s.given.SHA256 == r.SHA256 {
		return do(s.given)
	}
	scratch := filepath.Join(s.dir, "fetched")
	if err := durable.MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	defer func() { _ = durable.RemoveAll(scratch) }()
	path, err := s.store.Fetch(ctx, r.file(), r.Size, scratch)
	if err != nil {
		return err
	}
	b, err := bundle.OpenHashed(ctx, path, r.SHA256)
	if err != nil {
		return renamed(err, path, s.store.String()+"/"+r.file())
	}
	defer b.Close()
	return do(b)
}

func (s *staging) sign(ctx context.Context, r Release, key bundle.SecretKey) (signature []byte, err error) {
	err = s.use(ctx, r, func(b *bundle.Bundle) (err error) {
		signature, err = key.SignBundle(ctx, b)
		return err
	})
	if err != nil {
		return nil, err
	}
	return signature, nil
}
