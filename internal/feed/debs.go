package feed

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/feed/bundle"
	"holdfast/internal/feed/feedstore"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/lockfile"
)

// A feed holds each .deb that the locks of its releases name, since mirrors drop old versions. Each such release
// also has a list of their names, which the index gives the hash of. So pruning need not open any bundle.

const (
	debsDir    = lockfile.FeedDir
	debSuffix  = ".deb"
	listSuffix = ".list"
)

func (r Release) debList() string { return debsDir + "/" + r.Debs + listSuffix }

// lockedDebs is the packages that a bundle's locks name, and that it does not carry.
type lockedDebs struct {
	packages []lockfile.Package
	cache    archive.Cache
}

func debsOf(ctx context.Context, b *bundle.Bundle) (lockedDebs, error) {
	packages, err := b.LockedPackages(ctx)
	return lockedDebs{packages: packages}, err
}

// list returns the content of the list, and its hash. Both are empty if there are no packages.
func (l lockedDebs) list() (text []byte, sum string) {
	var names []string
	for _, p := range l.packages {
		names = append(names, p.InFeed()+"\n")
	}
	if len(names) == 0 {
		return nil, ""
	}
	slices.Sort(names)
	text = []byte(strings.Join(names, ""))
	return text, release.Hash(text)
}

// addDebs adds the packages to what is uploaded, and downloads those that the feed lacks.
// It returns the size of each that the feed has.
func (s *staging) addDebs(ctx context.Context, l lockedDebs) (have map[string]int64, err error) {
	text, sum := l.list()
	if sum == "" {
		return nil, nil
	}
	if l.cache, err = archive.UserCache(); err != nil {
		return nil, err
	}
	if have, err = s.store.List(ctx, debsDir); err != nil {
		return nil, err
	}
	list := feedstore.Bytes(text)
	list.Immutable = true
	listName := Release{Debs: sum}.debList()
	s.files[listName] = list
	delete(have, listName) // publishing again mends it
	var missing []lockfile.Package
	for _, p := range l.packages {
		s.files[p.InFeed()] = l.content(p)
		if have[p.InFeed()] != p.Size {
			missing = append(missing, p)
		}
	}
	if err := l.cache.FetchLocked(ctx, missing); err != nil {
		return nil, err
	}
	const stored = "the release locks %d packages, of which %d are new to the feed"
	s.findings = append(s.findings, report.Infof("locked-packages", stored, len(l.packages), len(missing)))
	return have, nil
}

// content fetches the package only when it is read, as it is if a prune takes it from the feed meanwhile.
func (l lockedDebs) content(p lockfile.Package) feedstore.Content {
	read := func(ctx context.Context, use func(io.Reader) error) error {
		if err := l.cache.FetchLocked(ctx, []lockfile.Package{p}); err != nil {
			return err
		}
		f, err := durable.Open(l.cache.Path(p.SHA256), p.Size)
		if err != nil {
			return err
		}
		defer f.Close()
		return use(f)
	}
	return feedstore.Content{Size: p.Size, SHA256: p.SHA256, Immutable: true, Read: read}
}

// debsOf returns the names of the packages that the feed is to hold for a release.
func (d *draft) debsOf(ctx context.Context, r Release) ([]string, error) {
	if r.Debs == "" {
		return nil, nil
	}
	list, err := d.Store.Read(ctx, r.debList(), lockfile.SizeLimit)
	if err == nil && release.Hash(list.Data) != r.Debs {
		err = fmt.Errorf("%s/%s is damaged", d.Store, r.debList())
	}
	if err != nil {
		err = fmt.Errorf("the list of the packages of release %s: %w", r.Version, err)
		return nil, report.Hint(err, "publish that release's bundle file again")
	}
	return strings.Fields(string(list.Data)), nil
}

// listDebs gives the releases' lists to the entries that are there already, and were published without them.
func (c *channel) listDebs(releases []Release) {
	for _, r := range releases {
		if i := c.position(r); i >= 0 && r.Debs != "" {
			c.Releases[i].Debs = r.Debs
		}
	}
}

// spareDebs takes the packages that any release names out of the files that are to be deleted.
func (d *draft) spareDebs(ctx context.Context, files map[string]int64) {
	for _, c := range d.channels {
		for _, r := range c.Releases {
			names, err := d.debsOf(ctx, r)
			if err != nil {
				err = fmt.Errorf("no package is deleted, because of %w", err)
				d.findings = append(d.findings, report.FromError(report.Warning, "packages-kept", err))
				maps.DeleteFunc(files, func(name string, _ int64) bool { return strings.HasSuffix(name, debSuffix) })
			}
			for _, name := range names {
				delete(files, name)
			}
		}
	}
}
