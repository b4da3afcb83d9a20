// Package release reads a release directory, and seals a source into one.
//
// A source is a manifest with its files. Sealing fills in the tag and adds
// REVISION (the git commit, or "unknown") and SHA256SUMS. A source may also
// keep history.json, the hash of every version that each of its files has had.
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
	"slices"
	"strings"
	"syscall"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/report"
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
}

// Open reads the manifest in dir, and nothing else.
func Open(dir string) (*Release, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	data, err := readManifest(dir)
	if err != nil {
		return nil, err
	}
	m, findings := manifest.Parse(filepath.Join(dir, manifest.FileName), data)
	if err := report.Err(findings); err != nil {
		return nil, report.BlameRelease(err)
	}
	return &Release{Dir: dir, Tag: tagOf(dir, m), Manifest: m, Findings: findings}, nil
}

// Tag returns the tag of the release in dir, or "". It looks past a manifest's
// faults: that may have fields which only its own program knows.
func Tag(dir string) string {
	data, _ := readManifest(dir)
	m, _ := manifest.Parse(manifest.FileName, data)
	return tagOf(dir, m)
}

func tagOf(dir string, m *manifest.Manifest) string {
	if m == nil || strings.Contains(m.ReleaseTag, tagMark) {
		return ""
	} else if m.ReleaseTag != "" {
		return m.ReleaseTag
	}
	data, _ := durable.ReadFile(filepath.Join(dir, tagName), revisionLimit) // a source has none
	return strings.TrimSpace(string(data))
}

func readManifest(dir string) ([]byte, error) {
	data, err := durable.ReadFile(filepath.Join(dir, manifest.FileName), manifest.SizeLimit)
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = report.Hint(err, "a release is a directory with a %s; start one with: holdfast init DIR", manifest.FileName)
	}
	return data, report.BlameRelease(err)
}

// Describes reports whether name is one of the files that holdfast itself writes about a release.
func Describes(name string) bool {
	return name == SumsName || name == RevisionName || name == HistoryName || name == tagName || name == formatName
}

// Files returns the release paths of the files below dir, sorted. They are the
// ones that Seal would ship, so a source and its release converge alike.
func (r *Release) Files(dir string) ([]string, error) {
	var names []string
	err := walk(r.Dir, dir, func(name, _ string, _ fs.FileInfo) { names = append(names, name) })
	slices.Sort(names)
	return names, err
}

// walk visits each regular file below dir, with its path in the source and its
// real one. It leaves out .git, and follows links that stay in the source.
func walk(source, dir string, visit func(name, real string, info fs.FileInfo)) error {
	root, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	seen := 0
	var descend func(name, real string, parents []string) error
	descend = func(name, real string, parents []string) error {
		if seen++; seen > entryLimit {
			return fmt.Errorf("%s holds more than the limit of %d files", source, entryLimit)
		}
		info, err := os.Lstat(real)
		if err == nil && (info.Mode()&fs.ModeSymlink != 0 || parents == nil) {
			if real, err = filepath.EvalSymlinks(real); err != nil {
				return fmt.Errorf("%s is a broken link: %w", filepath.Join(source, name), err)
			}
			if !layout.Within(real, root) || slices.Contains(strings.Split(real[len(root):], "/"), ".git") {
				return report.Hint(fmt.Errorf("%s is a link that leaves the release", filepath.Join(source, name)), "replace it with a copy of what it points to")
			}
			info, err = os.Lstat(real)
		}
		switch {
		case err != nil:
			return err
		case info.Mode().IsRegular():
			visit(name, real, info)
			return nil
		case !info.IsDir():
			return report.Hint(fmt.Errorf("%s is %w", filepath.Join(source, name), durable.ErrNotRegular), "a release holds only files and directories: remove it")
		case slices.Contains(parents, real):
			return report.Hint(fmt.Errorf("%s is a link to a directory that holds it", filepath.Join(source, name)), "remove the link")
		}
		entries, err := os.ReadDir(real)
		for _, e := range entries {
			if err == nil && e.Name() != ".git" {
				err = descend(path.Join(name, e.Name()), filepath.Join(real, e.Name()), append(parents, real))
			}
		}
		return err
	}
	return descend(path.Clean(dir), filepath.Join(root, dir), nil)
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
