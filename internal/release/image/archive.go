package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"

	"holdfast/internal/base/durable"
)

const (
	// SizeLimit bounds an archive, both as it is and with nothing in it compressed.
	SizeLimit = 4 << 30
	fileLimit = 10_000
	// documentLimit bounds one of the JSON files that describe the images, and documentsLimit all of them.
	documentLimit  = 4 << 20
	documentsLimit = 32 << 20
	// magicSize is how much of a file shows its format.
	magicSize = 4
)

// ErrUnsound marks what is wrong with an archive itself, and not with reading it.
var ErrUnsound = errors.New("it is not a whole archive of images")

func unsoundf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnsound, fmt.Sprintf(format, args...))
}

// Archive is a file of images.
type Archive struct {
	Images []Image

	path  string
	files map[string]*file
	// plain is cleared by anything that is compressed, and by a layout other than Docker's own.
	plain bool
}

// file is one entry of an archive.
type file struct {
	// link is the entry that this one leads to, if it is a link.
	link string
	// size is that of its content. For a compressed one, it is known only once that has been measured.
	size       int64
	compressed bool
	// document is the content, if it may be JSON.
	document []byte
}

// Read finds the images in an archive. Unless the whole file is compressed, it skips over their layers.
func Read(name string) (*Archive, error) {
	a := &Archive{path: name, files: map[string]*file{}, plain: true}
	kept := 0
	compressed, err := a.walk(func(h *tar.Header, content io.Reader) (err error) {
		if len(a.files) >= fileLimit {
			return unsoundf("it has more than the limit of %d files", fileLimit)
		}
		f, err := readFile(h, content)
		a.files[path.Clean(h.Name)] = f
		kept += len(f.document)
		if kept > documentsLimit {
			return unsoundf("its JSON files are larger than the limit of %s", durable.Size(documentsLimit))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	a.plain = !compressed
	if err := a.findImages(); err != nil {
		return nil, err
	}
	return a, nil
}

// IsPlain reports whether the archive is in the plain form already.
func (a *Archive) IsPlain() bool { return a.plain }

func readFile(h *tar.Header, content io.Reader) (*file, error) {
	switch h.Typeflag {
	case tar.TypeSymlink:
		return &file{link: path.Join(path.Dir(path.Clean(h.Name)), h.Linkname)}, nil
	case tar.TypeLink:
		return &file{link: path.Clean(h.Linkname)}, nil
	}
	head := make([]byte, min(magicSize, h.Size))
	_, err := io.ReadFull(content, head)
	f := &file{size: h.Size, compressed: isGzip(head) || isZstd(head)}
	mayBeJSON := bytes.ContainsAny(head, "{[") && h.Size <= documentLimit
	if err == nil && mayBeJSON {
		f.document, err = io.ReadAll(io.MultiReader(bytes.NewReader(head), content))
	}
	return f, damaged(err)
}

// walk visits each entry, and reports whether the archive as a whole is compressed.
func (a *Archive) walk(visit func(*tar.Header, io.Reader) error) (compressed bool, err error) {
	f, err := durable.Open(a.path, SizeLimit)
	if err != nil {
		return false, err
	}
	defer f.Close()
	head := make([]byte, magicSize)
	_, _ = f.ReadAt(head, 0) // the reader of the archive says what is wrong with a shorter file
	compressed = isGzip(head) || isZstd(head)
	var stream io.Reader = f // which can seek
	if compressed {
		unpacked, err := unpack(f)
		if err != nil {
			return true, err
		}
		defer unpacked.Close()
		stream = durable.Limit(unpacked, "the unpacked archive", SizeLimit)
	}
	archive := tar.NewReader(stream)
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return compressed, nil
		}
		if err != nil {
			return compressed, damaged(err)
		}
		if err := visit(h, archive); err != nil {
			return compressed, err
		}
	}
}

// resolve returns the name of the entry that holds a file's content. Docker links a layer that two images share.
func (a *Archive) resolve(name string) (string, error) {
	const linkLimit = 8
	target := path.Clean(name)
	for range linkLimit {
		f := a.files[target]
		if f == nil {
			break
		}
		if f.link == "" {
			return target, nil
		}
		target = f.link
	}
	return "", unsoundf("it lacks %.100q, so it may be cut short", name)
}
