package bundle

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/release"
)

// Build writes a bundle at out, and its signature beside it. program is a path,
// or "". The same input gives the same bytes, of both.
func Build(ctx context.Context, out, version, program string, files []release.File, key SecretKey) error {
	entries := []release.File{versionEntry(version)}
	if program != "" {
		entry, err := programEntry(program)
		if err != nil {
			return err
		}
		entries = append(entries, entry)
	}
	for _, f := range files {
		f.Path = path.Join(releaseName, f.Path)
		entries = append(entries, f)
	}
	slices.SortFunc(entries, func(a, b release.File) int { return strings.Compare(a.Path, b.Path) })

	// What no host would unpack is refused before any of it is read.
	seen := newEntryChecker()
	for _, f := range entries {
		if _, err := seen.admit(header(f)); err != nil {
			return fmt.Errorf("%s: %w", f.Path, err)
		}
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(pack(w, entries)) }()
	stopWatching := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	defer stopWatching()
	signed, signature := key.signing(durable.Limit(r, out, SizeLimit), bundleComment(version))
	if err := durable.Replace(out, signed, 0o644); err != nil {
		return err
	}
	return durable.WriteFile(out+SignatureSuffix, signature(), 0o644)
}

func versionEntry(version string) release.File {
	text := version + "\n"
	open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }
	return release.File{Path: versionName, Size: int64(len(text)), Open: open}
}

func programEntry(program string) (release.File, error) {
	f, err := durable.Open(program, SizeLimit)
	if err != nil {
		return release.File{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		_, err = archOf(f)
	}
	if err != nil {
		return release.File{}, fmt.Errorf("%s: %w", program, err)
	}
	open := func() (io.ReadCloser, error) { return os.Open(program) }
	return release.File{Path: programName, Executable: true, Size: info.Size(), Open: open}, nil
}

// header records no owner, time or umask, which differ between builds.
func header(f release.File) *tar.Header {
	h := &tar.Header{Typeflag: tar.TypeReg, Name: f.Path, Size: f.Size, Mode: 0o644, ModTime: time.Unix(0, 0)}
	if f.Executable {
		h.Mode = 0o755
	}
	return h
}

func pack(w io.Writer, entries []release.File) error {
	buffered := bufio.NewWriterSize(w, 64<<10) // gzip writes a few hundred bytes at a time
	zipped := gzip.NewWriter(buffered)
	archive := tar.NewWriter(zipped)
	for _, f := range entries {
		if err := packFile(archive, f); err != nil {
			return fmt.Errorf("pack %s: %w", f.Path, err)
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	if err := zipped.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func packFile(archive *tar.Writer, f release.File) error {
	r, err := f.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	if err := archive.WriteHeader(header(f)); err != nil {
		return err
	}
	n, err := io.Copy(archive, r)
	grew := errors.Is(err, tar.ErrWriteTooLong)
	shrank := err == nil && n != f.Size
	if grew || shrank {
		return errChanged
	}
	return err
}
