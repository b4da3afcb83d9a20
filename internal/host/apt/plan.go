package apt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// planner holds what one round is decided from.
type planner struct {
	*Round
	status *database
	ledger ledger
	auto   map[string]bool
	// missing holds the wants of this round that the host does not fulfil.
	missing []Want
	// back is the way back to the release, if it has run here before and packages have changed since.
	back []Move
	// preview is set if the rounds before this one have not been made.
	preview bool
	// spared holds the packages that the last round would remove, and may not.
	spared []string
}

// Preview returns what the round would change, or nil, as far as apt's lists tell without
// a refresh. If apt cannot work it out, the change has just the packages that the release names.
func (r *Round) Preview(ctx context.Context) (*Change, error) {
	p := &planner{Round: r, preview: true}
	c, err := p.plan(ctx)
	if err == nil && c == nil && !r.last && len(p.lost()) > 0 {
		return &Change{Back: true}, nil // Fetch looks for what the cache has lost
	}
	if err == nil {
		return c, nil
	}
	c = &Change{}
	for _, w := range p.missing {
		m := Move{Name: w.Name, Old: p.state(w.Name)}
		if !w.Absent {
			m.New.Version = cmp.Or(w.Version, "(any version)")
		}
		c.Moves = append(c.Moves, m)
	}
	// Newer lists may mend it, and while dpkg is at work its database is in flux.
	inFlux := p.status != nil && p.status.interrupted
	if r.stale(err) || inFlux {
		err = report.BlameHost(err)
	}
	return c, err
}

// plan decides what the round changes. It returns nil if that is nothing.
func (p *planner) plan(ctx context.Context) (*Change, error) {
	c := &Change{Dir: p.dir, Releases: slices.Sorted(slices.Values(p.earlier)), Last: p.last, Timeout: p.timeout}
	var err error
	if p.status, err = readStatus(dpkgDir); err != nil {
		return nil, err
	}
	if p.auto, err = p.status.automatic(); err != nil {
		return nil, err
	}
	if p.ledger, c.OldLedger, err = p.readLedger(); err != nil {
		return nil, err
	}
	back, err := p.ledger.rollbackTo(p.dir)
	if err != nil {
		return nil, err
	}
	p.back = back.Moves
	c.Back = p.back != nil
	c.Broken = p.status.broken()

	if !p.withoutWants {
		p.missing = slices.DeleteFunc(slices.Clone(p.now), func(w Want) bool { return p.ledger.fulfils(p.status, w) })
	}
	switch {
	case p.last:
		c.Moves = p.withMarks(p.leftovers())
	case c.Back:
		c.Moves, err = p.goBack(ctx, slices.Clone(p.missing))
		c.Later = p.leavingLater(c.Moves)
	case len(p.missing) > 0:
		c.Moves, err = p.goForward(ctx, p.missing)
	}
	if err != nil {
		return nil, err
	}
	if runsDpkg(c.Moves) && !c.Back {
		if err := p.checkSound(); err != nil {
			return nil, err
		}
	}
	if err := p.updateLedger(c); err != nil {
		return nil, err
	}
	if len(c.Moves) == 0 && c.NewLedger == c.OldLedger {
		return nil, nil
	}
	return c, nil
}

// updateLedger works out the ledger that the change leaves.
func (p *planner) updateLedger(c *Change) error {
	repair := !c.Back && !p.last && !slices.ContainsFunc(p.missing, func(w Want) bool { return !w.repair })
	// The same plan gives the same change, so that the supervisor knows one that it has tried before.
	c.ID = shortHash(c.Dir, c.OldLedger, fmt.Sprint(c.Moves, c.Last))
	next, err := p.ledger.after(p.Round, c, repair)
	for _, w := range p.missing {
		// apt has met the want, and installed no package of that name.
		virtual := !w.Absent && indexOf(c.Moves, w.Name) < 0 && p.status.version(w.Name) == ""
		if virtual && !slices.Contains(next.Virtual, w.Name) {
			next.Virtual = append(next.Virtual, w.Name)
		}
	}
	// What somebody else removed, and may install again, is no longer holdfast's.
	next.Ours = slices.DeleteFunc(next.Ours, func(name string) bool {
		_, declared := p.wanted[name]
		return !declared && p.status.version(name) == "" && indexOf(c.Moves, name) < 0
	})
	if p.last {
		next.Declared = p.declared
		next.Debs = p.debs
		next.Builds = p.builds
		next.Marked = p.marked(c.Moves)
		next.Spared = p.spared
		known := func(name string) bool { return slices.Contains(p.ledger.Spared, name) }
		c.Spared = slices.DeleteFunc(slices.Clone(p.spared), known)
	}
	c.NewLedger = next.textAfter(c.OldLedger)
	return err
}

