// Package release reads a release directory, and seals a source into one.
//
// A source is a manifest with its files. Sealing fills in the tag and adds
// REVISION (the git commit, or "unknown") and SHA256SUMS. A source may also
// keep history.json, the hash of every version that each of its files has had.
//
// A sealed release holds only regular files, so nothing in it can lead anywhere else.
// The links and empty directories that a surface copies are listed in files; see treeName.
package release

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
)

// The files that describe a release, beside its manifest.
const (
	SumsName     = "SHA256SUMS"
	RevisionName = "REVISION"
	HistoryName  = "history.json"
	// tagName holds the tag of a release whose manifest has no release_tag.
	tagName = "RELEASE_TAG"
)

// Limits on a release.
const (
	FileLimit = 4 << 30
	// ListLimit bounds a checksum list or a history.
	ListLimit = 64 << 20
	// entryLimit also ends a walk that links to directories have multiplied.
	entryLimit = 1_000_000
)

// Release is a directory with a sound manifest.
type Release struct {
	// Dir is absolute.
	Dir string
	// Tag is empty until the source is sealed.
	Tag      string
	Manifest *manifest.Manifest
	// Findings are the manifest's warnings.
	Findings []report.Finding

	// firstFormat is nil until IsFirstFormat has looked.
	firstFormat *bool
	// links holds the links in the directories that isLink has listed.
	listed, links map[string]bool
}

// Open reads the manifest in dir, and nothing else.
func Open(dir string) (*Release, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	data, err := ReadManifest(dir)
	if err != nil {
		return nil, err
	}
	m, findings := Load(dir, data)
	if err := report.Err(findings); err != nil {
		return nil, report.BlameRelease(err)
	}
	return &Release{Dir: dir, Tag: tagOf(dir, m), Manifest: m, Findings: findings}, nil
}

// Tag returns the tag of the release in dir, or "". It looks past a manifest's
// faults: that may have fields which only its own program knows.
func Tag(dir string) string {
	data, _ := ReadManifest(dir)
	m, _ := manifest.Parse(manifest.FileName, data)
	return tagOf(dir, m)
}

func tagOf(dir string, m *manifest.Manifest) string {
	if m == nil || strings.Contains(m.ReleaseTag, tagMark) {
		return ""
	}
	if m.ReleaseTag != "" {
		return m.ReleaseTag
	}
	data, _ := durable.ReadFile(filepath.Join(dir, tagName), revisionLimit) // a source has none
	return strings.TrimSpace(string(data))
}

// ReadManifest returns the text of the manifest in dir.
func ReadManifest(dir string) ([]byte, error) {
	if err := RefuseManifest(dir); err != nil {
		return nil, err
	}
	data, err := durable.ReadFile(filepath.Join(dir, manifest.FileName), manifest.SizeLimit)
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if errors.Is(err, fs.ErrNotExist) {
		const next = "a release is a directory with a %s; start one with: holdfast init DIR"
		err = report.Hint(err, next, manifest.FileName)
	}
	return data, report.BlameRelease(err)
}

// RefuseManifest returns an error if a path that should be a release or a bundle is a manifest.
func RefuseManifest(given string) error {
	if filepath.Base(given) != manifest.FileName {
		return nil
	}
	if info, err := os.Stat(given); err != nil || info.IsDir() {
		return nil //nolint:nilerr // whoever opens it reports that
	}
	err := fmt.Errorf("%s is only the manifest of a release", given)
	return report.Hint(err, "give its directory: %s", report.Quote(filepath.Dir(given)))
}

// Describes reports whether name is one of the files that holdfast itself writes about a release.
func Describes(name string) bool {
	switch name {
	case SumsName, RevisionName, HistoryName, tagName, formatName:
		return true
	}
	return path.Base(name) == treeName
}

// Hash returns the SHA-256 of data, as checksum lists and histories spell it.
func Hash(data []byte) string {
	sum := sha256.Sum256(data)
	return string(hex.AppendEncode(make([]byte, 0, 2*sha256.Size), sum[:]))
}

// HashReader is Hash of a stream.
func HashReader(r io.Reader) (string, error) {
	h := sha256.New()
	_, err := io.Copy(h, r)
	return hex.EncodeToString(h.Sum(nil)), err
}

// HashFile is Hash of a regular file.
func HashFile(path string) (string, error) {
	f, err := durable.Open(path, FileLimit)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return HashReader(f)
}

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

func isHash(s string) bool { return len(s) == 2*sha256.Size && isHex(s) }

// Absent reports whether err says that there is nothing at a path.
func Absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

// List spells paths for a message, and only counts them past the first twenty.
func List(names []string) string {
	const shown = 20
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
