package bundle

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"holdfast/internal/base/durable"
)

// entry is a file or directory of the archive.
type entry struct {
	io.Reader
	name string // clean, and inside the version
	dir  bool
	size int64
	perm fs.FileMode
}

// walk visits each entry, and stops at the first that does not belong in a bundle.
func (b *Bundle) walk(ctx context.Context, visit func(entry) error) error {
	return b.Read(ctx, func(r io.Reader) error {
		unzipped, err := gzip.NewReader(bufio.NewReaderSize(r, 64<<10))
		if err != nil {
			return fmt.Errorf("not a tar.gz archive: %w", err)
		}
		archive := tar.NewReader(unzipped)
		seen := newEntryChecker()
		for {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				// Only its end holds gzip's checksum.
				_, err = io.Copy(io.Discard, durable.Limit(unzipped, "what follows the archive", paddingLimit))
				return err
			}
			if err != nil {
				return fmt.Errorf("the archive is damaged or cut short: %w", err)
			}
			e, err := seen.admit(header)
			if err == nil {
				e.Reader = archive
				err = visit(e)
			}
			if err != nil {
				return fmt.Errorf("entry %q: %w", header.Name, err)
			}
		}
	})
}

// entryChecker refuses the entries that do not belong in a bundle. It remembers what the archive has held so far.
type entryChecker struct {
	isDir   map[string]bool
	entries int
	size    int64
}

func newEntryChecker() *entryChecker { return &entryChecker{isDir: map[string]bool{".": true}} }

// belongs reports whether a bundle has a place for an entry of that name and type.
func (e entry) belongs() bool {
	if strings.HasPrefix(e.name, releaseName+"/") {
		return true
	}
	if e.dir {
		return e.name == "." || e.name == releaseName
	}
	return e.name == versionName || e.name == programName
}

func (t *entryChecker) admit(h *tar.Header) (entry, error) {
	e := entry{name: path.Clean(h.Name), dir: h.Typeflag == tar.TypeDir, size: h.Size, perm: 0o644}
	if h.Mode&0o100 != 0 || e.name == programName {
		e.perm = 0o755
	}
	wasDir, seen := t.isDir[e.name]
	switch {
	case h.Typeflag == tar.TypeSymlink || h.Typeflag == tar.TypeLink:
		return e, errors.New("it is a link, and a bundle holds only regular files and directories")
	case !e.dir && h.Typeflag != tar.TypeReg:
		return e, errors.New("it is not a regular file or a directory")
	case path.IsAbs(h.Name) || strings.Contains("/"+h.Name+"/", "/../"):
		return e, errors.New("it leaves the version")
	case len(h.Name) > nameLimit:
		return e, &durable.LimitError{Name: "its name", Limit: nameLimit}
	case !e.belongs():
		return e, fmt.Errorf("a bundle holds only %s, %s and %s/", versionName, programName, releaseName)
	case seen && (!wasDir || !e.dir):
		return e, errors.New("the archive holds that name twice")
	case e.size < 0 || e.size > SizeLimit-t.size:
		return e, &durable.LimitError{Name: "the unpacked bundle", Limit: SizeLimit}
	}
	t.isDir[e.name] = e.dir
	t.size += e.size
	for dir := path.Dir(e.name); !t.isDir[dir]; dir = path.Dir(dir) {
		if _, isFile := t.isDir[dir]; isFile {
			return e, fmt.Errorf("%q is a file, not a directory", dir)
		}
		t.isDir[dir] = true
	}
	t.entries++
	if t.entries > entryLimit || len(t.isDir) > entryLimit {
		return e, fmt.Errorf("the bundle has more than the limit of %d entries", entryLimit)
	}
	return e, nil
}
