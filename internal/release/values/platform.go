package values

import (
	"holdfast/internal/release"
	"holdfast/internal/release/jinja"
)

// OnPlatform returns stand-ins for a host of which only the Debian suite and the architecture are known.
// A value in this process's environment counts, as it does on a host.
func OnPlatform(rel *release.Release, suite, arch string) *Set {
	keys := map[string]bool{}
	for key := range rel.Manifest.Values {
		keys[key] = true
	}
	s := StandIns(rel, keys, rel.Manifest.Vars)
	for key, text := range environment() {
		s.all[key] = Value{Text: text, Source: fromEnvironment}
	}
	s.facts = map[string]func() jinja.Value{}
	for name, text := range map[string]string{"os.id": "debian", "os.codename": suite, "deb_arch": arch} {
		s.facts[name] = func() jinja.Value { return jinja.Str(text) }
	}
	return s
}

// Certain returns a key's value, unless there is only a stand-in for it.
func (s *Set) Certain(key string) (string, bool) {
	v, ok := s.all[key]
	return v.Text, ok && v.Source != fromGuess
}

// guesses reports whether a stand-in takes the place of a fact.
func (s *Set) guesses(fact string) bool { return s.guessing && s.facts[fact] == nil }
