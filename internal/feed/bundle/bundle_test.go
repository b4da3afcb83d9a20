package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/testkit"
)

func noPassword() (string, error) { return "", nil }

// newKey returns a key, and the path of its files less their endings.
func newKey(t testing.TB) (SecretKey, string) {
	name := filepath.Join(t.TempDir(), "k")
	return testkit.Must(GenerateKey(name+".key", name+".pub", noPassword)), name
}

func files(content map[string]string) (list []release.File) {
	for name, text := range content {
		list = append(list, release.File{Path: name, Size: int64(len(text)), Executable: strings.HasPrefix(text, "#!"),
			Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }})
	}
	return list
}

func built(t *testing.T, key SecretKey, program string, content map[string]string) string {
	t.Helper()
	dir, programPath := t.TempDir(), ""
	if program != "" {
		programPath = filepath.Join(dir, "program")
		testkit.Check(t, os.WriteFile(programPath, []byte(program), 0o600))
	}
	out := filepath.Join(dir, "b.tar.gz")
	testkit.Check(t, Build(t.Context(), out, "1.0", programPath, files(content), key))
	return out
}

// archive packs headers as they are. A regular file holds "1.0".
func archive(headers ...tar.Header) []byte {
	var buf bytes.Buffer
	zipped := gzip.NewWriter(&buf)
	w := tar.NewWriter(zipped)
	for _, h := range headers {
		if h.Typeflag == 0 && h.Size == 0 {
			h.Size = 3
		}
		_ = w.WriteHeader(&h)
		_, _ = io.WriteString(w, "1.0")
	}
	_, _ = w.Close(), zipped.Close()
	return buf.Bytes()
}

func signed(t testing.TB, key SecretKey, data []byte) string {
	path := filepath.Join(t.TempDir(), "b.tar.gz")
	r, signature := key.signing(bytes.NewReader(data), "by hand")
	testkit.Check(t, os.WriteFile(path, testkit.Must(io.ReadAll(r)), 0o644))
	testkit.Check(t, os.WriteFile(path+SignatureSuffix, signature(), 0o644))
	return path
}

func elf(machine uint16, class byte) string {
	head := append([]byte{0x7f, 'E', 'L', 'F', class, 1}, make([]byte, 58)...)
	binary.LittleEndian.PutUint16(head[18:], machine)
	return string(head)
}

func TestWhatIsBuiltIsUnpacked(t *testing.T) {
	key, _ := newKey(t)
	long := strings.Repeat("d/", 80) + "größe \n.txt"
	content := map[string]string{"manifest.yaml": "manifest_version: 1\nrelease_tag: r7\n", "bin/probe": "#!/bin/sh\n", long: "x", "empty": ""}
	path := built(t, key, "#!/bin/true\n", content)
	b := testkit.Must(Open(t.Context(), path, key.Public()))
	defer b.Close()
	if b.Version != "1.0" || b.Arch != AnyArch || !b.HasProgram || !b.HasRelease || testkit.Must(b.Tag(t.Context())) != "r7" {
		t.Errorf("read %+v", b)
	}
	if data := testkit.Must(os.ReadFile(path)); b.SHA256 != release.Hash(data) || b.Size != int64(len(data)) || b.UnpackedSize < 5*blockSize {
		t.Errorf("sizes or hash of %+v", b)
	}
	dir := t.TempDir()
	testkit.Check(t, b.Unpack(t.Context(), dir))
	want := map[string]string{"holdfast": "#!/bin/true\n"}
	for name, text := range content {
		want["release/"+name] = text
	}
	if got := testkit.ReadTree(t, dir); !maps.Equal(got, want) {
		t.Errorf("unpacked %q, want %q", got, want)
	}
	for name, mode := range map[string]os.FileMode{"holdfast": 0o755, "release/bin/probe": 0o755, "release/empty": 0o644, "release/bin": 0o755} {
		if got := testkit.Must(os.Stat(filepath.Join(dir, name))).Mode().Perm(); got != mode {
			t.Errorf("%s has mode %o, want %o", name, got, mode)
		}
	}
}

