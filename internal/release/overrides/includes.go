package overrides

import (
	"path"
	"slices"
	"strings"

	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
)

// includes says which further files the Jinja templates read.
type includes struct {
	// byPath holds the surfaces that look for each path, whether or not the release has it.
	byPath map[string][]*manifest.Surface
	// computed holds those that work out a file's name, and so may read any.
	computed []*manifest.Surface
}

// findIncludes follows each template twice: as the release has it, and with the overrides.
func (s *Set) findIncludes() includes {
	found := includes{byPath: map[string][]*manifest.Surface{}}
	shipped := func(name string) ([]byte, error) { return s.rel.ReadFile(name, SizeLimit) }
	overridden := func(name string) ([]byte, error) {
		if data, found, _ := s.read(name); found {
			return data, nil
		}
		return shipped(name)
	}
	byTemplate := map[string][]*manifest.Surface{}
	for _, surface := range s.rel.Manifest.Surfaces {
		if surface.Syntax == manifest.Jinja {
			name := surface.TemplateName()
			byTemplate[name] = append(byTemplate[name], surface)
		}
	}
	for template, surfaces := range byTemplate {
		asked := map[string]bool{}
		computed := false
		for _, load := range []func(string) ([]byte, error){shipped, overridden} {
			source, _ := load(template) // a converge says what is wrong with it
			if content := surfaces[0].Content; content != nil {
				source = []byte(*content)
			}
			ask := func(name string) ([]byte, error) {
				asked[name] = true
				return load(name)
			}
			computesName := jinja.Follow(template, source, jinja.Env{Load: ask, Root: surfaces[0].Component.Root()})
			computed = computed || computesName
		}
		for name := range asked {
			found.byPath[name] = append(found.byPath[name], surfaces...)
		}
		if computed {
			found.computed = append(found.computed, surfaces...)
		}
	}
	return found
}

// includers returns the surfaces whose templates may include name, which no surface names itself.
func (x *index) includers(name string) []*manifest.Surface {
	if !overridable(name) {
		return nil
	}
	all := x.includes()
	// Sites' files and encrypted ones are never overridden, so only a template that spells their name counts.
	neverOverridden := path.Ext(name) == ".age" || strings.HasPrefix(name, "sites/")
	if len(all.byPath[name]) > 0 || neverOverridden || !x.ships(name) {
		return slices.Clone(all.byPath[name])
	}
	return slices.Clone(all.computed)
}
