package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/proc"
	"holdfast/internal/release/image"
)

// transferLimit is how long one image may take to load or to save.
const transferLimit = time.Hour

// Image is what Docker says of an image. The ID is empty if it has none of that name.
type Image struct {
	ID       string
	Size     int64
	RepoTags []string
}

// Inspect asks about the image that has a tag or an ID.
func Inspect(ctx context.Context, name string) (found Image, err error) {
	err = call(ctx, proc.DefaultTimeout, http.MethodGet, imagePath(name)+"/json", nil, decode(&found))
	if errors.Is(err, errNotFound) {
		return Image{}, nil
	}
	return found, err
}

func imagePath(name string) string { return (&url.URL{Path: "/images/" + name}).EscapedPath() }

// Tag gives an image a tag, which another may have had.
func Tag(ctx context.Context, id, tag string) error {
	colon := strings.LastIndex(tag, ":")
	query := url.Values{"repo": {tag[:max(colon, 0)]}, "tag": {tag[colon+1:]}}
	return call(ctx, proc.DefaultTimeout, http.MethodPost, imagePath(id)+"/tag?"+query.Encode(), nil, nil)
}

// Remove takes away a tag, or an image by its ID. An image goes with its last tag, unless a container uses it.
func Remove(ctx context.Context, name string) error {
	path := imagePath(name)
	if !strings.HasPrefix(name, "sha256:") {
		path += "?force=1"
	}
	err := call(ctx, Timeout, http.MethodDelete, path, nil, nil)
	if errors.Is(err, errNotFound) {
		return nil
	}
	return err
}

// InUse reports whether a container, running or not, is made from an image.
func InUse(ctx context.Context, id string) (bool, error) {
	type container struct{ ImageID string }
	var all []container
	err := call(ctx, proc.DefaultTimeout, http.MethodGet, "/containers/json?all=1", nil, decode(&all))
	return slices.Contains(all, container{id}), err
}

// Load loads an archive of one image that has no tag, and returns the image's ID.
func Load(ctx context.Context, archive io.Reader) (id string, err error) {
	err = call(ctx, transferLimit, http.MethodPost, "/images/load?quiet=1", archive, func(r io.Reader) error {
		messages := json.NewDecoder(io.LimitReader(r, proc.OutputLimit))
		for messages.More() {
			var m struct{ Stream, Error string }
			if err := messages.Decode(&m); err != nil {
				return err
			}
			if m.Error != "" {
				return fmt.Errorf("docker: %s", m.Error)
			}
			if loaded, ok := strings.CutPrefix(strings.TrimSpace(m.Stream), "Loaded image ID: "); ok {
				id = loaded
			}
		}
		return nil
	})
	if err == nil && id == "" {
		err = errors.New("docker did not say that it has loaded the image")
	}
	return id, err
}

// Save passes an archive of one image, without its tags, to write.
func Save(ctx context.Context, id string, write func(io.Reader) error) error {
	return call(ctx, transferLimit, http.MethodGet, imagePath(id)+"/get", nil, write)
}

// Platforms returns those whose images this host runs: that of its programs, and that of its kernel.
func Platforms() []image.Platform {
	platforms := []image.Platform{{OS: "linux", Architecture: runtime.GOARCH}}
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad pointer
	machine := unix.ByteSliceToString(name.Machine[:])
	kernels := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}
	if kernel := kernels[machine]; kernel != "" && kernel != runtime.GOARCH {
		platforms = append(platforms, image.Platform{OS: "linux", Architecture: kernel})
	}
	if version, isArm := strings.CutPrefix(machine, "armv"); isArm && version != "" {
		platforms[0].Variant = "v" + version[:1]
	}
	return platforms
}
