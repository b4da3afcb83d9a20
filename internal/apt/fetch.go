package apt

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"holdfast/internal/durable"
	"holdfast/internal/proc"
	"holdfast/internal/report"
)

var errDownload = errors.New("cannot download")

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
		r.retrieveWayBack(ctx)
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
	return c, r.keepWayBack(ctx, slices.Concat(c.Moves, c.Shared))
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
	_ = r.keepWayBack(limited, slices.Concat(c.Moves, c.Shared)) // an undo that lacks a package says so
	return c, nil
}

// retrieveWayBack puts what the cache has lost of the way back into it again.
func (r *Round) retrieveWayBack(ctx context.Context) {
	status, err := readStatus(dpkgDir)
	if err != nil {
		return // planning reports it
	}
	way, _ := r.was.wayBackTo(r.dir)
	p := &planner{Round: r, status: status, back: way.Moves}
	r.retrieve(ctx, append([]string{r.dir}, r.earlier...), p.lost())
}

// planWithFreshLists refreshes apt's lists if its sources have changed, or if they cannot supply what is wanted.
func (r *Round) planWithFreshLists(ctx context.Context) (c *Change, err error) {
	if !r.installsAnew() || !r.sourcesChanged(ctx) || r.hasAllItNeeds(ctx) {
		if c, err = r.planAndDownload(ctx); !r.stale(err) {
			return c, err
		}
	}
	trouble, err := r.refresh(ctx)
	if err != nil {
		return nil, err
	}
	if c, err = r.planAndDownload(ctx); r.stale(err) && trouble != nil {
		err = report.BlameHost(fmt.Errorf("%w; and apt's lists could not be refreshed: %w", err, trouble))
	}
	return c, err
}

// installsAnew reports whether the round has a package to install. A rollback and a repair have theirs in the cache.
func (r *Round) installsAnew() bool {
	return !r.returning && slices.ContainsFunc(r.now, func(w Want) bool {
		return !w.Absent && !w.repair && !r.was.fulfils(r.found, w)
	})
}

// hasAllItNeeds reports whether the round installs only the release's own .deb files, for which a host needs no mirror.
func (r *Round) hasAllItNeeds(ctx context.Context) bool {
	c, err := (&planner{Round: r}).plan(ctx)
	if err != nil || c == nil {
		return false
	}
	return !slices.ContainsFunc(c.Moves, func(m Move) bool { return m.New.Version != "" && m.file == "" })
}

// Prefetch is Fetch for a round that others come before, so that a mirror which is down is found before they change anything.
func (r *Round) Prefetch(ctx context.Context) error {
	_, err := r.Fetch(ctx)
	// An earlier round may install the package that adds this one's mirror, or dpkg-repack.
	if errors.Is(err, errUnresolved) && report.ReleaseAtFault(err) || errors.Is(err, exec.ErrNotFound) {
		return nil
	}
	return err
}

// stale reports whether a failure to plan or to download may come from lists of packages that are out of date.
func (r *Round) stale(err error) bool {
	return (errors.Is(err, errUnresolved) || errors.Is(err, errDownload)) && slices.ContainsFunc(r.now, func(w Want) bool { return !w.Absent })
}

func (r *Round) planAndDownload(ctx context.Context) (*Change, error) {
	h, p := r.Host, &planner{Round: r}
	c, err := p.plan(ctx)
	if err != nil || c == nil {
		return nil, err
	}
	wanted := map[string]State{}
	for _, m := range c.Moves {
		switch {
		case m.file != "":
			// An earlier release may have had other bytes under the same version, so the cache's copy is not trusted.
			err = errors.Join(err, h.store(m.file, m.Name, m.New))
		case m.New.Version != "" && (m.New.Version != m.Old.Version || slices.Contains(c.Broken, m.Name)) && (!c.Back || !exists(h.cached(m.Name, m.New))):
			wanted[m.Name] = m.New
		}
	}
	if err != nil {
		return nil, err
	}
	failure := h.download(ctx, wanted)
	for _, m := range c.Moves {
		if _, missing := wanted[m.Name]; missing && (m.New.Version != m.Old.Version || !exists(h.cached(m.Name, m.New))) {
			return nil, errors.Join(fmt.Errorf("%w %s %s", errDownload, m.Name, m.New.Version), failure)
		}
	}
	if err := p.findShared(ctx, c); err != nil {
		return nil, err
	}
	return c, p.record(c)
}

