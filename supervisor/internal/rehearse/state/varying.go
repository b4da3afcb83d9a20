package state

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// MayVary reports whether a look at two fresh hosts could excuse any of the differences.
func (c *Comparison) MayVary() bool { return slices.ContainsFunc(c.counted, c.mayVary) }

// mayVary is false for what a command has changed on a host that is compared with itself: that is no accident.
func (c *Comparison) mayVary(key Key) bool {
	if c.question != Same && c.byRelease(c.got, key) {
		return false
	}
	return slices.Contains([]Sort{Path, Password, Firewall, Container}, key.Sort)
}

// Excuse takes out what also differs between two fresh hosts, such as generated keys.
func (c *Comparison) Excuse(fresh, twin *State) {
	// These count, for each directory, the names that each fresh host has and the other lacks.
	onlyFresh := map[Key]int{}
	onlyTwin := map[Key]int{}
	for _, key := range differing(fresh, twin) {
		if !twin.get(key).Exists {
			onlyFresh[placeOf(key, twin)]++
		} else if !fresh.get(key).Exists {
			onlyTwin[placeOf(key, fresh)]++
		}
	}
	spare := maps.Clone(onlyTwin)
	c.counted = slices.DeleteFunc(c.counted, func(key Key) bool {
		want := c.want.get(key)
		got := c.got.get(key)
		switch {
		case !c.mayVary(key):
			return false
		case !got.Exists:
			return fresh.get(key).Exists != twin.get(key).Exists
		case want.Exists:
			varies, line := variesSo(fresh.get(key), twin.get(key), want, got)
			c.otherLine[key] = line
			return varies && want.Mode == got.Mode && want.Owner == got.Owner
		}
		// A name that is made up on each host may stand in for one that the other lacks, but only once.
		place := placeOf(key, c.want)
		spare[place]--
		return c.question == Same && onlyFresh[place] > 0 && spare[place] >= 0
	})
	c.dropHolders()
}

// placeOf returns the deepest directory above a path that a state has. Things of another sort have one place.
func placeOf(key Key, s *State) Key {
	if key.Sort != Path {
		return Key{Sort: key.Sort}
	}
	key.Name = filepath.Dir(key.Name)
	for key.Name != "/" && !s.get(key).Exists {
		key.Name = filepath.Dir(key.Name)
	}
	return key
}

// variesSo reports whether want and got differ only where two fresh hosts do. So a file with a generated
// secret in it must still agree in its other words. line is where it does not, if that is known.
func variesSo(fresh, twin, want, got Item) (varies bool, line int) {
	if !fresh.Exists || !twin.Exists || fresh.Value == twin.Value {
		return false, 0
	}
	freshWords := words(fresh.Text)
	twinWords := words(twin.Text)
	wantWords := words(want.Text)
	if len(freshWords) == 0 || len(freshWords) != len(twinWords) {
		return true, 0 // it has no fixed form
	}
	gotWords := words(got.Text)
	for i := range min(len(freshWords), len(wantWords), len(gotWords)) {
		if freshWords[i].text == twinWords[i].text && wantWords[i].text != gotWords[i].text {
			return false, gotWords[i].line
		}
	}
	if len(gotWords) != len(wantWords) {
		return false, min(strings.Count(want.Text, "\n"), strings.Count(got.Text, "\n")) + 1
	}
	return true, 0
}

type word struct {
	text string
	line int
}

// words splits a text at its spaces, and leaves out the inside of each key and certificate.
func words(text string) (all []word) {
	inside := false
	for i, line := range strings.Split(text, "\n") {
		if !inside {
			for _, field := range strings.Fields(line) {
				all = append(all, word{field, i + 1})
			}
		}
		inside = (inside || strings.Contains(line, "-----BEGIN ")) && !strings.Contains(line, "-----END ")
	}
	return all
}
