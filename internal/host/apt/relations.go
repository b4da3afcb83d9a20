package apt

import (
	"maps"
	"slices"
	"strings"

	"holdfast/internal/release/debname"
)

// relation is one name in a field such as Depends, as in "libc6 (>= 2.36)".
type relation struct {
	name string
	// operator and version are empty if any version will do.
	operator, version string
}

// oldOperators holds the spellings that dpkg still takes in a .deb, with what it makes of them.
var oldOperators = map[string]string{"<": "<=", ">": ">=", "": "="}

// relations parses fields such as Depends. Each group holds alternatives, of which one is enough.
func (s stanza) relations(fields ...string) (groups [][]relation) {
	for _, field := range fields {
		for group := range strings.SplitSeq(s.field(field), ",") {
			var alternatives []relation
			for text := range strings.SplitSeq(group, "|") {
				name, condition, _ := strings.Cut(text, "(")
				version := strings.TrimLeft(condition, "<=> \t\n")
				operator := strings.TrimSpace(strings.TrimSuffix(condition, version))
				if modern, isOld := oldOperators[operator]; isOld && condition != "" {
					operator = modern
				}
				version = debname.PlainVersion(strings.Trim(version, ") \t\r\n"))
				name = baseName(strings.ToLower(strings.TrimSpace(name)))
				if name != "" {
					alternatives = append(alternatives, relation{name, operator, version})
				}
			}
			if len(alternatives) > 0 {
				groups = append(groups, alternatives)
			}
		}
	}
	return groups
}

// graph answers which installed packages need which.
type graph struct {
	*database
	// providers maps a name to the installed packages that have it or provide it, in any architecture.
	providers map[string][]string
}

func (s *database) graph() graph {
	g := graph{s, map[string][]string{}}
	for _, name := range slices.Sorted(maps.Keys(s.packages)) {
		if r := s.packages[name]; r.installed() != "" {
			g.providers[baseName(name)] = append(g.providers[baseName(name)], name)
			for _, provided := range slices.Concat(r.relations("Provides")...) {
				g.providers[provided.name] = append(g.providers[provided.name], name)
			}
		}
	}
	return g
}

// serving returns the installed packages that can fulfil a dependency of a package.
func (g graph) serving(user string, on relation) []string {
	home := func(name string) string { return strings.TrimPrefix(name, baseName(name)) }
	return slices.DeleteFunc(slices.Clone(g.providers[on.name]), func(name string) bool {
		multi := g.packages[name].field("Multi-Arch")
		return home(name) != home(user) && multi != "foreign" && multi != "allowed"
	})
}

// fits reports whether a package that serves a dependency has, or provides, a version that it accepts.
func (g graph) fits(name string, on relation) bool {
	if on.version == "" || (baseName(name) == on.name && on.accepts(g.version(name))) {
		return true
	}
	return slices.ContainsFunc(slices.Concat(g.packages[name].relations("Provides")...), func(provided relation) bool {
		return provided.name == on.name && provided.version != "" && on.accepts(provided.version)
	})
}

// below returns the packages and all that they depend on, directly or not.
func (g graph) below(names ...string) map[string]bool {
	found := map[string]bool{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !found[name] {
			found[name] = true
			for _, on := range slices.Concat(g.packages[name].relations("Pre-Depends", "Depends")...) {
				queue = append(queue, g.serving(name, on)...)
			}
		}
	}
	return found
}

// unneeded returns those of the candidates that no package which stays depends on, sorted.
func (g graph) unneeded(candidates map[string]bool) []string {
	going := maps.Clone(candidates)
	queue := slices.DeleteFunc(slices.Sorted(maps.Keys(g.packages)), func(name string) bool {
		return going[name] || g.version(name) == ""
	})
	for ; len(queue) > 0; queue = queue[1:] {
		for _, group := range g.packages[queue[0]].relations("Pre-Depends", "Depends") {
			var needed []string
			for _, on := range group {
				serving := g.serving(queue[0], on)
				if slices.ContainsFunc(serving, func(name string) bool { return !going[name] && g.fits(name, on) }) {
					needed = nil
					break
				}
				needed = append(needed, serving...)
			}
			for _, name := range needed {
				if going[name] {
					delete(going, name)
					queue = append(queue, name)
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(going))
}

// related splits moves into groups, so that no package depends directly on one in another group.
func (g graph) related(moves []Move) (groups [][]Move) {
	uses := func(a, b Move) bool {
		return slices.ContainsFunc(slices.Concat(g.packages[a.Name].relations("Pre-Depends", "Depends", "Breaks")...),
			func(on relation) bool { return on.name == baseName(b.Name) })
	}
	for _, m := range moves {
		joined := []Move{m}
		groups = slices.DeleteFunc(groups, func(group []Move) bool {
			linked := slices.ContainsFunc(group, func(o Move) bool {
				return uses(m, o) || uses(o, m) || baseName(m.Name) == baseName(o.Name)
			})
			if linked {
				joined = append(joined, group...)
			}
			return linked
		})
		groups = append(groups, joined)
	}
	return groups
}
