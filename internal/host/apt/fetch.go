package apt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

var (
	errDownload  = errors.New("cannot download")
	errNoSources = errors.New("this host's apt has no sources")
)

// Fetch plans a round, and gets every .deb that it and its undo need. It changes
// no package. It returns nil if there is nothing to do.
func (r *Round) Fetch(ctx context.Context) (*Change, error) {
	// While another program is at work, the database is in flux, and any verdict on the release would be unsafe.
	unlock, err := lock(ctx, lockWait)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if r.returning && !r.last {
		r.retrieveLost(ctx)
	}
	fetch := r.fetchForward
	if r.RollingBack {
		fetch = r.fetchBack
	}
	c, err := fetch(ctx)
	if err != nil || c == nil {
		return nil, err
	}
	// An earlier try of the same change may have left one.
	return c, durable.RemoveIfThere(r.footprintPath(c.ID))
}

func (r *Round) fetchForward(ctx context.Context) (*Change, error) {
	c, err := r.planWithFreshLists(ctx)
	if err != nil || c == nil {
		return nil, err
	}
	return c, r.cacheOldVersions(ctx, c)
}

// fetchBack is fetchForward for a rollback, which goes as far as it can without whatever is not to be had.
func (r *Round) fetchBack(ctx context.Context) (*Change, error) {
	limited, cancel := context.WithTimeout(ctx, retrieveTimeout)
	defer cancel()
	c, err := r.planWithFreshLists(limited)
	if err != nil && ctx.Err() == nil && !r.last {
		r.stillDiffers("not every package of this release could be put back: %v", err)
		only := *r
		only.withoutWants = true
		c, err = only.planAndDownload(ctx)
	}
	if err != nil || c == nil {
		return nil, err
	}
	_ = r.cacheOldVersions(limited, c) // an undo that lacks a package says so
	return c, nil
}

// retrieveLost puts what the cache has lost of the way back into it again.
func (r *Round) retrieveLost(ctx context.Context) {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return // planning reports it
	}
	back, _ := r.was.rollbackTo(r.dir)
	p := &planner{Round: r, status: status, back: back.Moves}
	r.retrieve(ctx, append([]string{r.dir}, r.earlier...), p.lost())
	clear(r.answers) // that may have refreshed the lists
}

// planWithFreshLists refreshes apt's lists if its sources have changed, or if they cannot supply what is wanted.
func (r *Round) planWithFreshLists(ctx context.Context) (c *Change, err error) {
	if !r.installsAnew() || !r.sourcesChanged(ctx) || r.hasAllItNeeds(ctx) {
		c, err = r.planAndDownload(ctx)
		if !r.stale(err) {
			return c, err
		}
	}
	clear(r.answers)
	trouble, err := r.refresh(ctx)
	if err != nil {
		return nil, err
	}
	c, err = r.planAndDownload(ctx)
	if r.stale(err) && trouble != nil {
		return c, report.BlameHost(fmt.Errorf("%w; and apt's lists could not be refreshed: %w", err, trouble))
	}
	if r.stale(err) && r.lock == nil && slices.ContainsFunc(r.now, Want.needsMirror) && hasNoSources(ctx) {
		err = report.BlameHost(fmt.Errorf("%w; and %w", err, errNoSources))
		err = report.Hint(err, "give it a mirror, or give the release a source or a lock")
	}
	return c, err
}

// installsAnew reports whether the round has a package to install. A rollback and a repair have theirs in the cache.
func (r *Round) installsAnew() bool {
	return !r.returning && slices.ContainsFunc(r.now, func(w Want) bool {
		return !w.Absent && !w.repair && !r.was.fulfils(r.found, w)
	})
}

// hasAllItNeeds reports whether the round installs only the release's own .deb files and those of its lock,
// for which a host needs no lists of a mirror.
func (r *Round) hasAllItNeeds(ctx context.Context) bool {
	c, err := (&planner{Round: r}).plan(ctx)
	if err != nil || c == nil {
		return false
	}
	return !slices.ContainsFunc(c.Moves, func(m Move) bool {
		return m.New.Version != "" && m.file == "" && r.lock.file(m.Name, m.New.Version) == nil
	})
}

// Prefetch is Fetch for a round that others come before, so that a mirror which is down is
// found before they change anything.
func (r *Round) Prefetch(ctx context.Context) error {
	_, err := r.Fetch(ctx)
	// An earlier round may install the package that adds this one's mirror.
	lacksMirror := report.ReleaseAtFault(err) || errors.Is(err, errNoSources)
	if errors.Is(err, errUnresolved) && lacksMirror {
		return nil
	}
	return err
}

