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
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/filehash"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
	"holdfast/internal/release/manifest"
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
	// SHA256 is empty if it is not known.
	SHA256 string
	// Earlier is the namesake that SealBeside has read, if any.
	Earlier filehash.File
	// Open gives a reader that fails at its end if the file has changed since it was sealed.
	Open func() (io.ReadCloser, error)
}

// Seal returns the source as it ships under the name version, sorted by path.
// It leaves judging the manifest to the program that will apply it, which may
// know fields that this one does not.
func Seal(ctx context.Context, source, version string) ([]File, error) {
	return SealBeside(ctx, source, version, "")
}

// SealBeside is Seal, and also reads each file's namesake in an earlier release, whose directory may be empty.
// That takes little more time, since files that are the same are hashed only once.
func SealBeside(ctx context.Context, source, version, earlier string) ([]File, error) {
	text, err := ReadManifest(source)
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
	alreadySealed := sums[RevisionName] != "" && !bytes.Contains(text, []byte(tagMark))
	if !alreadySealed {
		revision = cmp.Or(head(ctx, source), revision)
	}

	text = markLocked(source, fillTag(text, version))
	m, _ := Load(source, text)
	if m != nil && m.Unread != nil {
		return nil, report.BlameRelease(m.Unread)
	}
	found, err := walkAll(source, m)
	if err != nil {
		return nil, err
	}
	s := sealing{files: map[string]File{}, sums: sums}
	if m != nil {
		s.copyShipped(m)
	}
	if err := s.addAll(ctx, found.files, earlier); err != nil {
		return nil, err
	}
	s.generate(manifest.FileName, text)
	s.generate(RevisionName, []byte(cmp.Or(revision, noRevision)+"\n"))
	for name, data := range found.treeFiles() {
		s.generate(name, data)
	}
	if m != nil && tagOf(source, m) == "" {
		s.generate(tagName, []byte(version+"\n"))
	}
	if err := s.makePlain(ctx, &Release{Dir: source, Manifest: m}); err != nil {
		return nil, err
	}
	if needsFormatMark(source, m) {
		s.generate(formatName, []byte(formatText))
	}
	delete(s.sums, formatName)
	delete(s.sums, SumsName)
	s.generate(SumsName, formatSums(s.sums))
	byPath := func(a, b File) int { return strings.Compare(a.Path, b.Path) }
	return slices.SortedFunc(maps.Values(s.files), byPath), nil
}

// sealing is the release that Seal is making, and its checksum list.
type sealing struct {
	files map[string]File
	sums  map[string]string
}

// addAll takes in the files of the source, given the real path of each.
func (s sealing) addAll(ctx context.Context, files map[string]string, earlier string) (err error) {
	names := slices.Sorted(maps.Keys(files))
	paths := make([]filehash.Pair[string], len(names))
	for i, name := range names {
		paths[i].Source = files[name]
		if earlier != "" {
			paths[i].Copy = earlier + "/" + name
		}
	}
	for i, found := range filehash.Pairs(ctx, paths, FileLimit) {
		if err := ctx.Err(); err != nil {
			return err
		}
		f := found.Source
		real := paths[i].Source
		if f.SHA256 == "" {
			report.Step(ctx, "reading "+names[i], hashTimeout)
			if f, err = describe(real); err != nil {
				return err
			}
		}
		s.sums[names[i]] = f.SHA256
		s.files[names[i]] = File{
			Path:       names[i],
			Executable: f.Mode&0o100 != 0,
			Private:    f.Mode&0o004 == 0,
			Size:       f.Size,
			SHA256:     f.SHA256,
			Earlier:    found.Copy,
			Open:       func() (io.ReadCloser, error) { return openSealed(real, f.Size, f.SHA256) },
		}
	}
	return nil
}

// describe reads a file that filehash could not, and says what is wrong with it.
func describe(path string) (filehash.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return filehash.File{}, err
	}
	sum, err := HashFile(path)
	return filehash.File{SHA256: sum, Size: info.Size(), Mode: uint32(info.Mode().Perm())}, err
}

// generate adds a file that holdfast writes, in place of any that the source has.
func (s sealing) generate(name string, data []byte) {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	s.files[name] = File{Path: name, Size: int64(len(data)), Open: open}
	s.sums[name] = Hash(data)
}

func sourceSums(source string) (map[string]string, error) {
	name := filepath.Join(source, SumsName)
	data, err := durable.ReadKept(name, ListLimit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return ParseSums(name, data)
}

// Revision returns the commit that the release in dir was sealed from, or "" if that is not known.
func Revision(dir string) string {
	data, _ := durable.ReadFile(filepath.Join(dir, RevisionName), revisionLimit) // unreadable is unknown
	revision := strings.ToLower(textfile.Trim(data))
	// It becomes an argument of git's, so nothing but a commit's name gets through.
	if len(revision) < 7 || !isHex(revision) {
		return ""
	}
	return revision
}

// fillTag quotes a bare mark before it fills it, or YAML would read 1.10 as a number.
func fillTag(text []byte, version string) []byte {
	bare := regexp.MustCompile(`(?m)^(` + textfile.BOM + `?[ \t]*release_tag[ \t]*:[ \t]+)` + tagMark + `(\s|$)`)
	text = bare.ReplaceAll(text, []byte(`${1}"`+tagMark+`"${2}`))
	return bytes.ReplaceAll(text, []byte(tagMark), []byte(version))
}

// SameManifest reports whether sealing the manifest source, under some name, gives sealed.
func SameManifest(source, sealed []byte) bool {
	matches := func(text []byte) bool { return sameButForTag(text, sealed) }
	return matches(source) || slices.ContainsFunc(withLocked(source), matches)
}

func sameButForTag(source, sealed []byte) bool {
	if bytes.Equal(source, sealed) {
		return true
	}
	source = fillTag(source, tagMark)
	marks := bytes.Count(source, []byte(tagMark))
	start := bytes.Index(source, []byte(tagMark))
	if marks == 0 {
		return false
	}
	// Each mark was replaced by the same name, so the sizes tell how long that is.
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
	hasGrown := r.left < 0
	atEnd := r.left == 0 || errors.Is(err, io.EOF)
	differs := atEnd && hex.EncodeToString(r.hash.Sum(nil)) != r.sum
	if hasGrown || differs {
		err := fmt.Errorf("%s changed while the release was being read", r.name)
		return 0, report.Hint(err, "try again when nothing is writing to it")
	}
	return n, err
}
