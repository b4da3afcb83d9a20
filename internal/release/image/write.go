package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// stallLimit is how long one piece of a layer may take to read or to pass on.
const stallLimit = 5 * time.Minute

// Verify reads every layer, and fails unless it is the one that its image names.
func (a *Archive) Verify(ctx context.Context) error {
	return a.measure(ctx, a.Images, func(*file) bool { return true })
}

// measure unpacks some of the layers of the images, to check them and to learn their sizes.
func (a *Archive) measure(ctx context.Context, images []Image, wanted func(*file) bool) error {
	var total int64
	return a.eachLayer(ctx, images, wanted, func(l layer, content io.Reader) error {
		size, err := io.Copy(io.Discard, content)
		if err != nil {
			return err
		}
		a.files[l.file].size = size
		a.files[l.file].compressed = false
		total += size
		if total > SizeLimit {
			return damaged(&durable.LimitError{Name: "the sum of its unpacked layers", Limit: SizeLimit})
		}
		return nil
	})
}

// Open returns an archive of some of the images in the plain form. The same images always give the same bytes.
// The reader ends in an error if a layer is not the one that its image names.
func (a *Archive) Open(ctx context.Context, images []Image) (io.ReadCloser, error) {
	if err := a.measure(ctx, images, func(f *file) bool { return f.compressed }); err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	go func() { w.CloseWithError(a.write(ctx, tar.NewWriter(w), images)) }()
	return r, nil
}

func (a *Archive) write(ctx context.Context, out *tar.Writer, images []Image) error {
	written := map[string]bool{}
	add := func(name string, size int64, content io.Reader) error {
		if written[name] {
			return nil
		}
		written[name] = true
		h := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)}
		if err := out.WriteHeader(h); err != nil {
			return err
		}
		_, err := io.Copy(out, content)
		return err
	}
	err := a.eachLayer(ctx, images, func(*file) bool { return true }, func(l layer, content io.Reader) error {
		return add(plainName(l.digest, ".tar"), a.files[l.file].size, content)
	})
	if err != nil {
		return err
	}
	var listings []listing
	for _, i := range images {
		l := listing{Config: plainName(i.Digest, ".json"), RepoTags: i.Tags, Layers: []string{}}
		for _, layer := range i.layers {
			l.Layers = append(l.Layers, plainName(layer.digest, ".tar"))
		}
		if err := add(l.Config, int64(len(i.config)), strings.NewReader(string(i.config))); err != nil {
			return err
		}
		listings = append(listings, l)
	}
	// It comes last, so that Docker loads nothing from a stream that has broken off.
	manifest, _ := json.Marshal(listings) // it holds only strings
	if err := add(dockerManifest, int64(len(manifest)), strings.NewReader(string(manifest))); err != nil {
		return err
	}
	return out.Close()
}

func plainName(digest, suffix string) string { return strings.TrimPrefix(digest, "sha256:") + suffix }

// eachLayer visits the wanted layers of the images, unpacked, in the order of the archive.
func (a *Archive) eachLayer(
	ctx context.Context, images []Image, wanted func(*file) bool, visit func(layer, io.Reader) error,
) error {
	digests := map[string]string{}
	for _, i := range images {
		for _, l := range i.layers {
			if earlier, seen := digests[l.file]; seen && earlier != l.digest {
				return unsoundf("its images disagree about the layer %.100q", l.file)
			}
			if wanted(a.files[l.file]) {
				digests[l.file] = l.digest
			}
		}
	}
	if len(digests) == 0 {
		return nil
	}
	_, err := a.walk(func(h *tar.Header, packed io.Reader) error {
		l := layer{file: path.Clean(h.Name), digest: digests[path.Clean(h.Name)]}
		if _, due := digests[l.file]; !due {
			return nil
		}
		delete(digests, l.file)
		content, err := unpack(packed)
		if err != nil {
			return err
		}
		defer content.Close()
		return visit(l, checked(ctx, l, durable.Limit(content, "an unpacked layer", SizeLimit)))
	})
	if err == nil && len(digests) > 0 {
		return errors.New("it changed while it was being read")
	}
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// checked returns a reader that fails at its end unless it has given the layer's content.
func checked(ctx context.Context, l layer, content io.Reader) io.Reader {
	sum := sha256.New()
	return readerFunc(func(p []byte) (int, error) {
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		report.Step(ctx, "reading an image", stallLimit)
		n, err := content.Read(p)
		sum.Write(p[:n])
		if err != io.EOF {
			return n, damaged(err)
		}
		if fmt.Sprintf("sha256:%x", sum.Sum(nil)) != l.digest {
			return n, unsoundf("the layer %.100q does not match its checksum", l.file)
		}
		return n, io.EOF
	})
}

// damaged takes a failure to read for the archive's fault, unless it comes from the disk. err may be nil.
func damaged(err error) error {
	_, fromDisk := errors.AsType[*fs.PathError](err)
	_, tooLarge := errors.AsType[*durable.LimitError](err)
	switch {
	case err == nil || fromDisk:
		return err
	case tooLarge:
		return unsoundf("%v", err)
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return unsoundf("it is cut short")
	}
	return unsoundf("it is damaged, or in another format (%v)", err)
}
