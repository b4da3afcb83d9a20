package apt

import (
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
)

// A release's lock is a floor. Each installed package that it lists is raised to the locked version, unless
// the host or the manifest keeps it where it is. Deciding that takes no program, since every converge does it.

// locked is the lock that a release has for this host.
type locked struct {
	*lockfile.Lock
	byName map[string]*lockfile.Package
	// comparison is nil until every surface has been added.
	comparison *lockComparison
}

// lockComparison is how the host stands to the lock.
type lockComparison struct {
	// fixed holds the packages that do not take their locked versions, whatever depends on them.
	fixed []staying
	// outdated names the other packages that are installed at an older version.
	outdated []string
	// staying is fixed with all that is tied to those, by name. It is nil until something needs it.
	staying map[string]staying
	raises  []Want
}

// staying is a package that does not take its locked version.
type staying struct {
	// version is the one that it has, or is going to have. It is empty for a package that is not installed.
	name, version string
	why           stayReason
	// cause is the package that a tied one stays for, and causeWhy the reason of that.
	cause    string
	causeWhy stayReason
}

type stayReason int

const (
	isNewer stayReason = iota
	isHeld
	isPinned
	isTied
)

// HasLocks reports whether the release in dir may have a lock.
func HasLocks(dir string) bool {
	platforms, err := lockfile.List(dir)
	return err != nil || len(platforms) > 0
}

// ReadLock takes in the release's lock for this host, if it has one.
func (r *Release) ReadLock() error {
	platforms, err := lockfile.List(r.dir)
	if err != nil || len(platforms) == 0 {
		return err
	}
	here := lockfile.Platform{Suite: ownSuite(), Arch: "unknown"}
	if durable.SizeOf(StatusFile) > 0 { // a host need not have dpkg
		if r.found, err = readStatus(dpkgDir); err != nil {
			return err
		}
		here.Arch = r.found.native
	}
	if !slices.Contains(platforms, here) {
		const format = "this host is %s, and the release has locks only for %s, so its packages are not kept up to date"
		f := report.Warnf("no-lock", format, here, strings.Trim(fmt.Sprint(platforms), "[]"))
		r.Note(f.Then("make one with: holdfast lock DIR --for %s", here))
		return nil
	}
	file, err := lockfile.Read(r.dir, here)
	if err != nil {
		return err
	}
	l := &locked{Lock: file, byName: make(map[string]*lockfile.Package, len(file.Packages))}
	for i := range file.Packages {
		l.byName[file.Packages[i].Name] = &file.Packages[i]
	}
	if err := l.checkSuite(r.found.version(debname.BaseFiles)); err != nil {
		return err
	}
	r.lock = l
	return nil
}

func ownSuite() string {
	text, _ := readText("/etc/os-release") // without it, no lock is for this host
	fields, _ := envfile.Parse("os-release", []byte(text))
	if suite := fields["VERSION_CODENAME"]; suite != "" {
		return suite
	}
	return "unknown"
}

// checkSuite refuses a lock that would move the host to a later release of Debian, whatever it says that it is for.
func (l *locked) checkSuite(installed string) error {
	p := l.byName[debname.BaseFiles]
	if p == nil || installed == "" {
		return nil
	}
	theirs := leadingNumber(p.Version)
	ours := leadingNumber(installed)
	if compareVersions(theirs, ours) <= 0 {
		return nil
	}
	const format = "%s is for another suite: it has the base system of Debian %s, and this host has that of Debian %s"
	return report.BlameRelease(fmt.Errorf(format, l.Path(), theirs, ours))
}

func leadingNumber(version string) string {
	return strings.TrimSuffix(version, strings.TrimLeft(version, "0123456789"))
}

// IsLocked reports whether the release has a lock for this host.
func (r *Release) IsLocked() bool { return r.lock != nil }

