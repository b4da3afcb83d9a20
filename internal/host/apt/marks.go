package apt

import (
	"maps"
	"slices"
)

// `apt autoremove` takes away a package that is marked as automatically installed.
// So what a release declares is marked manual, and gets its old mark back once it is dropped.

// keptBy returns the installed packages that fulfil what is declared.
func (l ledger) keptBy(s *database, declared map[string][]string) map[string]bool {
	kept := map[string]bool{}
	for name := range installedBy(declared) {
		if s.version(name) != "" {
			kept[name] = true
		} else if slices.Contains(l.Virtual, name) {
			for _, provider := range s.graph().providers[baseName(name)] {
				kept[provider] = true
			}
		}
	}
	return kept
}

// needsMarks reports whether a package that the release declares is marked as automatic.
func (r *Release) needsMarks() bool {
	if r.found == nil {
		return false
	}
	auto, _ := r.found.automatic() // a round reports the failure
	for name := range r.was.keptBy(r.found, r.declared) {
		if auto[name] {
			return true
		}
	}
	return false
}

// withMarks adds the moves that change the marks.
func (p *planner) withMarks(moves []Move) []Move {
	kept := p.ledger.keptBy(p.status, p.declared)
	// A way back may hold the mark that a package had before holdfast kept it.
	moves = slices.DeleteFunc(moves, func(m Move) bool { return kept[m.Name] && m.MarksOnly() && m.New.Auto })
	auto := map[string]bool{}
	for _, name := range p.ledger.Marked {
		auto[name] = true
	}
	for name := range kept {
		auto[name] = false
	}
	for _, name := range slices.Sorted(maps.Keys(auto)) {
		if p.auto[name] == auto[name] || p.status.version(name) == "" || indexOf(moves, name) >= 0 {
			continue
		}
		m := Move{Name: name, Old: p.state(name), New: p.state(name)}
		m.New.Auto = auto[name]
		moves = append(moves, m)
	}
	return moves
}

// marked returns the packages that are manual only because the release declares them, once the moves are made.
func (p *planner) marked(moves []Move) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(p.ledger.keptBy(p.status, p.declared))) {
		i := indexOf(moves, name)
		if slices.Contains(p.ledger.Marked, name) || (i >= 0 && moves[i].Old.Auto && !moves[i].New.Auto) {
			names = append(names, name)
		}
	}
	return names
}
