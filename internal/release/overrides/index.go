package overrides

import (
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// index says which surfaces read a release path, whether or not they are active on this host.
type index struct {
	rel   *release.Release
	byID  map[string]*manifest.Surface
	files map[string][]*manifest.Surface // by the one file that they read
	dirs  []*manifest.Surface
	outs  map[string]bool // the files that surfaces write
	// includes is slow to work out, and few commands need it.
	includes func() includes
}

func newIndex(rel *release.Release, includes func() includes) *index {
	x := &index{
		rel:      rel,
		includes: includes,
		byID:     map[string]*manifest.Surface{},
		files:    map[string][]*manifest.Surface{},
		outs:     map[string]bool{},
	}
	for _, surface := range rel.Manifest.Surfaces {
		x.byID[surface.ID] = surface
		if _, ok := sourceDir(surface); ok {
			x.dirs = append(x.dirs, surface)
			continue
		}
		if name := input(surface); name != "" {
			x.files[name] = append(x.files[name], surface)
		}
		x.outs[surface.Out] = x.outs[surface.Out] || surface.IsWired()
	}
	return x
}

// input returns the file or directory of the release that a surface reads, if any.
func input(surface *manifest.Surface) string {
	if source := surface.Synced().Source; source != "" && !manifest.IsURL(source) {
		return source
	}
	return surface.Template
}

// sourceDir returns the prefix of the release paths in a directory surface.
func sourceDir(surface *manifest.Surface) (prefix string, ok bool) {
	name := input(surface)
	return strings.TrimPrefix(name, "./"), strings.HasSuffix(name, "/")
}

// within reports whether name is the surface's input, or lies in it.
func within(surface *manifest.Surface, name string) bool {
	if dir, ok := sourceDir(surface); ok && strings.HasPrefix(name, dir) {
		return true
	}
	return name == input(surface)
}

// overridable also leaves out a name that the record, being JSON, could not hold.
func overridable(name string) bool {
	return name != manifest.FileName && !release.Describes(name) && utf8.ValidString(name)
}

func (x *index) ships(name string) bool {
	info, err := os.Stat(x.rel.Path(name))
	return err == nil && info.Mode().IsRegular()
}

// reads reports whether surface would use an override at name.
func (x *index) reads(surface *manifest.Surface, name string) bool {
	if !overridable(name) || !within(surface, name) || name == surface.Synced().ChecksumSource {
		return false
	}
	dir, ok := sourceDir(surface)
	if !ok {
		return true
	}
	below := name[len(dir):]
	out := path.Join(surface.Out, below)
	if x.outs[out] || x.rel.Manifest.IsUnmanaged(out) {
		return false
	}
	return surface.Accepts(below) || x.ships(name)
}

// readers returns the surfaces that would use an override at name.
func (x *index) readers(name string) []*manifest.Surface {
	var direct []*manifest.Surface
	for _, surface := range slices.Concat(x.files[name], x.dirs) {
		if x.reads(surface, name) {
			direct = append(direct, surface)
		}
	}
	if len(direct) > 0 {
		return direct
	}
	return x.includers(name)
}

// generated reports whether name's place in a directory surface is written by another surface.
func (x *index) generated(name string) bool {
	return slices.ContainsFunc(x.dirs, func(surface *manifest.Surface) bool {
		dir, _ := sourceDir(surface)
		return within(surface, name) && x.outs[path.Join(surface.Out, name[len(dir):])]
	})
}

// whyIgnored explains a name that has no readers.
func (x *index) whyIgnored(name string) string {
	switch {
	case x.rel.Dir == os.DevNull:
		return "no release is selected"
	case !overridable(name):
		return "it cannot be overridden"
	case x.generated(name):
		return "another surface writes that file"
	case x.ships(name):
		return "no surface reads that file"
	}
	return "the release does not ship that path"
}

func ids(surfaces []*manifest.Surface) []string {
	list := []string{}
	for _, s := range surfaces {
		list = append(list, s.ID)
	}
	slices.Sort(list)
	return list
}
