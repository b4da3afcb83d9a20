package testkit

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Repository is a directory with small packages in it, laid out as Debian's archive is. It is not signed.
type Repository struct {
	t   testing.TB
	Dir string
	// lists holds the text of each suite's list of packages.
	lists map[string]string
}

// NewRepository makes a repository that has no suite yet.
func NewRepository(t testing.TB) *Repository {
	Need(t, "dpkg-deb", "apt-get")
	return &Repository{t: t, Dir: t.TempDir(), lists: map[string]string{}}
}

// Source returns the line of a sources.list for a suite.
func (r *Repository) Source(suite string) string {
	return "deb [trusted=yes] file:" + r.Dir + " " + suite + " main"
}

// Add builds a package with one file, adds it to a suite, and returns the path of its .deb.
// Each field is a line of its control file. The architecture is "all" unless one of them gives it.
func (r *Repository) Add(suite, name, version string, fields ...string) string {
	r.t.Helper()
	control := fmt.Sprintf("Package: %s\nVersion: %s\nMaintainer: tests\nDescription: a test\n", name, version)
	control += strings.Join(append(fields, ""), "\n")
	if !strings.Contains(control, "\nArchitecture: ") {
		control += "Architecture: all\n"
	}
	tree := r.t.TempDir()
	WriteTree(r.t, tree, map[string]string{"DEBIAN/control": control, "usr/share/" + name + "/version": version})
	path := fmt.Sprintf("pool/%s_%s_%x.deb", name, strings.ReplaceAll(version, ":", "%3a"), len(r.lists[suite]))
	deb := filepath.Join(r.Dir, path)
	Check(r.t, os.MkdirAll(filepath.Dir(deb), 0o755))
	Shell(r.t, `chmod -R 755 "$1"; dpkg-deb --root-owner-group -Zgzip --build "$1" "$2" >/dev/null`, tree, deb)
	content := Must(os.ReadFile(deb))
	const entry = "%sFilename: %s\nSize: %d\nSHA256: %x\n\n"
	r.lists[suite] += fmt.Sprintf(entry, control, path, len(content), sha256.Sum256(content))

	list := r.lists[suite]
	release := fmt.Sprintf("Origin: Debian\nSuite: %s\nCodename: %s\nComponents: main\n", suite, suite)
	release += "Date: Sat, 01 Jan 2022 00:00:00 UTC\nArchitectures: amd64 arm64 armhf i386\nSHA256:\n"
	files := map[string]string{}
	for _, arch := range []string{"amd64", "arm64", "armhf", "i386"} {
		name := "main/binary-" + arch + "/Packages"
		files[name] = list
		release += fmt.Sprintf(" %x %d %s\n", sha256.Sum256([]byte(list)), len(list), name)
	}
	files["Release"] = release
	WriteTree(r.t, filepath.Join(r.Dir, "dists", suite), files)
	return deb
}
