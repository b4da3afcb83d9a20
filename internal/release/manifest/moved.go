package manifest

import (
	"path"
	"strings"
)

// A surface or a check that moves into a component, or out of one, gets another id and is still the same.

// Moved reports whether two ids differ only by components that one of them has around it and the other lacks.
func Moved(a, b string) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	if a == b || path.Base(a) != path.Base(b) {
		return false
	}
	inFurtherOuter := strings.HasSuffix(b, "/"+a)
	inFurtherInner := strings.HasPrefix(b, path.Dir(a)+"/")
	return inFurtherOuter || inFurtherInner
}

// Successors returns a function that gives the id which a surface of another release has in this one.
func (m *Manifest) Successors() func(id string) string {
	var ids []string
	for _, s := range m.Surfaces {
		ids = append(ids, s.Whole().ID)
	}
	successor := SuccessorAmong(ids)
	return func(id string) string {
		declared := DeclaredID(id)
		return successor(declared) + id[len(declared):]
	}
}

// SuccessorAmong returns a function that gives the one of the ids that an id has moved to, or else that id itself.
func SuccessorAmong(ids []string) func(id string) string {
	present := map[string]bool{}
	byBase := map[string][]string{}
	for _, id := range ids {
		if !present[id] {
			byBase[path.Base(id)] = append(byBase[path.Base(id)], id)
		}
		present[id] = true
	}
	return func(id string) string {
		if present[id] {
			return id
		}
		var found []string
		for _, other := range byBase[path.Base(id)] {
			if Moved(id, other) {
				found = append(found, other)
			}
		}
		if len(found) != 1 {
			return id
		}
		return found[0]
	}
}

// MayHave reports whether a target could be the surface's, as far as the manifest alone can tell.
func (s *Surface) MayHave(target string) bool {
	if s.Out != "" {
		_, below, _ := strings.Cut(target, ":/")
		return s.MayWrite(target) || s.MayWrite("/"+below)
	}
	isAccount := s.Kind == User || s.Kind == Group
	if isAccount && s.Fault == nil {
		return KindOf(s).Wants(s)[0].Target == target
	}
	return true
}

// nameOnHost gives each surface the name under which a host has it, as in the markers of a block. That is
// its id without the components' prefix, unless another surface of its kind would have that in the same place.
func (m *Manifest) nameOnHost() {
	type spot struct{ kind, out, name string }
	spotOf := func(s *Surface) spot {
		return spot{s.Kind, s.Out, s.ownID()}
	}
	if len(m.Components) == 0 {
		return
	}
	users := map[spot]int{}
	for _, s := range m.Surfaces {
		users[spotOf(s)]++
	}
	for _, s := range m.Surfaces {
		if own := spotOf(s); users[own] == 1 {
			s.shortID = own.name
		}
	}
}

// ownID returns the id as the surface's own manifest has it.
func (s *Surface) ownID() string { return strings.TrimPrefix(s.ID, s.Component.prefixed("")) }

// NameOnHost returns the name that a host's files have for the surface. Moving the surface does not change it.
func (s *Surface) NameOnHost() string {
	if s.shortID != "" {
		return s.shortID
	}
	return s.ID
}