// stale reports whether a failure to plan or to download may come from lists of packages that are out of date.
func (r *Round) stale(err error) bool {
	if !errors.Is(err, errUnresolved) && !errors.Is(err, errDownload) {
		return false
	}
	return slices.ContainsFunc(r.now, func(w Want) bool { return !w.Absent })
}

func (r *Round) planAndDownload(ctx context.Context) (*Change, error) {
	p := &planner{Round: r}
	c, err := p.plan(ctx)
	if err != nil || c == nil {
		return nil, err
	}
	wanted := map[string]State{}
	for _, m := range c.Moves {
		switch {
		case m.file != "":
			// An earlier release may have had other bytes under the same version, so the cache's copy is not trusted.
			err = errors.Join(err, r.store(m.file, m.Name, m.New))
		case r.needsDownload(c, m):
			wanted[m.Name] = m.New
		}
	}
	if err != nil {
		return nil, err
	}
	if err := r.fetchLocked(ctx, c, wanted); err != nil {
		return nil, err
	}
	failure := r.download(ctx, wanted)
	for _, m := range c.Moves {
		if _, missing := wanted[m.Name]; !missing {
			continue
		}
		// A package that is only installed again can do with what the cache has.
		if m.New.Version != m.Old.Version || !durable.Present(r.cached(m.Name, m.New)) {
			return nil, errors.Join(fmt.Errorf("%w %s %s", errDownload, m.Name, m.New.Version), failure)
		}
	}
	if err := p.findShared(ctx, c); err != nil {
		return nil, err
	}
	return c, p.updateLedger(c)
}

// needsDownload reports whether a move unpacks a .deb that has to come from a mirror. A rollback trusts the cache.
func (h *Host) needsDownload(c *Change, m Move) bool {
	unpacks := m.New.Version != m.Old.Version || slices.Contains(c.Broken, m.Name)
	if m.New.Version == "" || !unpacks {
		return false
	}
	return !c.Back || !durable.Present(h.cached(m.Name, m.New))
}

// findShared adds the installed packages whose files a new one may take over, which an undo has to install again.
// A new package that stands in for a wanted name is not left marked as automatic.
func (p *planner) findShared(ctx context.Context, c *Change) error {
	standsIn := func(provided relation) bool {
		return slices.ContainsFunc(p.missing, func(w Want) bool {
			return !w.Absent && baseName(w.Name) == provided.name && indexOf(c.Moves, w.Name) < 0
		})
	}
	isNew := func(m Move) bool { return m.New.Version != "" && m.New.Version != m.Old.Version }
	controls := make([]stanza, len(c.Moves))
	err := sideBySide(c.Moves, func(i int, m Move) (err error) {
		if isNew(m) {
			controls[i], err = control(ctx, p.cached(m.Name, m.New))
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, m := range c.Moves {
		if !isNew(m) {
			continue
		}
		fields := controls[i]
		if err := p.checkIdentity(c, m, fields); err != nil {
			return err
		}
		if m.Old.Version == "" && slices.ContainsFunc(slices.Concat(fields.relations("Provides")...), standsIn) {
			c.Moves[i].New.Auto = false
		}
		for _, on := range slices.Concat(fields.relations("Replaces")...) {
			now := p.state(on.name)
			listed := indexOf(c.Moves, on.name) >= 0 || indexOf(c.Shared, on.name) >= 0
			if now.Version == "" || listed || !on.accepts(now.Version) {
				continue
			}
			if on.name == own {
				const text = "%s would replace files of holdfast's own package, which no release may do"
				return report.BlameRelease(fmt.Errorf(text, m.Name))
			}
			c.Shared = append(c.Shared, Move{Name: on.name, Old: now, New: now})
		}
	}
	return nil
}

// checkIdentity refuses a .deb that is another package than the lock or the mirror's list says.
func (p *planner) checkIdentity(c *Change, m Move, fields stanza) error {
	is := fields.debName()
	switch {
	case m.file != "" || is == debName(m.Name, m.New):
		return nil
	case p.lock.file(m.Name, m.New.Version) != nil:
		const format = "%s gives %s %s the hash of another package, %s"
		return report.BlameRelease(fmt.Errorf(format, p.lock.Path(), m.Name, m.New.Version, is))
	case c.Back:
		return nil
	}
	err := fmt.Errorf("%w %s %s: its mirror lists another package under that name, %s",
		errDownload, m.Name, m.New.Version, is)
	return report.Hint(err, "have that repository's list made again")
}
