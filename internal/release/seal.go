package release

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
)

const (
	tagMark       = "@RELEASE_TAG@"
	noRevision    = "unknown"
	revisionLimit = 4 << 10
	hashTimeout   = 10 * time.Minute
)

// File is one file of a sealed release.
type File struct {
	Path       string
	Executable bool
	// Private files are those that not everyone may read. A delivery from a directory keeps them so.
	Private bool
	Size    int64
	// Open gives a reader that fails at its end if the file has changed since it was sealed.
	Open func() (io.ReadCloser, error)
}

// Seal returns the source as it ships under the name version, sorted by path.
// It leaves judging the manifest to the program that will apply it, which may
// know fields that this one does not.
func Seal(ctx context.Context, source, version string) ([]File, error) {
	text, err := readManifest(source)
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, notUTF8(filepath.Join(source, manifest.FileName))
	}
	if _, err := ReadHistory(source); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// Entries for other names than the release's own vouch for downloads, so they stay.
	sums, err := sourceSums(source)
	if err != nil {
		return nil, err
	}
	revision := Revision(source)
	if sealed := sums[RevisionName] != "" && !bytes.Contains(text, []byte(tagMark)); !sealed {
		revision = cmp.Or(head(ctx, source), revision)
	}

	m, _ := manifest.Parse(manifest.FileName, fillTag(text, version))
	found, err := walk(source, m, ".")
	if err != nil {
		return nil, err
	}
	files := map[string]File{}
	for name, f := range found.files {
		report.Step(ctx, "reading "+name, hashTimeout)
		sum, err := HashFile(f.real)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		sums[name] = sum
		files[name] = File{
			Path:       name,
			Executable: f.info.Mode()&0o100 != 0,
			Private:    f.info.Mode()&0o004 == 0,
			Size:       f.info.Size(),
			Open:       func() (io.ReadCloser, error) { return openSealed(f.real, f.info.Size(), sum) },
		}
	}
	generate := func(name string, data []byte) {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		files[name], sums[name] = File{Path: name, Size: int64(len(data)), Open: open}, Hash(data)
	}
	generate(manifest.FileName, fillTag(text, version))
	generate(RevisionName, []byte(cmp.Or(revision, noRevision)+"\n"))
	for name, data := range found.treeFiles() {
		generate(name, data)
	}
	if m != nil && tagOf(source, m) == "" {
		generate(tagName, []byte(version+"\n"))
	}
	if needsFormatMark(source, m) {
		generate(formatName, []byte(formatText))
	}
	delete(sums, formatName)
	delete(sums, SumsName)
	generate(SumsName, formatSums(sums))
	return slices.SortedFunc(maps.Values(files), func(a, b File) int { return strings.Compare(a.Path, b.Path) }), nil
}

func sourceSums(source string) (map[string]string, error) {
	name := filepath.Join(source, SumsName)
	data, err := durable.ReadFile(name, ListLimit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return ParseSums(name, data)
}

// Revision returns the commit that the release in dir was sealed from, or "" if that is not known.
func Revision(dir string) string {
	data, _ := durable.ReadFile(filepath.Join(dir, RevisionName), revisionLimit) // unreadable is unknown
	revision := strings.ToLower(strings.TrimSpace(strings.TrimPrefix(string(data), byteOrderMark)))
	// It becomes an argument of git's, so nothing but a commit's name gets through.
	if len(revision) < 7 || !isHex(revision) {
		return ""
	}
	return revision
}

// fillTag quotes a bare mark before it fills it, or YAML would read 1.10 as a number.
func fillTag(text []byte, version string) []byte {
	bare := regexp.MustCompile(`(?m)^(\x{feff}?[ \t]*release_tag[ \t]*:[ \t]+)` + tagMark + `(\s|$)`)
	text = bare.ReplaceAll(text, []byte(`${1}"`+tagMark+`"${2}`))
	return bytes.ReplaceAll(text, []byte(tagMark), []byte(version))
}

// SameManifest reports whether sealing the manifest source, under some name, gives sealed.
func SameManifest(source, sealed []byte) bool {
	if bytes.Equal(source, sealed) {
		return true
	}
	source = fillTag(source, tagMark)
	marks, start := bytes.Count(source, []byte(tagMark)), bytes.Index(source, []byte(tagMark))
	if marks == 0 {
		return false
	}
	end := start + len(tagMark) + (len(sealed)-len(source))/marks
	if end <= start || end > len(sealed) || bytes.ContainsAny(sealed[start:end], " \n\"'") {
		return false
	}
	return bytes.Equal(fillTag(source, string(sealed[start:end])), sealed)
}

// sealedReader holds a file to the size and hash that the list was written with.
type sealedReader struct {
	io.ReadCloser
	name, sum string
	left      int64
	hash      hash.Hash
}

func openSealed(name string, size int64, sum string) (io.ReadCloser, error) {
	f, err := durable.Open(name, FileLimit)
	if err != nil {
		return nil, err
	}
	return &sealedReader{f, name, sum, size, sha256.New()}, nil
}

func (r *sealedReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.hash.Write(p[:n])
	r.left -= int64(n)
	if r.left < 0 || (r.left == 0 || errors.Is(err, io.EOF)) && hex.EncodeToString(r.hash.Sum(nil)) != r.sum {
		return 0, report.Hint(fmt.Errorf("%s changed while the release was being read", r.name), "try again when nothing is writing to it")
	}
	return n, err
}
