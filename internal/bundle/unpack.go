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
	"path/filepath"
	"runtime"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
)

const (
	blockSize    = 4 << 10 // what a filesystem spends on the smallest file
	paddingLimit = 1 << 20 // after the archive's last entry
	nameLimit    = 1 << 10
)

var errChanged = errors.New("the file changed while it was being read")

// entry is a file or directory of the archive.
type entry struct {
	io.Reader
	name string // clean, and inside the version
	dir  bool
	size int64
	perm fs.FileMode
}

// Unpack writes the program and the release into dir, which must exist and hold
// neither, and syncs them. On failure the caller removes dir.
func (b *Bundle) Unpack(ctx context.Context, dir string) error {
	if !Fits(b.Arch) {
		err := fmt.Errorf("%s: the bundle is for another architecture: it is for %s, and this host is %s", b.file.Name(), b.Arch, runtime.GOARCH)
		return report.Hint(err, "build it with a --program for %s", runtime.GOARCH)
	}
	made := map[string]bool{".": true}
	var mkdir func(name string) error
	mkdir = func(name string) error {
		if made[name] {
			return nil
		}
		made[name] = true
		if err := mkdir(path.Dir(name)); err != nil {
			return err
		}
		return durable.Mkdir(filepath.Join(dir, name), durable.Perm(0o755))
	}
	unpack := b.extract
	if b.base != "" {
		unpack = b.apply
	}
	err := unpack(ctx, dir, mkdir)
	for name := range made {
		if err == nil {
			err = durable.SyncDir(filepath.Join(dir, name))
		}
	}
	return err
}

func (b *Bundle) extract(ctx context.Context, dir string, mkdir func(name string) error) error {
	err := b.walk(ctx, func(e entry) error {
		if e.dir {
			return mkdir(e.name)
		}
		if err := mkdir(path.Dir(e.name)); err != nil || e.name == versionName {
			return err
		}
		return durable.Create(filepath.Join(dir, e.name), e, durable.Perm(e.perm))
	})
	if err != nil {
		return fmt.Errorf("unpack %s: %w", b.file.Name(), err)
	}
	return nil
}

// Tag returns the tag of the bundle's release, or "" if this program cannot read one.
func (b *Bundle) Tag(ctx context.Context) (tag string, err error) {
	err = b.walk(ctx, func(e entry) error {
		if e.name != path.Join(releaseName, manifest.FileName) {
			return nil
		}
		data, err := io.ReadAll(durable.Limit(e, e.name, manifest.SizeLimit))
		if m, _ := manifest.Parse(e.name, data); m != nil {
			tag = m.ReleaseTag
		}
		return err
	})
	return tag, err
}

// scan learns what the bundle holds, without writing any of it.
func (b *Bundle) scan(ctx context.Context) error {
	err := b.walk(ctx, func(e entry) (err error) {
		b.UnpackedSize += (e.size/blockSize + 1) * blockSize
		switch e.name {
		case versionName:
			text, err := io.ReadAll(durable.Limit(e, versionName, nameLimit))
			b.Version = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
			return err
		case programName:
			b.HasProgram = true
			b.Arch, err = archOf(e)
		default:
			b.HasRelease = b.HasRelease || !e.dir
		}
		return err
	})
	switch {
	case err != nil:
	case !layout.ValidName(b.Version):
		err = fmt.Errorf("not a bundle: its %s file is missing or holds no version name", versionName)
	case !b.HasProgram && !b.HasRelease:
		err = errors.New("the bundle holds neither a program nor a release")
	}
	if err == nil || ctx.Err() != nil || errors.Is(err, errChanged) {
		return err
	}
	return report.BlameRelease(report.Hint(err, "make bundles with: holdfast release build"))
}

// walk visits each entry, and stops at the first that does not belong in a bundle.
func (b *Bundle) walk(ctx context.Context, visit func(entry) error) error {
	return b.Read(ctx, func(r io.Reader) error {
		unzipped, err := gzip.NewReader(bufio.NewReaderSize(r, 64<<10))
		if err != nil {
			return fmt.Errorf("not a tar.gz archive: %w", err)
		}
		archive, seen := tar.NewReader(unzipped), tree{isDir: map[string]bool{".": true}}
		for {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				// Only its end holds gzip's checksum.
				_, err = io.Copy(io.Discard, durable.Limit(unzipped, "what follows the archive", paddingLimit))
				return err
			} else if err != nil {
				return fmt.Errorf("the archive is damaged or cut short: %w", err)
			}
			e, err := seen.admit(header)
			if e.Reader = archive; err == nil {
				err = visit(e)
			}
			if err != nil {
				return fmt.Errorf("entry %q: %w", header.Name, err)
			}
		}
	})
}

// tree is what an archive has held so far.
type tree struct {
	isDir   map[string]bool
	entries int
	size    int64
}

func (t *tree) admit(h *tar.Header) (entry, error) {
	e := entry{name: path.Clean(h.Name), dir: h.Typeflag == tar.TypeDir, size: h.Size, perm: 0o644}
	if h.Mode&0o100 != 0 || e.name == programName {
		e.perm = 0o755
	}
	belongs := strings.HasPrefix(e.name, releaseName+"/") ||
		e.dir && (e.name == "." || e.name == releaseName) || !e.dir && (e.name == versionName || e.name == programName)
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
	case !belongs:
		return e, fmt.Errorf("a bundle holds only %s, %s and %s/", versionName, programName, releaseName)
	case seen && (!wasDir || !e.dir):
		return e, errors.New("the archive holds that name twice")
	case e.size < 0 || e.size > SizeLimit-t.size:
		return e, &durable.LimitError{Name: "the unpacked bundle", Limit: SizeLimit}
	}
	t.isDir[e.name], t.size = e.dir, t.size+e.size
	for dir := path.Dir(e.name); !t.isDir[dir]; dir = path.Dir(dir) {
		if _, isFile := t.isDir[dir]; isFile {
			return e, fmt.Errorf("%q is a file, not a directory", dir)
		}
		t.isDir[dir] = true
	}
	if t.entries++; max(t.entries, len(t.isDir)) > entryLimit {
		return e, fmt.Errorf("the bundle has more than the limit of %d entries", entryLimit)
	}
	return e, nil
}