func TestBuildIsReproducible(t *testing.T) {
	key, _ := newKey(t)
	content := map[string]string{"a": "1", "b/c": "2", "b.d": "3", "e": "4", "f": "5"}
	first := testkit.ReadTree(t, filepath.Dir(built(t, key, elf(62, 2), content)))
	for range 5 { // each time the map gives another order
		if again := testkit.ReadTree(t, filepath.Dir(built(t, key, elf(62, 2), content))); !maps.Equal(first, again) {
			t.Fatal("two builds differ")
		}
	}
}

func TestBuildRefusesAndLeavesNothing(t *testing.T) {
	key, name := newKey(t)
	short := files(map[string]string{"a": "1"})
	short[0].Size = 2
	for want, c := range map[string]struct {
		program string
		files   []release.File
	}{
		"limit of 4 GiB":          {files: []release.File{{Path: "a", Size: 3 << 30}, {Path: "b", Size: 2 << 30}}},
		"changed while":           {files: short},
		"not a program for Linux": {program: name + ".pub"},
	} {
		dir := t.TempDir()
		testkit.WantError(t, Build(t.Context(), filepath.Join(dir, "b"), "1", c.program, c.files, key), want)
		if left := testkit.ReadTree(t, dir); len(left) > 0 {
			t.Errorf("%s: left %q", want, left)
		}
	}
}

func TestEntriesThatDoNotBelongAreRefusedByName(t *testing.T) {
	key, _ := newKey(t)
	version, file := tar.Header{Name: "VERSION"}, tar.Header{Name: "release/a"}
	for want, headers := range map[string][]tar.Header{
		`"release/l": it is a link`:               {version, {Name: "release/l", Typeflag: tar.TypeSymlink, Linkname: "a"}},
		`"release/h": it is a link`:               {version, file, {Name: "release/h", Typeflag: tar.TypeLink, Linkname: "release/a"}},
		`"release/p": it is not a regular file`:   {version, {Name: "release/p", Typeflag: tar.TypeFifo}},
		`"release/c": it is not a regular file`:   {version, {Name: "release/c", Typeflag: tar.TypeChar}},
		`"../x": it leaves the version`:           {version, {Name: "../x"}},
		`"release/../../x": it leaves`:            {version, {Name: "release/../../x"}},
		`"/release/x": it leaves`:                 {version, {Name: "/release/x"}},
		`"arrival": a bundle holds only`:          {version, file, {Name: "arrival"}},
		`"release": a bundle holds only`:          {version, {Name: "release"}},
		`"holdfast/": a bundle holds only`:        {version, {Name: "holdfast/", Typeflag: tar.TypeDir}},
		`"./release/a": the archive holds that`:   {version, file, {Name: "./release/a"}},
		`"VERSION": the archive holds that`:       {version, file, version},
		`"release/a" is a file, not a directory`:  {version, file, {Name: "release/a/b"}},
		`bundle is larger than the limit of 4 Gi`: {version, {Name: "release/big", Size: SizeLimit}},
		`its name is larger than the limit`:       {version, {Name: "release/" + strings.Repeat("n", 2000)}},
		`"holdfast": it is not a program`:         {version, {Name: "holdfast"}},
		`VERSION file is missing`:                 {file},
		`neither a program nor a release`:         {version, {Name: "release/", Typeflag: tar.TypeDir}},
	} {
		_, err := Open(t.Context(), signed(t, key, archive(headers...)), key.Public())
		if testkit.WantError(t, err, want); !report.ReleaseAtFault(err) {
			t.Errorf("%v is not the release's fault", err)
		}
	}
}

func TestAnArchiveFromTarIsAcceptedWithoutItsModes(t *testing.T) {
	key, _ := newKey(t)
	b := testkit.Must(Open(t.Context(), signed(t, key, archive(
		tar.Header{Name: "./", Typeflag: tar.TypeDir}, tar.Header{Name: "./release/a", Mode: 0o4777},
		tar.Header{Name: "./release/", Typeflag: tar.TypeDir}, tar.Header{Name: "./VERSION"},
	)), key.Public()))
	dir := t.TempDir()
	testkit.Check(t, b.Unpack(t.Context(), dir))
	if mode := testkit.Must(os.Stat(dir + "/release/a")).Mode(); mode != 0o755 {
		t.Errorf("mode %s", mode)
	}
}

