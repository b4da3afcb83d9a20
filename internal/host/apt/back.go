package apt

import (
	"context"
	"errors"
	"maps"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// A rollback takes two rounds. The first puts back versions and removed packages,
// so that the release's files are checked by the programs that they were written
// for. The last removes what the newer release added, once its files are gone.

// due returns the moves of the way back that are still to be made, and that nothing on the host speaks against.
func (p *planner) due() []Move {
	return slices.DeleteFunc(slices.Clone(p.back), func(m Move) bool {
		r := p.status.packages[m.Name]
		w, declared := p.wanted[m.Name]
		changedSince := r.installed() != m.Old.Version || r.selection == "hold"
		return changedSince || r.installed() == m.New.Version || (declared && !w.allows(m.New.Version))
	})
}

// lost returns the versions that those moves need, and that the cache lacks.
func (p *planner) lost() map[string]State {
	lost := map[string]State{}
	for _, m := range p.due() {
		if m.New.Version != "" && !p.has(m.Name, m.New) {
			lost[m.Name] = m.New
		}
	}
	return lost
}

// open returns those of the moves that can be made.
func (p *planner) open() []Move {
	lost := p.lost()
	return slices.DeleteFunc(p.due(), func(m Move) bool { return lost[m.Name].Version != "" })
}

// leavingLater returns the packages that the last round will remove, once the first has made the moves.
func (p *planner) leavingLater(moves []Move) []string {
	// The versions that the moves replace will need nothing by then.
	candidates := map[string]bool{}
	for _, m := range slices.Concat(p.open(), moves) {
		candidates[m.Name] = m.New.Version == "" || indexOf(moves, m.Name) >= 0
	}
	maps.DeleteFunc(candidates, func(_ string, going bool) bool { return !going })
	maps.DeleteFunc(candidates, func(name string, _ bool) bool { return p.spares(name) })
	going := p.status.graph().unneeded(candidates)
	return slices.DeleteFunc(going, func(name string) bool { return indexOf(moves, name) >= 0 })
}

// goBack returns the first round of a rollback, with whatever else the release's wants need.
func (p *planner) goBack(ctx context.Context, missing []Want) ([]Move, error) {
	// A package that is back, but that failed to configure, gets its next try after the files.
	missing = slices.DeleteFunc(missing, func(w Want) bool {
		return indexOf(p.back, w.Name) >= 0 && w.allows(p.status.version(w.Name))
	})
	returning := slices.DeleteFunc(p.open(), func(m Move) bool {
		return m.New.Version == "" && !p.wanted[m.Name].Absent
	})
	if len(returning)+len(missing) == 0 {
		return nil, nil
	}
	moves, err := p.resolve(ctx, p.wantsFor(returning, missing))
	if err == nil || !refused(err) {
		return p.complete(moves), err
	}
	if len(p.wantsFor(returning, missing)) == len(returning) && p.checkDependencies(ctx) != nil {
		// apt can judge nothing on this host, and that must not block a rollback.
		return p.complete(returning), nil
	}
	// Something that was installed since needs a newer version. Put back as much as that allows.
	var possible []Move
	for _, group := range p.status.graph().related(returning) {
		if _, err := p.resolve(ctx, p.wantsFor(slices.Concat(possible, group), nil)); err == nil {
			possible = append(possible, group...)
		} else if !refused(err) {
			return nil, err
		}
	}
	if wants := p.wantsFor(possible, missing); len(wants) > 0 {
		moves, err := p.goForward(ctx, wants)
		// The release has run here, so what has become of the host since is to blame.
		return moves, report.BlameHost(err)
	}
	return nil, nil
}

// wantsFor returns a want for each move, to be met from the cache, and then the others that are about other packages.
func (p *planner) wantsFor(moves []Move, others []Want) (wants []Want) {
	for _, m := range moves {
		wants = append(wants, Want{
			Name:    m.Name,
			Version: m.New.Version,
			Absent:  m.New.Version == "",
			file:    p.cached(m.Name, m.New),
		})
	}
	for _, w := range others {
		if indexOf(moves, w.Name) < 0 {
			wants = append(wants, w)
		}
	}
	return wants
}

// refused reports whether resolving failed because of what was asked, and not because apt could not run.
func refused(err error) bool {
	return errors.Is(err, errUnresolved) || errors.Is(err, errHeld) || report.ReleaseAtFault(err)
}

// dropped returns the packages that the last release wanted installed, and that this one does not declare.
func (p *planner) dropped() map[string]bool {
	names := installedBy(p.ledger.Declared)
	for _, name := range p.ledger.Spared {
		names[name] = true
	}
	kept := installedBy(p.declared)
	maps.DeleteFunc(names, func(name string, _ bool) bool { return kept[name] })
	return names
}

func installedBy(declared map[string][]string) map[string]bool {
	names := map[string]bool{}
	for _, texts := range declared {
		for _, text := range texts {
			if name, absent := nameIn(text); !absent {
				names[name] = true
			}
		}
	}
	return names
}

// removable returns the packages that the last round removes, unless one that stays needs them.
func (p *planner) removable(g graph) map[string]bool {
	var dropped []string
	for name := range p.dropped() {
		if slices.Contains(p.ledger.Virtual, name) {
			dropped = append(dropped, g.providers[baseName(name)]...)
		}
		dropped = append(dropped, name)
	}
	candidates := g.below(dropped...)
	maps.DeleteFunc(candidates, func(name string, _ bool) bool {
		ranWith := slices.ContainsFunc(p.back, func(m Move) bool { return m.Name == name && m.New.Version != "" })
		askedForByHost := !p.auto[name] && !slices.Contains(dropped, name)
		return ranWith || askedForByHost || !slices.Contains(p.ledger.Ours, name)
	})
	for _, m := range p.open() {
		if m.New.Version == "" {
			candidates[m.Name] = true
		}
	}
	kept := installedBy(p.declared)
	maps.DeleteFunc(candidates, func(name string, _ bool) bool {
		return kept[name] || p.status.version(name) == "" || p.status.packages[name].selection == "hold"
	})
	for _, name := range p.ledger.Virtual {
		if kept[name] {
			for _, provider := range g.providers[baseName(name)] {
				delete(candidates, provider)
			}
		}
	}
	p.spareIndispensable(candidates)
	return candidates
}

// leftovers returns the last round: it removes what nothing needs any more, and finishes a rollback.
func (p *planner) leftovers() (moves []Move) {
	g := p.status.graph()
	candidates := p.removable(g)
	p.spare(g, candidates)
	going := g.unneeded(candidates)
	if p.preview && p.returning {
		// The newer versions, which may need them, will have gone by then.
		going = slices.Sorted(maps.Keys(candidates))
	}
	for _, name := range going {
		moves = append(moves, Move{Name: name})
		delete(candidates, name)
	}
	moves = p.complete(moves)
	// A dropped package that another still needs is marked, so that it goes when that one does.
	for _, name := range slices.Sorted(maps.Keys(candidates)) {
		if now := p.state(name); !now.Auto && now.Ours {
			marked := now
			marked.Auto = true
			moves = append(moves, Move{Name: name, Old: now, New: marked})
		}
	}
	if p.preview {
		return moves
	}
	return append(moves, p.unfinished(moves)...)
}

// unfinished returns what a rollback still has to do for packages that are at the right
// version, and warns of those that are not and that the moves leave so.
func (p *planner) unfinished(moves []Move) (more []Move) {
	lost := p.lost()
	for _, m := range p.back {
		now := p.state(m.Name)
		planned := indexOf(moves, m.Name)
		goes := planned >= 0 && moves[planned].New.Version == ""
		if goes || slices.Contains(p.spared, m.Name) {
			continue
		}
		if now.Version != m.New.Version {
			why := "something else has changed, holds or needs it"
			if lost[m.Name].Version != "" {
				why = "that is in no cache, in no version on the disk and on no mirror"
			}
			p.stillDiffers("%s stays at %s, though this release ran with %s: %s",
				m.Name, orNone(now.Version), orNone(m.New.Version), why)
			continue
		}
		if planned < 0 && p.needsFinishing(m, now) {
			more = append(more, Move{Name: m.Name, Old: now, New: m.New})
		}
	}
	return more
}

// needsFinishing reports whether a package that has the version of a rollback's move is not yet in the move's state.
func (p *planner) needsFinishing(m Move, now State) bool {
	if now.Version == "" {
		// The first round had to remove it, while the newer release's files were still in the place of its conffiles.
		return m.New.Unknown && !now.Unknown
	}
	if p.status.packages[m.Name].broken() {
		return true
	}
	lacksFiles := now.Files < m.New.Files && durable.Present(p.cached(m.Name, m.New))
	hasNewerMark := now.Auto != m.New.Auto && now.Auto == m.Old.Auto
	return lacksFiles || hasNewerMark
}
