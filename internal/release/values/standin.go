package values

import (
	"maps"
	"slices"

	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// standIn is the text of whatever only a host can know. It passes for a word and for a number.
const standIn = "0"

// StandIns returns a set that reads nothing of any host, for lint. It has the given
// variables, and for each key its default or a stand-in. Facts and decrypted files are stand-ins too.
func StandIns(rel *release.Release, keys map[string]bool, vars manifest.Vars) *Set {
	s := newSet(rel)
	s.guessing = true
	s.vars = map[string]Variable{}
	s.Used = map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if given := rel.Manifest.Values[key].Default; given != nil {
			s.add(fromDefault, map[string]string{key: *given})
		} else if keys[key] {
			s.add(fromGuess, map[string]string{key: standIn})
		}
	}
	s.addVariables(fromManifest, vars)
	return s
}

// With returns a copy of a set of stand-ins, in which a site's variables come first.
func (s *Set) With(site manifest.Vars) *Set {
	other := *s
	other.vars = maps.Clone(s.vars)
	for name, v := range site {
		other.vars[name] = Variable{name, fromSite, v}
	}
	return &other
}
