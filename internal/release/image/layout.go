package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
)

// An archive has Docker's own layout, with manifest.json, or the OCI's, with index.json. Newer Dockers write both.
const (
	dockerManifest = "manifest.json"
	ociIndex       = "index.json"
	// imageLimit also ends an index that contains itself.
	imageLimit = 1000
	depthLimit = 4
)

// listing is one image in manifest.json.
type listing struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// descriptor points to a file of the OCI's layout.
type descriptor struct {
	Digest      string
	Annotations map[string]string
	Platform    Platform
}

func (d descriptor) file() string { return path.Join("blobs", strings.Replace(d.Digest, ":", "/", 1)) }

// tags returns the name that the descriptor gives its image. The OCI's own may be only what follows the colon.
func (d descriptor) tags() []string {
	name := cmp.Or(d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"])
	if !strings.ContainsAny(name, ":/") {
		return nil
	}
	return []string{name}
}

// ociDocument is an index, which has Manifests, or the manifest of one image.
type ociDocument struct {
	Manifests, Layers []descriptor
	Config            descriptor
}

func (a *Archive) findImages() (err error) {
	var listings []listing
	switch {
	case a.files[dockerManifest] != nil:
		_, err = a.decode(dockerManifest, &listings)
	case a.files[ociIndex] != nil:
		a.plain = false
		err = a.listOCI(ociIndex, nil, 0, &listings)
	default:
		err = unsoundf("it has neither %s nor %s, so it is cut short, or not of images", dockerManifest, ociIndex)
	}
	if err != nil {
		return err
	}
	if len(listings) == 0 || len(listings) > imageLimit {
		return unsoundf("it has %d images, and must have from 1 to the limit of %d", len(listings), imageLimit)
	}
	for _, l := range listings {
		if err := a.add(l); err != nil {
			return err
		}
	}
	return nil
}

// listOCI adds the images that a document of the OCI's layout leads to.
func (a *Archive) listOCI(name string, tags []string, depth int, listings *[]listing) error {
	var document ociDocument
	if _, err := a.decode(name, &document); err != nil {
		return err
	}
	isImage := document.Config.Digest != ""
	if depth > depthLimit || len(*listings) > imageLimit || (!isImage && len(document.Manifests) == 0) {
		return unsoundf("%.100q leads to no image, or to more than the limit of %d", name, imageLimit)
	}
	if isImage {
		l := listing{Config: document.Config.file(), RepoTags: tags}
		for _, d := range document.Layers {
			l.Layers = append(l.Layers, d.file())
		}
		*listings = append(*listings, l)
	}
	for _, d := range document.Manifests {
		if d.Platform.OS == "unknown" { // a builder's notes about an image
			continue
		}
		if depth == 0 {
			tags = d.tags()
		}
		if err := a.listOCI(d.file(), tags, depth+1, listings); err != nil {
			return err
		}
	}
	return nil
}

func (a *Archive) decode(name string, into any) ([]byte, error) {
	target, err := a.resolve(name)
	if err != nil {
		return nil, err
	}
	data := a.files[target].document
	if json.Unmarshal(data, into) != nil {
		return nil, unsoundf("%.100q is not the JSON that belongs there", name)
	}
	return data, nil
}

func (a *Archive) add(l listing) error {
	var config struct {
		Platform
		RootFS struct {
			Digests []string `json:"diff_ids"`
		}
	}
	data, err := a.decode(l.Config, &config)
	if err != nil {
		return err
	}
	sum := fmt.Sprintf("%x", sha256.Sum256(data))
	if named := strings.TrimSuffix(path.Base(l.Config), ".json"); len(named) == len(sum) && named != sum {
		return unsoundf("%.100q does not match its checksum", l.Config)
	}
	i := Image{Digest: "sha256:" + sum, Platform: config.Platform, config: data}
	if len(l.Layers) != len(config.RootFS.Digests) {
		const differs = "%.100q has %d layers, and the archive lists %d"
		return unsoundf(differs, l.Config, len(config.RootFS.Digests), len(l.Layers))
	}
	for n, name := range l.Layers {
		target, err := a.resolve(name)
		if err != nil {
			return err
		}
		a.plain = a.plain && !a.files[target].compressed
		i.layers = append(i.layers, layer{file: target, digest: config.RootFS.Digests[n]})
	}
	if i.Tags, err = a.checkTags(l.RepoTags, i); err != nil {
		return err
	}
	a.Images = append(a.Images, i)
	return nil
}

// checkTags returns the tags of a further image in their familiar spelling.
func (a *Archive) checkTags(given []string, i Image) (tags []string, err error) {
	if len(given) == 0 {
		return nil, unsoundf("an image in it has no name and tag, such as app/web:2, by which a service could use it")
	}
	for _, tag := range given {
		tag = Familiar(tag)
		if !isTag(tag) {
			return nil, unsoundf("%.100q is not a name and a tag", tag)
		}
		taken := slices.ContainsFunc(a.Images, func(other Image) bool {
			return other.Platform == i.Platform && other.Digest != i.Digest && slices.Contains(other.Tags, tag)
		})
		if taken {
			return nil, unsoundf("two of its images have the tag %s", tag)
		}
		tags = append(tags, tag)
	}
	return tags, nil
}
