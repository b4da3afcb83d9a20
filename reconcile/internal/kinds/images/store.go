package images

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/base/stored"
	"holdfast/internal/host/docker"
	"holdfast/internal/release/image"
)

const (
	dirName    = "images"
	indexName  = "index.json"
	indexLimit = 16 << 20
	// headroom is what saving an image leaves free on the disk.
	headroom = 64 << 20
)

// store knows where each image can be had again without a network.
type store struct {
	Shipped []*shipped `json:"shipped,omitempty"`
	Saved   []saved    `json:"saved,omitempty"`

	host layout.Layout
	// found is the file as it was read, and written what it says now.
	found, written []byte
}

// shipped is an image that has come in an archive of a release.
type shipped struct {
	Digest string `json:"digest"`
	// ID is Docker's name for it, which is the digest only in the classic store.
	ID string `json:"id"`
	// Tags are those that holdfast has given it, and so takes away again.
	Tags []string `json:"tags,omitempty"`
	// Archives maps the directory of each release that needs it to the path of its archive.
	Archives map[string]string `json:"archives"`
}

// saved says that a service ran on an image under a release, and that the image is in a file.
type saved struct {
	Release string `json:"release"`
	Service string `json:"service"`
	// Reference is how the service named it, as docker.KeptKey spells that.
	Reference string `json:"reference"`
	ID        string `json:"id"`
}

// openStore takes a damaged file for an empty one.
func openStore(host layout.Layout) (*store, error) {
	data, err := durable.ReadFile(host.State(dirName, indexName), indexLimit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s := &store{}
	isUnusable := func(i *shipped) bool { return i == nil || i.Archives == nil }
	if data != nil && (json.Unmarshal(data, s) != nil || slices.ContainsFunc(s.Shipped, isUnusable)) {
		s = &store{}
	}
	s.host = host
	s.found = data
	s.written = s.encode()
	return s, nil
}

func (s *store) encode() []byte {
	data, _ := json.Marshal(s) // it holds only strings
	data = stored.KeepUnknown[store](s.found, data, "digest", "release", "service")
	return append(data, '\n')
}

// write stores what has changed.
func (s *store) write() error {
	data := s.encode()
	if bytes.Equal(data, s.written) {
		return nil
	}
	if err := durable.MkdirAll(s.host.State(dirName), 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(s.host.State(dirName, indexName), data, 0o600); err != nil {
		return err
	}
	s.written = data
	return nil
}

// find returns the shipped image that has a digest or an ID, or nil.
func (s *store) find(name string) *shipped {
	i := slices.IndexFunc(s.Shipped, func(i *shipped) bool { return i.Digest == name || i.ID == name })
	if i < 0 {
		return nil
	}
	return s.Shipped[i]
}

// idOf returns Docker's name for the image with a digest.
func (s *store) idOf(digest string) string {
	if i := s.find(digest); i != nil {
		return i.ID
	}
	return digest
}

// need notes that a release has an image in an archive.
func (s *store) need(digest, release, archive string) *shipped {
	i := s.find(digest)
	if i == nil {
		i = &shipped{Digest: digest, ID: digest, Archives: map[string]string{}}
		s.Shipped = append(s.Shipped, i)
	}
	i.Archives[release] = archive
	return i
}

func fileName(id string) string { return strings.TrimPrefix(id, "sha256:") + ".tar" }

func (s *store) file(id string) string { return s.host.State(dirName, fileName(id)) }

// bring makes sure that Docker has the image with a digest or an ID, and returns its ID.
func (s *store) bring(ctx context.Context, name string) (string, error) {
	id := s.idOf(name)
	present, err := docker.Inspect(ctx, id)
	if err != nil || present.ID != "" {
		return present.ID, err
	}
	ctx = report.During(ctx, "loading an image")
	err = fmt.Errorf("the host has no copy of the image %.19s", id)
	if f, missing := durable.Open(s.file(id), math.MaxInt64); missing == nil {
		defer f.Close()
		return docker.Load(ctx, f)
	}
	i := s.find(name)
	if i == nil {
		return "", err
	}
	for _, path := range i.Archives {
		if id, err = load(ctx, path, i.Digest); err == nil {
			i.ID = id
			return id, s.write()
		}
	}
	return "", err
}

// open returns an archive, and its image with a digest.
func open(path, digest string) (*image.Archive, image.Image, error) {
	archive, err := image.Read(path)
	if err != nil {
		return nil, image.Image{}, err
	}
	found, ok := archive.Find(digest)
	if !ok {
		return nil, found, fmt.Errorf("%s no longer has the image %.19s", path, digest)
	}
	return archive, found, nil
}

// load gives Docker one image of an archive. It moves no tag, so nothing that runs can notice.
func load(ctx context.Context, path, digest string) (string, error) {
	archive, found, err := open(path, digest)
	if err != nil {
		return "", err
	}
	found.Tags = nil
	plain, err := archive.Open(ctx, []image.Image{found})
	if err != nil {
		return "", err
	}
	defer plain.Close()
	return docker.Load(ctx, plain)
}

// save writes an image of Docker's to a file, unless that has been done. It reports false if the image
// is gone, as it can be from under a running container.
func (s *store) save(ctx context.Context, id string) (isSaved bool, err error) {
	if durable.Present(s.file(id)) {
		return true, nil
	}
	found, err := docker.Inspect(ctx, id)
	if err != nil || found.ID == "" {
		return false, err
	}
	dir := s.host.State(dirName)
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return false, err
	}
	need := uint64(found.Size + headroom)
	if free, err := durable.Free(dir); err == nil && free < need {
		err := fmt.Errorf("no room in %s: it takes %d MiB, and %d MiB are free", dir, need>>20, free>>20)
		return false, report.Hint(err, "free some space on that disk")
	}
	write := func(r io.Reader) error { return durable.Replace(s.file(id), r, 0o600) }
	err = docker.Save(report.During(ctx, "saving an image"), id, write)
	return err == nil, err
}
