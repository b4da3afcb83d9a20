package rehearse

import (
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
	"holdfast/supervisor/internal/rehearse/box"
)

// debianArch returns the architecture of the hosts, as dpkg names it.
func debianArch() string {
	if runtime.GOARCH == "arm" {
		return "armhf"
	}
	return runtime.GOARCH
}

// lockOf returns a release's lock for the hosts, or nil. One that cannot be read is left for a host to refuse.
func (r *rehearsal) lockOf(s *source) *lockfile.Lock {
	here := lockfile.Platform{Suite: r.base.Suite, Arch: debianArch()}
	if all, _ := lockfile.List(s.dir); len(all) > 0 && !slices.Contains(all, here) {
		r.note("%s has no lock for %s, so its locks were not rehearsed", s.label, here)
	}
	lock, _ := lockfile.Read(s.dir, here)
	return lock
}

// isCoveredBy reports whether a lock, which may be nil, has every package that the release names.
func (s *source) isCoveredBy(lock *lockfile.Lock) bool {
	lacksSome := func(need PackageNeed) bool { return len(lock.Lacks(need.Install)) > 0 }
	return lock != nil && !slices.ContainsFunc(s.needs.Packages, lacksSome)
}

// fetchLocked returns the packages of a lock that a host may need, once the cache has them. It reads no mirror's lists.
// What no source has any more is left out, and a host names it if it does need it.
func (r *rehearsal) fetchLocked(
	ctx context.Context, s *source, lock *lockfile.Lock, cache archive.Cache,
) ([]lockfile.Package, error) {
	installed, err := apt.List(box.Inside(r.base.Dir, apt.StatusFile))
	if err != nil {
		return nil, err
	}
	has := map[string]string{}
	for _, p := range installed {
		has[p.Name] = p.Version
	}
	if s != r.release {
		r.noteUnpatched(s, lock, has)
	}
	pins := slices.ContainsFunc(s.needs.Packages, func(need PackageNeed) bool {
		return strings.Contains(strings.Join(need.Install, " "), "=")
	})
	needed := slices.DeleteFunc(lockfile.Files(lock), func(p lockfile.Package) bool {
		// Only an exact version takes a package of the base down.
		staysNewer := has[p.Name] != "" && debname.Compare(has[p.Name], p.Version) > 0 && !pins
		return has[p.Name] == p.Version || staysNewer || durable.Present(filepath.Join(s.dir, p.InRelease()))
	})
	if err := cache.FetchLocked(report.During(ctx, "downloading the locked packages"), needed); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		r.note("the hosts lack some packages that %s locks: %s", s.label, cause)
	}
	isMissing := func(p lockfile.Package) bool { return !durable.Present(cache.Path(p.SHA256)) }
	return slices.DeleteFunc(needed, isMissing), ctx.Err()
}

// noteUnpatched names the packages that a real host has as an earlier release locks them, and the base has newer.
func (r *rehearsal) noteUnpatched(s *source, lock *lockfile.Lock, has map[string]string) {
	var names []string
	for _, p := range lockfile.Files(lock) {
		if has[p.Name] != "" && debname.Compare(has[p.Name], p.Version) > 0 {
			names = append(names, p.Name)
		}
	}
	if len(names) > 0 {
		const text = "the base has newer versions than %s locks of %s, so their upgrade and its rollback " +
			"were not rehearsed; give an older root as --base"
		r.note(text, s.label, release.List(names))
	}
}

// offerLocked puts locked packages into the hosts' repository as they are, since a host checks their hashes.
// It returns their entries in its list.
func offerLocked(locked []lockfile.Package, cache archive.Cache, dir string) (entries []string, err error) {
	for _, p := range locked {
		name := "locked-" + p.SHA256 + ".deb"
		if durable.Present(filepath.Join(dir, name)) {
			continue
		}
		if err := durable.Link(cache.Path(p.SHA256), filepath.Join(dir, name)); err != nil {
			return nil, err
		}
		entries = append(entries, p.Entry(name))
	}
	return entries, nil
}

// withoutLocked leaves out the packages that offerLocked offers, since a repository has each version once.
func withoutLocked(all []archive.Package, locked []lockfile.Package) []archive.Package {
	return slices.DeleteFunc(all, func(p archive.Package) bool {
		return slices.ContainsFunc(locked, func(other lockfile.Package) bool { return other.SHA256 == p.SHA256 })
	})
}