// download fetches packages from the mirrors into the cache, and deletes those that it got from wanted.
func (h *Host) download(ctx context.Context, wanted map[string]State) error {
	if len(wanted) == 0 {
		return nil
	}
	// apt downloads as its own user, if that user may write here.
	attrs := durable.Perm(0o700)
	if info, err := os.Stat("/var/lib/apt/lists/partial"); err == nil {
		attrs.UID = int(info.Sys().(*syscall.Stat_t).Uid)
	}
	dir, err := h.scratch(attrs)
	if err != nil {
		return err
	}
	spelled := spellingsOf(ctx, slices.Collect(maps.Keys(wanted)))
	// fileOf returns the name that apt gives to a package's file.
	fileOf := func(name string, s State) string {
		return debName(name, State{Version: spelled.forApt(name, s.Version), Arch: s.Arch})
	}
	arguments := func(only func(file string) bool) []string {
		args := []string{"download", "--"}
		for name, s := range wanted {
			if only(fileOf(name, s)) {
				args = append(args, baseName(name)+":"+s.Arch+"="+spelled.forApt(name, s.Version))
			}
		}
		return args
	}
	// apt lists the files that it knows, even when it fails for the others.
	query := aptGet(queryTimeout, []string{"--print-uris"}, arguments(func(string) bool { return true }))
	query.Dir = dir
	listing, queryErr := query.Output(ctx)
	sums := map[string]string{}
	for line := range strings.Lines(string(listing)) {
		if words := strings.Fields(line); len(words) == 4 { // 'URI' FILE SIZE TYPE:SUM
			sums[words[1]] = words[3]
		}
	}
	take := func(from string) (err error) {
		for name, s := range wanted {
			if file := filepath.Join(from, fileOf(name, s)); hasSum(ctx, file, sums[fileOf(name, s)]) {
				if err = h.store(file, name, s); err != nil {
					return err
				}
				delete(wanted, name)
			}
		}
		return nil
	}
	if err := errors.Join(take(filepath.Join(h.Store, "debs")), take(aptCache)); err != nil {
		return err
	}
	args := arguments(func(file string) bool { return sums[file] != "" })
	if len(args) == 2 {
		return queryErr
	}
	get := aptGet(downloadTimeout, options("quiet=2"), args)
	get.Dir = dir
	return errors.Join(queryErr, get.Run(ctx), take(dir))
}

const aptCache = "/var/cache/apt/archives"

// hasSum reports whether a file has the checksum that apt gives, such as "SHA256:ab12".
func hasSum(ctx context.Context, path, sum string) bool {
	kind, want, _ := strings.Cut(sum, ":")
	newHash := map[string]func() hash.Hash{"SHA256": sha256.New, "SHA512": sha512.New}[kind]
	f, err := durable.Open(path, debLimit)
	if err != nil {
		return false
	}
	defer f.Close()
	if newHash == nil {
		return false
	}
	report.Step(ctx, "checking a package", downloadTimeout)
	h := newHash()
	_, err = io.Copy(h, f)
	return err == nil && hex.EncodeToString(h.Sum(nil)) == want
}

// store copies a .deb into the cache, where it survives a power cut.
func (h *Host) store(file, name string, s State) error {
	to := h.cached(name, s)
	if file == to {
		return nil
	}
	f, err := durable.Open(file, debLimit)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := errors.Join(durable.MkdirAll(h.Store, 0o755), durable.MkdirAll(filepath.Dir(to), 0o700)); err != nil {
		return err
	}
	return durable.Replace(to, f, 0o600)
}

// findShared adds the installed packages whose files a new one may take over, which an undo has to install again.
// A new package that stands in for a wanted name is not left marked as automatic.
func (p *planner) findShared(ctx context.Context, c *Change) error {
	standsIn := func(provided relation) bool {
		return slices.ContainsFunc(p.missing, func(w Want) bool {
			return !w.Absent && baseName(w.Name) == provided.name && indexOf(c.Moves, w.Name) < 0
		})
	}
	for i, m := range c.Moves {
		if m.New.Version == "" || m.New.Version == m.Old.Version {
			continue
		}
		fields, err := control(ctx, p.cached(m.Name, m.New))
		if err != nil {
			return err
		}
		if m.Old.Version == "" && slices.ContainsFunc(slices.Concat(fields.relations("Provides")...), standsIn) {
			c.Moves[i].New.Auto = false
		}
		for _, on := range slices.Concat(fields.relations("Replaces")...) {
			now := p.state(on.name)
			if now.Version == "" || indexOf(c.Moves, on.name) >= 0 || indexOf(c.Shared, on.name) >= 0 ||
				on.version != "" && proc.ExitCode(command(queryTimeout, "dpkg", "--compare-versions", now.Version, on.operator, on.version).Run(ctx)) == 1 {
				continue
			}
			if on.name == own {
				return report.BlameRelease(fmt.Errorf("%s would replace files of holdfast's own package, which no release may do", m.Name))
			}
			c.Shared = append(c.Shared, Move{Name: on.name, Old: now, New: now})
		}
	}
	return nil
}
