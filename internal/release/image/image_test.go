package image

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func webFiles(arch string) map[string]string {
	return testkit.ImageFiles("docker.io/shop/web:2", arch, map[string]string{"page": strings.Repeat(arch, 500)})
}

func written(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "web.tar")
	testkit.Check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func readWhole(t *testing.T, path string) (*Archive, error) {
	a, err := Read(path)
	if err != nil {
		return nil, err
	}
	return a, a.Verify(t.Context())
}

func plainBytes(t *testing.T, path string) string {
	t.Helper()
	a, err := Read(path)
	testkit.Check(t, err)
	r, err := a.Open(t.Context(), a.Images)
	testkit.Check(t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	testkit.Check(t, err)
	return string(data)
}

func TestEveryFormOfAnImageHasTheSameLayerWhenPlain(t *testing.T) {
	testkit.Need(t, "skopeo", "zstd")
	files := webFiles("amd64")
	source := written(t, testkit.Tar(files))
	dir := filepath.Dir(source)
	testkit.Shell(t, `cd "$1"; copy() { skopeo --insecure-policy copy -q docker-archive:web.tar "$@"; }
		copy docker-archive:docker:shop/web:2
		copy oci-archive:oci:shop/web:2
		copy oci-archive:oci-zstd:shop/web:2 --dest-compress-format zstd
		gzip <web.tar >gz; zstd -q <oci >zst`, dir)
	for name, isPlain := range map[string]bool{"web.tar": true, "docker": true, "oci": false, "oci-zstd": false, "gz": false, "zst": false} {
		path := filepath.Join(dir, name)
		a, err := readWhole(t, path)
		if err != nil || a.IsPlain() != isPlain || !slices.Equal(a.Tags(), []string{"shop/web:2"}) {
			t.Fatalf("%s: %+v: %v", name, a, err)
		}
		plain := plainBytes(t, path)
		again := written(t, plain)
		if !strings.Contains(plain, files["layer.tar"]) || !Same(path, again) || plainBytes(t, again) != plain {
			t.Errorf("the plain form of %s is not the same image", name)
		}
		testkit.Shell(t, `skopeo --insecure-policy copy -q "docker-archive:$1" "dir:$1.d"`, again)
	}
}

func TestAnArchiveThatIsCutAnywhereIsRefused(t *testing.T) {
	whole := testkit.Tar(webFiles("amd64"))
	content := len(strings.TrimRight(whole, "\x00"))
	path := written(t, "")
	for size := 0; size < content; size += 64 {
		testkit.Check(t, os.WriteFile(path, []byte(whole[:size]), 0o644))
		if _, err := Read(path); !errors.Is(err, ErrUnsound) {
			t.Fatalf("%d of %d bytes: %v", size, len(whole), err)
		}
	}
}

func TestUnsoundArchives(t *testing.T) {
	edited := func(name, old, new string) map[string]string {
		files := webFiles("amd64")
		for other := range files {
			if strings.HasSuffix(other, name) {
				files[other] = strings.Replace(files[other], old, new, 1)
			}
		}
		return files
	}
	const itself = `{"manifests":[{"digest":"sha256:a"},{"digest":"sha256:a"}]}`
	for want, files := range map[string]map[string]string{
		`the layer "layer.tar" does not match`: edited("layer.tar", "amd64", "amd65"),
		`.json" does not match its checksum`:   edited(".json", "amd64", "arm64"),
		`it lacks "other.tar"`:                 edited("manifest.json", "layer.tar", "other.tar"),
		"is not a name and a tag":              edited("manifest.json", "shop/web", "../../containers"),
		"has 1 layers, and the archive lists":  edited("manifest.json", `"layer.tar"`, ""),
		"is not the JSON":                      edited("manifest.json", "]}]", ""),
		"has no name and tag":                  testkit.ImageFiles("", "amd64", nil),
		"or not of images":                     {"bin/sh": "as from docker export"},
		"leads to no image":                    {"index.json": itself, "blobs/sha256/a": itself},
		"it has 0 images":                      {"manifest.json": "[]"},
	} {
		_, err := readWhole(t, written(t, testkit.Tar(files)))
		if !errors.Is(err, ErrUnsound) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestEachHostGetsItsOwnArchitecture(t *testing.T) {
	files := map[string]string{
		"index.json": `{"manifests":[{"digest":"sha256:all","annotations":{"io.containerd.image.name":"docker.io/library/web:2"}}]}`,
		"blobs/sha256/all": `{"manifests":[{"digest":"sha256:arm64"},{"digest":"sha256:amd64"},` +
			`{"digest":"sha256:notes","platform":{"os":"unknown"}}]}`,
	}
	for _, arch := range []string{"arm64", "amd64"} {
		parts := webFiles(arch)
		config := slices.DeleteFunc(slices.Collect(maps.Keys(parts)), func(name string) bool { return len(name) < 64 })[0]
		files["blobs/sha256/c"+arch] = parts[config]
		files["blobs/sha256/l"+arch] = parts["layer.tar"]
		files["blobs/sha256/"+arch] = fmt.Sprintf(`{"config":{"digest":"sha256:c%s"},"layers":[{"digest":"sha256:l%[1]s"}]}`, arch)
	}
	sealed := written(t, plainBytes(t, written(t, testkit.Tar(files))))
	a, err := readWhole(t, sealed)
	testkit.Check(t, err)
	linux := func(arch string) Platform { return Platform{OS: "linux", Architecture: arch} }
	for want, host := range map[string][]Platform{"amd64": {linux("amd64"), linux("arm64")}, "arm64": {linux("arm"), linux("arm64")}} {
		if chosen, err := a.For(host); err != nil || chosen["web:2"].Platform != linux(want) {
			t.Errorf("%v gets %v: %v", host, chosen["web:2"].Platform, err)
		}
	}
	const want = "web:2 is for another architecture: it is for linux/arm64 and linux/amd64, and this host is linux/arm"
	if _, err := a.For([]Platform{linux("arm")}); err == nil || err.Error() != want {
		t.Error(err)
	}
}

func TestFamiliar(t *testing.T) {
	for given, want := range map[string]string{
		"web": "web:latest", "docker.io/library/web:1": "web:1", "docker.io/shop/web": "shop/web:latest",
		"host:5000/web": "host:5000/web:latest", "host/library/web:1": "host/library/web:1",
	} {
		if got := Familiar(given); got != want || !isTag(got) {
			t.Errorf("%s is %s", given, got)
		}
	}
}
