// Package lockfile reads and writes a release's locks. A lock gives the version and the hash of each package
// for the hosts of one suite and architecture, and is the file locks/SUITE-ARCH.lock:
//
//	holdfast-lock 1
//	for bookworm/amd64
//	mirror deb URL bookworm main        a source, from the apt of the machine that made the lock
//	source deb URL bookworm main        or one that a person gave
//	installed NAME                      a package that some host has, and the release does not declare
//	package NAME VERSION ARCH SHA256 SIZE URL
//	  Depends: libc6 (>= 2.34)          the fields that apt needs, so that a host can plan with no mirror
//	older NAME VERSION ARCH SHA256 SIZE URL    a version that only an exact version in the manifest needs
//	end
//
// A lock is trusted because it is a part of a signed release. Whoever serves a .deb is not trusted.
package lockfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release/debname"
)

const (
	// Dir is the directory of a release that holds its locks.
	Dir = "locks"
	// SizeLimit bounds one lock.
	SizeLimit = 64 << 20
	// FeedDir is the directory of a feed that holds the packages of its releases.
	FeedDir = "debs"

	suffix = ".lock"
)

// Platform is a Debian release, by its codename, and an architecture as dpkg names it.
type Platform struct{ Suite, Arch string }

// ParsePlatform reads SUITE/ARCH.
func ParsePlatform(text string) (Platform, error) {
	suite, arch, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	architectures := []string{
		"amd64", "arm64", "armel", "armhf", "i386", "loong64", "mips64el", "mipsel", "ppc64el", "riscv64", "s390x",
	}
	switch {
	case suite == "" || strings.Trim(suite, "abcdefghijklmnopqrstuvwxyz") != "" || arch == "":
		return Platform{}, fmt.Errorf("%.60q is not a suite and an architecture, such as bookworm/amd64", text)
	case strings.HasSuffix(suite, "stable") || suite == "testing":
		return Platform{}, fmt.Errorf("hosts know their suite by its codename, such as bookworm, and not as %s", suite)
	case !slices.Contains(architectures, arch):
		const unknown = "%.60q is not one of Debian's architectures, which are %s"
		return Platform{}, fmt.Errorf(unknown, arch, strings.Join(architectures, ", "))
	}
	return Platform{suite, arch}, nil
}

func (p Platform) String() string { return p.Suite + "/" + p.Arch }

// Path returns the path of the platform's lock in a release.
func (p Platform) Path() string { return Dir + "/" + p.Suite + "-" + p.Arch + suffix }

// PlatformOf reports whether a path in a release is that of a lock, and whose.
func PlatformOf(name string) (Platform, bool) {
	p, err := ParsePlatform(strings.Replace(strings.TrimSuffix(path.Base(name), suffix), "-", "/", 1))
	return p, err == nil && p.Path() == name
}

// Lock is the content of one lock.
type Lock struct {
	Platform
	// Sources are lines of a sources.list. Given says that a person gave them, in the place of a machine's own.
	Sources []string
	Given   bool
	// Installed holds the names that are locked because hosts have those packages.
	Installed []string
	// Packages has one version of each package, and Older any others that the manifest asks for.
	Packages, Older []Package
}

// Package is one .deb.
type Package struct {
	// Name has ":ARCH" at its end only for a foreign architecture. Version is spelled as dpkg spells it.
	Name, Version, Arch string
	SHA256              string
	Size                int64
	// URL is where the file was when the lock was made.
	URL string
	// Fields holds lines of the package's control file, which may be indented. FieldNames lists them.
	Fields string
}

// FieldNames lists the fields of a control file that a lock keeps.
var FieldNames = []string{
	"Essential", "Protected", "Multi-Arch", "Pre-Depends", "Depends", "Provides", "Conflicts", "Breaks", "Replaces",
}

// Control returns the package's entry in a list of packages, without the fields that are about its file.
func (p Package) Control() string {
	base, _, _ := strings.Cut(p.Name, ":")
	return "Package: " + base + "\nVersion: " + p.Version + "\nArchitecture: " + p.Arch + "\n" + p.fieldLines("")
}

// Entry returns the package's whole entry in the list of a repository that has it at a path.
func (p Package) Entry(path string) string {
	return fmt.Sprintf("%sFilename: %s\nSize: %d\nSHA256: %s\n\n", p.Control(), path, p.Size, p.SHA256)
}

func (p Package) fieldLines(indent string) string {
	var text strings.Builder
	for line := range strings.Lines(p.Fields) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			text.WriteString(indent + line + "\n")
		}
	}
	return text.String()
}

// InFeed returns the package's name in a feed.
func (p Package) InFeed() string { return FeedDir + "/" + p.SHA256 + ".deb" }

// InRelease returns the path at which a release carries the package, if it does.
func (p Package) InRelease() string { return Dir + "/" + p.InFeed() }

// Files returns every .deb that the locks name, once.
func Files(locks ...*Lock) (files []Package) {
	seen := map[string]bool{}
	for _, l := range locks {
		for _, p := range slices.Concat(l.Packages, l.Older) {
			if !seen[p.SHA256] {
				seen[p.SHA256] = true
				files = append(files, p)
			}
		}
	}
	return files
}

// List returns the platforms for which the release in dir has a lock.
func List(dir string) (platforms []Platform, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, Dir))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	for _, entry := range entries {
		if p, ok := PlatformOf(Dir + "/" + entry.Name()); ok {
			platforms = append(platforms, p)
		}
	}
	return platforms, err
}

// Read returns one lock of the release in dir. What is wrong with its content is the release's fault.
func Read(dir string, p Platform) (*Lock, error) {
	name := filepath.Join(dir, p.Path())
	text, err := durable.ReadText(name, SizeLimit)
	if _, tooLarge := errors.AsType[*durable.LimitError](err); tooLarge || errors.Is(err, durable.ErrNotRegular) {
		return nil, report.BlameRelease(err)
	}
	if err != nil {
		return nil, err
	}
	return Parse(name, p, text)
}

// ReadAll returns every lock of the release in dir.
func ReadAll(dir string) (locks []*Lock, err error) {
	platforms, err := List(dir)
	if err != nil {
		return nil, err
	}
	for _, p := range platforms {
		l, err := Read(dir, p)
		if err != nil {
			return nil, err
		}
		locks = append(locks, l)
	}
	return locks, nil
}

// Lacks returns those of a manifest's packages, each NAME or NAME=VERSION, that the lock neither lists nor provides.
func (l *Lock) Lacks(wanted []string) (lacking []string) {
	listed := map[string]bool{}
	for _, p := range slices.Concat(l.Packages, l.Older) {
		listed[p.Name] = true
		listed[p.Name+"="+p.Version] = true
		for provided := range strings.SplitSeq(debname.Stanza(p.Control()).Field("Provides"), ",") {
			name, _, _ := strings.Cut(strings.TrimSpace(provided), " ")
			listed[name] = true
		}
	}
	for _, text := range wanted {
		w, err := debname.Parse(text)
		key := strings.TrimSuffix(strings.TrimSuffix(w.Name, ":"+l.Arch)+"="+w.Version, "=")
		if err == nil && !listed[key] {
			lacking = append(lacking, text)
		}
	}
	return lacking
}
