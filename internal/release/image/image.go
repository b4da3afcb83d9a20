// Package image reads the archives of container images that docker save and skopeo copy write, and
// writes them in a plain form: Docker's own layout, with nothing compressed. Every version of Docker loads
// that form, and a delta between two of them has only what has changed inside the layers.
package image

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Image is one image of an archive.
type Image struct {
	// Digest is "sha256:" and the hash of its configuration. That names its layers, however they are packed.
	Digest string
	// Tags are spelled as docker images shows them.
	Tags     []string
	Platform Platform

	config []byte
	layers []layer
}

// layer is a file of the archive, with the digest that its content has once it is unpacked.
type layer struct{ file, digest string }

// Platform is what an image runs on, in Go's words.
type Platform struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Variant      string `json:"variant"`
}

func (p Platform) String() string {
	return strings.TrimSuffix(p.OS+"/"+p.Architecture+"/"+p.Variant, "/")
}

// runsOn reports whether a host can run it. Each variant of a processor runs the code of those before it.
func (p Platform) runsOn(host Platform) bool {
	return p.OS == host.OS && p.Architecture == host.Architecture && (host.Variant == "" || p.Variant <= host.Variant)
}

// For returns the image that each tag stands for on a host, whose platforms are given, the best first.
func (a *Archive) For(host []Platform) (map[string]Image, error) {
	chosen := map[string]Image{}
	for _, tag := range a.Tags() {
		tagged := slices.DeleteFunc(slices.Clone(a.Images), func(i Image) bool { return !slices.Contains(i.Tags, tag) })
		// The earliest variant is the one that surely runs.
		byVariant := func(a, b Image) int { return cmp.Compare(a.Platform.Variant, b.Platform.Variant) }
		slices.SortStableFunc(tagged, byVariant)
		for _, platform := range slices.Backward(host) {
			if i := slices.IndexFunc(tagged, func(i Image) bool { return i.Platform.runsOn(platform) }); i >= 0 {
				chosen[tag] = tagged[i]
			}
		}
		if _, found := chosen[tag]; found {
			continue
		}
		var has []string
		for _, i := range tagged {
			has = append(has, i.Platform.String())
		}
		const other = "%s is for another architecture: it is for %s, and this host is %s"
		return nil, fmt.Errorf(other, tag, strings.Join(has, " and "), host[0])
	}
	return chosen, nil
}

// Tags returns the tags of all the images, sorted.
func (a *Archive) Tags() (tags []string) {
	for _, i := range a.Images {
		tags = append(tags, i.Tags...)
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

// Find returns the image that has a digest.
func (a *Archive) Find(digest string) (Image, bool) {
	i := slices.IndexFunc(a.Images, func(i Image) bool { return i.Digest == digest })
	if i < 0 {
		return Image{}, false
	}
	return a.Images[i], true
}

// Same reports whether two files are archives of the same images under the same tags.
func Same(path, other string) bool {
	a, errA := Read(path)
	b, errB := Read(other)
	if errA != nil || errB != nil {
		return false
	}
	return slices.EqualFunc(a.Images, b.Images, func(a, b Image) bool {
		return a.Digest == b.Digest && slices.Equal(a.Tags, b.Tags)
	})
}

// Familiar spells a reference as docker images does: without Docker Hub's names, and with a tag unless it has a digest.
func Familiar(reference string) string {
	for _, hub := range []string{"docker.io/", "index.docker.io/"} {
		reference = strings.TrimPrefix(reference, hub)
	}
	if name, official := strings.CutPrefix(reference, "library/"); official && !strings.Contains(name, "/") {
		reference = name
	}
	if strings.LastIndex(reference, ":") <= strings.LastIndex(reference, "/") {
		reference += ":latest"
	}
	return reference
}

// isTag reports whether Docker takes a reference for a name and a tag.
func isTag(reference string) bool {
	const (
		registry = `(?:(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/)?`
		part     = `[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*`
		tag      = `:\w[\w.-]*`
		limit    = 255 + 1 + 128
	)
	pattern := regexp.MustCompile(`^` + registry + part + `(?:/` + part + `)*` + tag + `$`)
	return len(reference) <= limit && pattern.MatchString(reference)
}