// checkSound refuses a host on which dpkg has left packages half installed that
// the release neither declares nor depends on, since apt would go on with them.
func (p *planner) checkSound() error {
	needed := p.status.graph().below(slices.Collect(maps.Keys(p.wanted))...)
	ours := slices.Concat(p.ledger.Ours, p.leftUnconfigured())
	others := slices.DeleteFunc(p.status.broken(), func(name string) bool {
		return needed[name] || slices.Contains(ours, name)
	})
	if len(others) == 0 {
		return nil
	}
	err := fmt.Errorf("dpkg has not finished with %s, which the release does not name", strings.Join(others, ", "))
	const hint = "if no other program is installing packages, run: dpkg --configure -a && apt-get -f install"
	return report.Hint(err, hint)
}

// goForward resolves the wants that the host does not fulfil.
func (p *planner) goForward(ctx context.Context, missing []Want) ([]Move, error) {
	moves, err := p.resolve(ctx, missing)
	if errors.Is(err, errUnresolved) {
		// The mirror may have dropped a version that the cache still has.
		if cached := p.fromCache(missing); !slices.Equal(cached, missing) {
			moves, err = p.resolve(ctx, cached)
		}
	}
	if first := p.beforeRaises(missing); refused(err) && first != nil {
		return p.goForward(ctx, first)
	}
	if errors.Is(err, errUnresolved) {
		if inTheWay := p.hostAgainstLock(missing); inTheWay != nil {
			return nil, inTheWay
		}
		if unsound := p.checkSound(); unsound != nil {
			return nil, unsound
		}
		if broken := p.checkDependencies(ctx); broken != nil {
			return nil, broken
		}
		return nil, report.BlameRelease(err)
	}
	return p.complete(moves), err
}

// checkDependencies fails if the packages that are installed already do not fit together.
func (p *planner) checkDependencies(ctx context.Context) error {
	err := aptGet(queryTimeout, noSources(), []string{"--simulate", "check"}).Run(ctx)
	if err != nil {
		err = fmt.Errorf("apt finds fault with the packages that this host already has: %w", err)
		return report.Hint(err, "mend them with: apt-get -f install")
	}
	return nil
}

// fromCache returns the wants, with a cached .deb for each exact version that has one.
func (p *planner) fromCache(wants []Want) []Want {
	wants = slices.Clone(wants)
	for i, w := range wants {
		// What a lock gives must have the lock's hash.
		locked := p.lock.file(w.Name, w.Version) != nil
		if w.file != "" || w.Absent || locked {
			continue
		}
		_, arch, _ := strings.Cut(p.status.qualified(w.Name), ":")
		version := cmp.Or(w.Version, p.status.packages[w.Name].version)
		for _, arch := range []string{arch, "all"} {
			if file := p.cached(w.Name, State{Version: version, Arch: arch}); durable.Present(file) {
				wants[i].file = file
			}
		}
	}
	return wants
}

// state describes a package as it is now.
func (p *planner) state(name string) State {
	r := p.status.packages[name]
	s := State{Version: r.installed(), Unknown: r.unknown()}
	if s.Version != "" {
		s.Arch = r.arch
		s.Auto = p.auto[name]
		s.Ours = slices.Contains(p.ledger.Ours, name)
		s.Files = r.files()
	} else if r.phase == "config-files" {
		s.Arch = r.arch
		s.Removed = r.version
	}
	for _, c := range r.conffiles() {
		s.Conffiles = append(s.Conffiles, c.path)
		if durable.Present(c.path + distSuffix) {
			s.Conffiles = append(s.Conffiles, c.path+distSuffix)
		}
	}
	return s
}

// complete fills in what apt's plan does not say of each move.
func (p *planner) complete(moves []Move) []Move {
	for i := range moves {
		m := &moves[i]
		m.Old = p.state(m.Name)
		w, declared := p.wanted[m.Name]
		back := indexOf(p.back, m.Name)
		switch {
		case back >= 0 && p.back[back].New.Version == m.New.Version:
			m.New = p.back[back].New
		case m.New.Version == "":
			// A package that goes has no mark and no owner.
		case m.Old.Version != "":
			m.New.Auto = m.Old.Auto
			m.New.Ours = m.Old.Ours
		default:
			m.New.Auto = !declared
			// A package that was the host's own stays so when holdfast only puts it back.
			m.New.Ours = !w.repair || slices.Contains(p.ledger.Ours, m.Name)
		}
	}
	return moves
}
