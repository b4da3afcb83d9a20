package testkit

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Tar returns an archive of executable files, in the order of their names.
func Tar(files map[string]string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}); err != nil {
			panic(err)
		}
		Must(w.Write([]byte(files[name])))
	}
	if err := w.Close(); err != nil {
		panic(err)
	}
	return out.String()
}

// ImageFiles returns the files of an archive in Docker's layout, which has one image of one layer.
func ImageFiles(tag, arch string, files map[string]string) map[string]string {
	layer := Tar(files)
	const format = `{"os":"linux","architecture":%q,"config":{},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`
	config := fmt.Sprintf(format, arch, sha256.Sum256([]byte(layer)))
	name := fmt.Sprintf("%x.json", sha256.Sum256([]byte(config)))
	tags := ""
	if tag != "" {
		tags = strconv.Quote(tag)
	}
	manifest := fmt.Sprintf(`[{"Config":%q,"RepoTags":[%s],"Layers":["layer.tar"]}]`, name, tags)
	return map[string]string{name: config, "layer.tar": layer, "manifest.json": manifest}
}