// file returns the lock's entry for a version of a package, or for "" its newest. It is nil if there is none.
func (l *locked) file(name, version string) *lockfile.Package {
	if l == nil {
		return nil
	}
	if p := l.byName[name]; p != nil && (version == "" || version == p.Version) {
		return p
	}
	for i, p := range l.Older {
		if p.Name == name && p.Version == version {
			return &l.Older[i]
		}
	}
	return nil
}

// compared compares the host with the lock, once.
func (r *Release) compared() *lockComparison {
	if r.lock.comparison != nil {
		return r.lock.comparison
	}
	c := &lockComparison{}
	r.lock.comparison = c
	exact := r.exactVersions()
	for _, p := range r.lock.Packages {
		entry := r.found.packages[p.Name]
		has := entry.installed()
		_, pinned := exact[p.Name]
		switch {
		case pinned, has == "", has == p.Version, r.wanted[p.Name].Absent:
		case compareVersions(has, p.Version) >= 0:
			c.fixed = append(c.fixed, staying{name: p.Name, version: has, why: isNewer})
		case entry.selection == "hold":
			c.fixed = append(c.fixed, staying{name: p.Name, version: has, why: isHeld})
		default:
			c.outdated = append(c.outdated, p.Name)
		}
	}
	if len(c.outdated) == 0 {
		return c
	}
	staying := r.staying()
	for _, name := range c.outdated {
		if _, stays := staying[name]; !stays {
			c.raises = append(c.raises, Want{Name: name, Version: r.lock.byName[name].Version, raises: true})
		}
	}
	return c
}

// exactVersions returns the versions that the manifest gives. Those of a surface that is skipped still hold.
func (r *Release) exactVersions() map[string]string {
	exact := map[string]string{}
	for _, texts := range r.declared {
		for _, text := range texts {
			if name, version, pinned := strings.Cut(text, "="); pinned {
				exact[name] = version
			}
		}
	}
	return exact
}

// raises returns a want for each package that the lock brings up. On the way back there are none.
func (r *Release) raises() []Want {
	if r.lock == nil || r.returning || r.RollingBack {
		return nil
	}
	return r.compared().raises
}

// Raising returns the round that only brings the host up to the lock. It is nil if the host is there.
func (r *Release) Raising() *Round {
	if len(r.raises()) == 0 {
		return nil
	}
	return r.For()
}

func (r *Round) addRaises() {
	for _, w := range r.raises() {
		if i := slices.IndexFunc(r.now, func(other Want) bool { return other.Name == w.Name }); i >= 0 {
			r.now[i] = w
			continue
		}
		r.now = append(r.now, w)
		// A surface's timeout is meant for its own packages.
		r.timeout = max(r.timeout, defaultTimeout)
	}
}

// LockFindings names the installed packages that do not have their locked versions, and are to stay so.
func (r *Release) LockFindings() (findings []report.Finding) {
	if r.lock == nil {
		return nil
	}
	c := r.compared()
	named := map[stayReason][]string{}
	for _, s := range c.fixed {
		text := fmt.Sprintf("%s %s (locked: %s)", s.name, s.version, r.lock.byName[s.name].Version)
		named[s.why] = append(named[s.why], text)
	}
	for _, name := range c.outdated {
		if s, stays := r.staying()[name]; stays {
			named[isTied] = append(named[isTied], fmt.Sprintf("%s %s (for %s)", s.name, s.version, s.cause))
		}
	}
	if list := named[isNewer]; list != nil {
		const format = "these packages are newer than the lock, and stay: %s"
		findings = append(findings, report.Infof("package-newer", format, release.List(list)))
	}
	if list := named[isHeld]; list != nil {
		const format = "these packages are on hold, and stay behind the lock: %s"
		f := report.Warnf("package-held", format, release.List(list))
		findings = append(findings, f.Then("let one go with: apt-mark unhold NAME"))
	}
	if list := named[isTied]; list != nil {
		const format = "these packages stay behind the lock, for one that is newer, on hold or of an exact version: %s"
		findings = append(findings, report.Warnf("package-kept-back", format, release.List(list)))
	}
	return findings
}
