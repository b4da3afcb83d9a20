package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
)

// selection has apt choose the packages of a lock.
type selection struct {
	*declared
	apt  *archive.Apt
	lock *lockfile.Lock
	// chosen holds each version that apt has chosen of a package, by its name in the lock.
	chosen map[string][]archive.Package
}

// choose fills in the lock's packages. Only what every host is to have must fit together.
// The rest is on different hosts, and may well conflict.
func (s *selection) choose(ctx context.Context) error {
	if err := s.take(ctx, s.always); err != nil {
		const hint = "check the names, and that the release or --source gives the repository that has them"
		return report.Hint(fmt.Errorf("the release's packages: %w", err), hint)
	}
	for _, some := range s.sometimes {
		err := s.take(ctx, together(s.always, some.Request))
		if errors.Is(err, archive.ErrUnresolved) {
			s.warn("not-locked", "%s is not locked for %s: %v", some.id, s.lock.Platform, err)
		} else if err != nil {
			return err
		}
	}
	var names, unknown []string
	for _, name := range slices.Concat(s.apt.Base(), s.lock.Installed) {
		switch {
		case name == debname.Own, slices.Contains(s.own, name):
		case len(s.apt.Versions(name)) == 0:
			unknown = append(unknown, name)
		default:
			names = append(names, name)
		}
	}
	if len(unknown) > 0 {
		const format = "no source for %s has these installed packages, so they are not locked: %s"
		s.warn("not-locked", format, s.lock.Platform, release.List(unknown))
	}
	slices.Sort(names)
	if err := s.takeEach(ctx, slices.Compact(names)); err != nil {
		return err
	}
	s.fill()
	return s.checkSuite()
}

func together(a, b archive.Request) archive.Request {
	return archive.Request{Install: slices.Concat(a.Install, b.Install), Remove: slices.Concat(a.Remove, b.Remove)}
}

// take adds what an empty machine needs for a request.
func (s *selection) take(ctx context.Context, r archive.Request) error {
	if len(r.Install) == 0 {
		return nil
	}
	packages, err := s.apt.Resolve(ctx, r)
	for _, p := range packages {
		name := canonical(p.Name+":"+p.Arch, s.lock.Platform)
		isSame := func(other archive.Package) bool { return other.Version == p.Version }
		if name != debname.Own && !slices.ContainsFunc(s.chosen[name], isSame) {
			s.chosen[name] = append(s.chosen[name], p)
		}
	}
	return err
}

// takeEach takes packages that need not fit together. It divides them for as long as they do not.
func (s *selection) takeEach(ctx context.Context, names []string) error {
	err := s.take(ctx, archive.Request{Install: names})
	if !errors.Is(err, archive.ErrUnresolved) {
		return err
	}
	if len(names) == 1 {
		s.warn("not-locked", "%s is not locked for %s: %v", names[0], s.lock.Platform, err)
		return nil
	}
	// Setting apart those that apt complains of saves many runs.
	complaint := strings.Fields(err.Error())
	var first, second []string
	for _, name := range names {
		if slices.Contains(complaint, name) {
			second = append(second, name)
		} else {
			first = append(first, name)
		}
	}
	if len(first) == 0 || len(second) == 0 {
		first = names[:len(names)/2]
		second = names[len(names)/2:]
	}
	if err := s.takeEach(ctx, first); err != nil {
		return err
	}
	return s.takeEach(ctx, second)
}

// fill gives the lock the newest chosen version of each package, and the others as older ones.
func (s *selection) fill() {
	for name, versions := range s.chosen {
		slices.SortFunc(versions, func(a, b archive.Package) int { return debname.Compare(b.Version, a.Version) })
		s.lock.Packages = append(s.lock.Packages, entryOf(name, versions[0]))
		for _, p := range versions[1:] {
			s.lock.Older = append(s.lock.Older, entryOf(name, p))
		}
	}
}

func entryOf(name string, p archive.Package) lockfile.Package {
	entry := lockfile.Package{
		Name:    name,
		Version: debname.PlainVersion(p.Version),
		Arch:    p.Arch,
		SHA256:  p.SHA256,
		Size:    p.Size,
		URL:     p.URL(),
	}
	for _, field := range lockfile.FieldNames {
		if value := p.Field(field); value != "" {
			entry.Fields += field + ": " + value + "\n"
		}
	}
	return entry
}

// checkSuite refuses sources that would move hosts to another release of Debian.
func (s *selection) checkSuite() error {
	for _, p := range s.chosen[debname.BaseFiles] {
		if suite, _, _ := strings.Cut(p.Codename, "-"); suite != "" && suite != s.lock.Suite {
			err := fmt.Errorf("the sources give the base system of %s, and the lock is for %s", suite, s.lock.Suite)
			return report.Hint(err, "give each suite its own sources, with --for and --source")
		}
	}
	return nil
}