func TestEveryChangedByteAndEveryCutIsRefused(t *testing.T) {
	key, _ := newKey(t)
	path := built(t, key, "", map[string]string{"a": "text"})
	good := testkit.Must(os.ReadFile(path))
	for i := range good {
		changed := bytes.Clone(good)
		changed[i] ^= 1
		for _, data := range [][]byte{changed, good[:i]} {
			testkit.Check(t, os.WriteFile(path, data, 0o644))
			_, err := Open(t.Context(), path, key.Public())
			testkit.WantError(t, err, "bad signature: the file was changed or cut short")
		}
		if _, err := OpenUnsigned(t.Context(), path); err == nil {
			t.Fatalf("cut to %d bytes, it passed unsigned", i)
		}
	}
}

func TestWhatIsUnpackedIsWhatWasVerified(t *testing.T) {
	key, _ := newKey(t)
	path, other := built(t, key, "", map[string]string{"a": "good"}), built(t, key, "", map[string]string{"a": "else"})
	b := testkit.Must(Open(t.Context(), path, key.Public()))
	testkit.Check(t, os.Rename(path, path+".moved"))
	testkit.Check(t, os.Link(other, path))
	dir := t.TempDir()
	testkit.Check(t, b.Unpack(t.Context(), dir))
	if got := testkit.ReadTree(t, dir)["release/a"]; got != "good" {
		t.Errorf("after the name was reused, unpacked %q", got)
	}
	testkit.Check(t, os.WriteFile(path+".moved", testkit.Must(os.ReadFile(other)), 0o644))
	testkit.WantError(t, b.Unpack(t.Context(), t.TempDir()), "changed while")
}

func TestArchitectureComesFromTheProgram(t *testing.T) {
	if got := testkit.Must(archOf(testkit.Must(os.Open(testkit.Must(os.Executable()))))); got != runtime.GOARCH {
		t.Errorf("this test's own program is for %s", got)
	}
	key, _ := newKey(t)
	for arch, program := range map[string]string{"amd64": elf(62, 2), "arm64": elf(183, 2), "arm": elf(40, 1)} {
		b, dir := testkit.Must(Open(t.Context(), built(t, key, program, nil), key.Public())), t.TempDir()
		if err := b.Unpack(t.Context(), dir); b.Arch != arch {
			t.Errorf("got %s, want %s", b.Arch, arch)
		} else if arch == runtime.GOARCH {
			testkit.Check(t, err)
		} else if testkit.WantError(t, err, "it is for "+arch); len(testkit.Must(os.ReadDir(dir))) > 0 {
			t.Error("something was unpacked")
		}
	}
}

func TestOpenStopsAtTheLimitAndWhenCancelled(t *testing.T) {
	key, _ := newKey(t)
	path := built(t, key, "", map[string]string{"a": ""})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Open(ctx, path, key.Public()); !errors.Is(err, context.Canceled) || report.ReleaseAtFault(err) {
		t.Errorf("got %v", err)
	}
	testkit.Check(t, os.Truncate(path, SizeLimit+1))
	if _, err := Open(t.Context(), path, key.Public()); !errors.As(err, new(*durable.LimitError)) {
		t.Errorf("got %v", err)
	}
}

// FuzzUnpack takes the tar unzipped, or gzip's checksum would stop nearly every input.
func FuzzUnpack(f *testing.F) {
	for _, name := range []string{"release/a/b", "../x", "holdfast"} {
		f.Add(testkit.Must(io.ReadAll(testkit.Must(gzip.NewReader(bytes.NewReader(archive(tar.Header{Name: "VERSION"}, tar.Header{Name: name})))))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var buf bytes.Buffer
		zipped, dir := gzip.NewWriter(&buf), t.TempDir()
		testkit.Must(zipped.Write(data))
		testkit.Check(t, errors.Join(zipped.Close(), os.WriteFile(dir+"/b", buf.Bytes(), 0o644), os.Mkdir(dir+"/v", 0o755)))
		b, err := OpenUnsigned(t.Context(), dir+"/b")
		if err != nil {
			return
		}
		defer b.Close()
		if b.UnpackedSize > 1<<20 || b.Unpack(t.Context(), dir+"/v") != nil {
			return
		}
		for name := range testkit.ReadTree(t, dir) {
			if name != "b" && name != "v/holdfast" && !strings.HasPrefix(name, "v/release/") {
				t.Errorf("wrote %q", name)
			}
		}
	})
}
