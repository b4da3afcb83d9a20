package apt

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release/lockfile"
)

// Packages of one source often need each other's exact versions. So if one of them stays, others must.

// staying returns every package that does not take its locked version, by name.
func (r *Release) staying() map[string]staying {
	c := r.lock.comparison
	if c == nil {
		c = r.compared()
	}
	if c.staying != nil {
		return c.staying
	}
	c.staying = map[string]staying{}
	queue := slices.Clone(c.fixed)
	exact := r.exactVersions()
	for _, name := range slices.Sorted(maps.Keys(exact)) {
		if p := r.lock.byName[name]; p == nil || p.Version != exact[name] {
			queue = append(queue, staying{name: name, version: exact[name], why: isPinned})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.found.packages)) {
		entry := r.found.packages[name]
		if entry.selection == "hold" && entry.installed() != "" && r.lock.byName[name] == nil {
			queue = append(queue, staying{name: name, version: entry.version, why: isHeld})
		}
	}
	for _, s := range queue {
		c.staying[s.name] = s
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, name := range r.tiedTo(queue[0], c.staying) {
			s := staying{name: name, version: r.found.version(name), why: isTied}
			s.cause, s.causeWhy = queue[0].root()
			c.staying[name] = s
			queue = append(queue, s)
		}
	}
	return c.staying
}

// root returns the package that is the first cause of one's staying, and why that stays.
func (s staying) root() (string, stayReason) {
	if s.why == isTied {
		return s.cause, s.causeWhy
	}
	return s.name, s.why
}

// tiedTo returns the further packages whose locked versions cannot be installed beside one that stays.
func (r *Release) tiedTo(s staying, all map[string]staying) (names []string) {
	var own stanza
	if s.version != "" && r.found.version(s.name) == s.version {
		own = r.found.packages[s.name].stanza
	} else if p := r.lock.file(s.name, s.version); p != nil && s.version != "" {
		own = stanza(p.Control())
	}
	needs := own.relations("Pre-Depends", "Depends")
	refuses := slices.Concat(own.relations("Breaks", "Conflicts")...)
	for _, p := range r.lock.Packages {
		_, stays := all[p.Name]
		if stays || r.found.version(p.Name) == p.Version {
			continue
		}
		// dpkg keeps the architectures of one package at one version.
		otherArch := baseName(p.Name) == baseName(s.name) && s.version != "" && s.version != p.Version
		isRefused := slices.ContainsFunc(refuses, func(on relation) bool { return on.matches(p.Name, p.Version) })
		if otherArch || isRefused || r.leavesUnmet(needs, p) || cannotGoWith(p, s, all) {
			names = append(names, p.Name)
		}
	}
	return names
}

func (r relation) matches(name, version string) bool {
	return r.name == baseName(name) && version != "" && r.accepts(version)
}

// leavesUnmet reports whether the locked version of a package fails a dependency that only that package can meet.
func (r *Release) leavesUnmet(needs [][]relation, p lockfile.Package) bool {
	return slices.ContainsFunc(needs, func(group []relation) bool {
		isFailed := func(on relation) bool { return on.name == baseName(p.Name) && !on.accepts(p.Version) }
		mayBeMet := func(on relation) bool {
			if on.name == baseName(p.Name) {
				return on.accepts(p.Version)
			}
			return r.found.version(on.name) != ""
		}
		return slices.ContainsFunc(group, isFailed) && !slices.ContainsFunc(group, mayBeMet)
	})
}

// cannotGoWith reports whether a locked package needs another version of one that stays, or refuses it.
func cannotGoWith(p lockfile.Package, s staying, all map[string]staying) bool {
	if !strings.Contains(p.Fields, baseName(s.name)) {
		return false
	}
	fields := stanza(p.Control())
	refuses := func(on relation) bool { return on.matches(s.name, s.version) }
	if slices.ContainsFunc(slices.Concat(fields.relations("Breaks", "Conflicts")...), refuses) {
		return true
	}
	arch := strings.TrimPrefix(p.Name, baseName(p.Name))
	mayBeMet := func(on relation) bool {
		other, stays := all[on.name+arch]
		return !stays || on.matches(other.name, other.version)
	}
	return slices.ContainsFunc(fields.relations("Pre-Depends", "Depends"), func(group []relation) bool {
		return !slices.ContainsFunc(group, mayBeMet)
	})
}

// CheckLock refuses a lock in which one package needs another at a version that the lock does not have.
// A package that it does not list at all may be a .deb of the release.
func CheckLock(l *lockfile.Lock) error {
	all := slices.Concat(l.Packages, l.Older)
	versions := map[string][]string{}
	provided := map[string]bool{}
	for _, p := range all {
		versions[baseName(p.Name)] = append(versions[baseName(p.Name)], p.Version)
		for _, other := range slices.Concat(stanza(p.Control()).relations("Provides")...) {
			provided[other.name] = true
		}
	}
	mayBeMet := func(on relation) bool {
		return provided[on.name] || versions[on.name] == nil || slices.ContainsFunc(versions[on.name], on.accepts)
	}
	for _, p := range all {
		for _, group := range stanza(p.Control()).relations("Pre-Depends", "Depends") {
			if slices.ContainsFunc(group, mayBeMet) {
				continue
			}
			on := group[0]
			const format = "%s contradicts itself: %s %s needs %s %s %s, and the lock has %s"
			has := strings.Join(versions[on.name], " and ")
			err := fmt.Errorf(format, l.Path(), p.Name, p.Version, on.name, on.operator, on.version, has)
			return report.BlameRelease(report.Hint(err, "renew it with: holdfast lock DIR"))
		}
	}
	return nil
}
