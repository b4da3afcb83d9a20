package release

import (
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
)

const plainManifest = "manifest_version: 1\nrelease_tag: \"@RELEASE_TAG@\"\nsurfaces: []\n"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSource(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"manifest.yaml": plainManifest})
	testkit.WriteTree(t, dir, files)
	return dir
}

// seal writes the sealed source to a new directory.
func seal(t *testing.T, source, version string) string {
	t.Helper()
	files, err := Seal(t.Context(), source, version)
	must(t, err)
	if !slices.IsSortedFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) }) {
		t.Error("the files are not sorted")
	}
	dir := t.TempDir()
	for _, f := range files {
		r, err := f.Open()
		must(t, err)
		data, err := io.ReadAll(r)
		must(t, err)
		must(t, r.Close())
		if int64(len(data)) != f.Size || f.Executable != strings.HasPrefix(string(data), "#!") {
			t.Errorf("%s holds %q, but is described as %+v", f.Path, data, f)
		}
		testkit.WriteTree(t, dir, map[string]string{f.Path: string(data)})
	}
	return dir
}

func TestOpenBlamesTheReleaseForItsManifest(t *testing.T) {
	for _, dir := range []string{t.TempDir(), newSource(t, map[string]string{"manifest.yaml": "surfaces: {"})} {
		_, err := Open(dir)
		if testkit.WantError(t, err, filepath.Join(dir, "manifest.yaml")); !report.ReleaseAtFault(err) {
			t.Errorf("%v is not the release's fault", err)
		}
	}
	if r, err := Open(newSource(t, nil)); err != nil || r.Tag != "" {
		t.Errorf("a source has the tag %q, %v", r.Tag, err)
	}
}

func TestSealKeepsAnyVersionNameAsText(t *testing.T) {
	for _, spelling := range []string{`"@RELEASE_TAG@"`, `'@RELEASE_TAG@'`, "@RELEASE_TAG@", "@RELEASE_TAG@ # filled in\r"} {
		text := "manifest_version: 1\nrelease_tag: " + spelling + "\nsurfaces: []\n"
		source := newSource(t, map[string]string{"manifest.yaml": text})
		for _, version := range []string{"1.10", "1e3", "true", "null", "0x1F", "2026-01-02", "1.0~rc1+b"} {
			dir := seal(t, source, version)
			r, err := Open(dir)
			if must(t, err); r.Tag != version {
				t.Errorf("%s: sealed as %s, read as %s", spelling, version, r.Tag)
			}
			sealed := testkit.ReadTree(t, dir)["manifest.yaml"]
			if !SameManifest([]byte(text), []byte(sealed)) || SameManifest([]byte(text), []byte(sealed+"#")) {
				t.Errorf("%s: SameManifest is wrong about %q", spelling, sealed)
			}
		}
	}
}

func TestSealListsItsOwnFilesAndKeepsDownloads(t *testing.T) {
	testkit.Need(t, "sha256sum")
	source := newSource(t, map[string]string{
		"a": "a", "bin/probe": "#!/bin/sh\n", "odd\\name\n": "b", " spaced ": "b", "*star": "", "sub/.git/config": "x",
		SumsName: sumB + "  a\r\n" + sumB + " *tool.tar.gz\r\n",
	})
	must(t, os.Symlink("a", filepath.Join(source, "link")))
	must(t, os.Symlink("bin", filepath.Join(source, "sbin")))
	dir := seal(t, source, "1")
	got := testkit.ReadTree(t, dir)
	want := []string{" spaced ", "*star", "REVISION", "SHA256SUMS", "a", "bin/probe", "link", "manifest.yaml", "odd\\name\n", "sbin/probe"}
	if names := slices.Sorted(maps.Keys(got)); !slices.Equal(names, want) {
		t.Errorf("shipped %q", names)
	}
	sums, err := ParseSums(SumsName, []byte(got[SumsName]))
	if err != nil || sums["a"] != sumA || sums["tool.tar.gz"] != sumB || len(sums) != len(want) {
		t.Errorf("listed %q, %v", sums, err)
	}
	check := exec.Command("sha256sum", "--check", "--strict", "--ignore-missing", SumsName)
	check.Dir = dir
	if out, err := check.CombinedOutput(); err != nil || strings.Count(string(out), ": OK") != len(want)-1 {
		t.Errorf("sha256sum: %v\n%s", err, out)
	}
	if names, err := (&Release{Dir: source}).Files("sbin/"); err != nil || !slices.Equal(names, []string{"sbin/probe"}) {
		t.Errorf("Files: %q, %v", names, err)
	}
}

func TestSealingAgainKeepsTagAndRevision(t *testing.T) {
	source := newSource(t, map[string]string{"a": "a"})
	revision := commit(t, source)
	first := seal(t, source, "1")
	want := testkit.ReadTree(t, first)
	if Revision(first) != revision || want[".git/HEAD"] != "" {
		t.Errorf("sealed %s as %q", revision, want)
	}
	commit(t, first) // even where git would give another revision
	for _, again := range []string{seal(t, source, "1"), seal(t, first, "2")} {
		if got := testkit.ReadTree(t, again); !maps.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSealRefusesByName(t *testing.T) {
	outside := filepath.Join(newSource(t, nil), "manifest.yaml")
	for want, plant := range map[string]func(path string) error{
		"bad is a link that leaves the release":  func(path string) error { return os.Symlink(outside, path) },
		"bad is a broken link":                   func(path string) error { return os.Symlink("gone", path) },
		"bad is a link to a directory that hold": func(path string) error { return os.Symlink(".", path) },
		"bad is not a regular file":              func(path string) error { return syscall.Mkfifo(path, 0o644) },
		"larger than the limit of 4 GiB": func(path string) error {
			must(t, os.WriteFile(path, nil, 0o644))
			return os.Truncate(path, FileLimit+1)
		},
	} {
		source := newSource(t, nil)
		must(t, plant(filepath.Join(source, "bad")))
		_, err := Seal(t.Context(), source, "1")
		testkit.WantError(t, err, want)
	}
	for name, want := range map[string]string{SumsName: "SHA256SUMS:1", HistoryName: "history.json is malformed"} {
		_, err := Seal(t.Context(), newSource(t, map[string]string{name: "garbage"}), "1")
		testkit.WantError(t, err, want)
	}
}

func TestAFileThatChangesAfterSealingIsNotShipped(t *testing.T) {
	for _, later := range []string{"", "new", "longer"} {
		source := newSource(t, map[string]string{"z": "old"})
		files, err := Seal(t.Context(), source, "1")
		must(t, err)
		testkit.WriteTree(t, source, map[string]string{"z": later})
		r, err := files[len(files)-1].Open()
		must(t, err)
		_, err = io.CopyN(io.Discard, r, 3)
		if err == nil {
			_, err = io.ReadAll(r)
		}
		testkit.WantError(t, err, "z changed while")
		must(t, r.Close())
	}
}
