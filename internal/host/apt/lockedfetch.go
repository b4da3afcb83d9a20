package apt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/lockfile"
)

// lockedDownload gets the .deb files of a lock into the cache.
type lockedDownload struct {
	*Round
	// missing holds the packages that are yet to be found.
	missing map[string]State
	// trouble is why a source gave no answer that can be held against the release.
	trouble error
}

// fetchLocked gets those of the wanted packages that the lock lists, and deletes them from wanted. It looks in the
// release, in the caches, in the feed and on the host's mirrors, and takes only a file that has the lock's hash.
func (r *Round) fetchLocked(ctx context.Context, c *Change, wanted map[string]State) error {
	d := lockedDownload{Round: r, missing: map[string]State{}}
	for _, m := range c.Moves {
		_, isWanted := wanted[m.Name]
		// A package that is only installed again can do with a copy that was packed on this host.
		hasCopy := m.New.Version == m.Old.Version && r.has(m.Name, m.New)
		if isWanted && !hasCopy && r.lock.file(m.Name, m.New.Version) != nil {
			d.missing[m.Name] = m.New
			delete(wanted, m.Name)
		}
	}
	for _, look := range []func(context.Context) error{d.fromDisk, d.fromFeed, d.fromMirrors} {
		if len(d.missing) == 0 {
			return nil
		}
		if err := look(ctx); err != nil {
			return err
		}
	}
	if len(d.missing) == 0 {
		return nil
	}
	var names []string
	for name, p := range d.each {
		names = append(names, name+" "+p.Version)
	}
	if d.trouble != nil {
		return report.BlameHost(fmt.Errorf("%w %s: %w", errDownload, release.List(names), d.trouble))
	}
	const format = "%w %s: it is not in the release, the cache or the feed, and no mirror of this host has it"
	err := report.BlameRelease(fmt.Errorf(format, errDownload, release.List(names)))
	return report.Hint(err, "publish the release to this host's feed, or build it with --offline")
}

// each yields the lock's entry of each missing package, in order.
func (d *lockedDownload) each(yield func(string, lockfile.Package) bool) {
	for _, name := range slices.Sorted(maps.Keys(d.missing)) {
		if !yield(name, *d.lock.file(name, d.missing[name].Version)) {
			return
		}
	}
}

func isLockedFile(ctx context.Context, path string, p lockfile.Package) bool {
	return durable.SizeOf(path) == p.Size && hasSum(ctx, path, "SHA256:"+p.SHA256)
}

func (d *lockedDownload) fromDisk(ctx context.Context) error {
	for name, p := range d.each {
		state := d.missing[name]
		carried := filepath.Join(d.dir, p.InRelease())
		places := []string{carried, d.cached(name, state), filepath.Join(aptCache, debName(name, state))}
		i := slices.IndexFunc(places, func(path string) bool { return isLockedFile(ctx, path, p) })
		if i < 0 && durable.Present(carried) {
			const format = "%s, which is to be %s %s, does not have the hash that the lock gives"
			return report.BlameRelease(fmt.Errorf(format, p.InRelease(), name, p.Version))
		}
		if i < 0 {
			continue
		}
		if err := d.store(places[i], name, state); err != nil {
			return err
		}
		delete(d.missing, name)
	}
	return nil
}

func (d *lockedDownload) fromFeed(ctx context.Context) error {
	if err := d.begin(); err != nil {
		return err
	}
	for name, p := range d.each {
		file := d.workPath(p.SHA256 + ".deb")
		err := d.FromFeed(ctx, p, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			// A feed names each file by its hash, so even wrong bytes are the feed's fault, and not the release's.
			d.trouble = fmt.Errorf("the feed: %s: %w", p.InFeed(), err)
			return nil
		}
		if err := d.moveIn(file, name, d.missing[name]); err != nil {
			return err
		}
		delete(d.missing, name)
	}
	return nil
}

func (d *lockedDownload) fromMirrors(ctx context.Context) error {
	left := maps.Clone(d.missing)
	if err := d.download(ctx, left); len(left) > 0 && !errors.Is(err, errNotListed) {
		d.trouble = errors.Join(d.trouble, err)
	}
	var differing []string
	for name, p := range d.each {
		if _, isLeft := left[name]; isLeft {
			continue
		}
		file := d.cached(name, d.missing[name])
		if isLockedFile(ctx, file, p) {
			delete(d.missing, name)
			continue
		}
		differing = append(differing, name+" "+p.Version)
		if err := durable.Remove(file); err != nil {
			return err
		}
	}
	if len(differing) == 0 {
		return nil
	}
	err := fmt.Errorf("on this host's mirror, %s does not have the hash that the lock gives", release.List(differing))
	if d.trouble != nil {
		return report.BlameHost(fmt.Errorf("%w; and %w", err, d.trouble))
	}
	return report.BlameRelease(report.Hint(err, "renew the lock with: holdfast lock DIR"))
}
