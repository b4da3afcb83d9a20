package apt

import (
	"archive/tar"
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"holdfast/internal/base/layout"
	"holdfast/internal/host/apt/footprint"
)

// shipments says which package has which path, as far as one run of dpkg needs to know.
// No path has a link on the way to it.
type shipments struct {
	// moving holds the paths of the packages that the run changes, before it and after it.
	moving map[string]footprint.Kind
	// of holds the same for each of those packages, and for each in the footprint that is being put back.
	of map[string][]string
	// others returns the paths of all other packages in the directories that matter.
	others func() map[string]bool
	// sums holds the MD5 sum that a file of those packages has in the installed version, and
	// conffiles the same for their conffiles.
	sums, conffiles map[string]string
	// covered says that the footprint which is being put back has all that the run undoes.
	covered bool
}

// readShipments reads dpkg's lists, and those of the .deb files that the moves install.
func (h *Host) readShipments(
	ctx context.Context, status *database, moves []Move, undoing *footprint.Footprint,
) (*shipments, error) {
	s := &shipments{
		moving:    map[string]footprint.Kind{},
		of:        map[string][]string{},
		sums:      map[string]string{},
		conffiles: map[string]string{},
	}
	resolver := footprint.Resolver{}
	dirs := map[string]bool{}
	for _, dir := range footprint.Debian.Common {
		dirs[dir] = true
	}
	if undoing != nil {
		for name := range undoing.Versions {
			s.addInstalled(resolver, name, status.packages[name])
		}
		for path := range undoing.Steps {
			dirs[filepath.Dir(path)] = true
		}
	}
	coming := h.listDebs(ctx, status, moves)
	for i, m := range moves {
		s.addInstalled(resolver, m.Name, status.packages[m.Name])
		for _, path := range s.of[m.Name] {
			s.moving[path] = max(s.moving[path], kindOnDisk(path))
		}
		for _, one := range coming[i] {
			path := resolver.Path(one.path)
			s.of[m.Name] = append(s.of[m.Name], path)
			s.moving[path] = max(s.moving[path], one.kind)
		}
	}
	for path := range s.moving {
		dirs[path] = true
		dirs[filepath.Dir(path)] = true
	}
	// They are read while the run begins, which needs them last.
	s.others = sync.OnceValue(func() map[string]bool { return s.readOthers(resolver, status, dirs) })
	go s.others()
	return s, ctx.Err()
}

func (s *shipments) readOthers(resolver footprint.Resolver, status *database, dirs map[string]bool) map[string]bool {
	others := map[string]bool{}
	for name, r := range status.packages {
		if _, involved := s.of[name]; involved || r.unknown() {
			continue
		}
		for _, path := range r.paths() {
			if dir, name := resolver.Split(path); dirs[dir] {
				others[filepath.Join(dir, name)] = true
			}
		}
	}
	return others
}

// shipped is one path in a .deb.
type shipped struct {
	path string
	kind footprint.Kind
}

// listDebs returns the paths in the .deb that each move unpacks.
func (h *Host) listDebs(ctx context.Context, status *database, moves []Move) [][]shipped {
	lists := make([][]shipped, len(moves))
	// A .deb that cannot be read is not installed either, and dpkg says why.
	_ = sideBySide(moves, func(i int, m Move) error {
		if m.New.Version == "" || status.packages[m.Name].is(m.New.Version) {
			return nil
		}
		deb := h.cached(m.Name, m.New)
		return eachMember(ctx, deb, dataPart, func(path string, member *tar.Header, _ io.Reader) {
			lists[i] = append(lists[i], shipped{path, kindOf(member)})
		})
	})
	return lists
}

func (s *shipments) addInstalled(resolver footprint.Resolver, name string, r dpkgEntry) {
	if _, added := s.of[name]; added {
		return
	}
	s.of[name] = nil
	if r.unknown() {
		return
	}
	for _, path := range r.paths() {
		s.of[name] = append(s.of[name], resolver.Path(path))
	}
	for path, sum := range r.sums() {
		s.sums[resolver.Path(path)] = sum
	}
	for _, f := range r.conffiles() {
		s.of[name] = append(s.of[name], resolver.Path(f.path))
		s.conffiles[resolver.Path(f.path)] = f.sum
	}
}

// provided reports whether a file needs no copy: either dpkg can put it back, or it is
// another package's and the run leaves it alone.
func (s *shipments) provided(path string) bool {
	if s.moving[path] == 0 {
		return s.others()[path] || s.sums[path] != ""
	}
	return hasMD5(path, s.sums[path])
}

// pristine reports whether a file has the bytes that its package gave it.
func (s *shipments) pristine(path string) bool {
	return hasMD5(path, s.sums[path]) || hasMD5(path, s.conffiles[path])
}

func hasMD5(path, sum string) bool {
	return sum != "" && !conffile{path: path, sum: sum}.changed()
}

func kindOf(member *tar.Header) footprint.Kind {
	switch member.Typeflag {
	case tar.TypeDir:
		return footprint.Dir
	case tar.TypeSymlink:
		return footprint.Link
	}
	return footprint.File
}

// claim is what can be told to be the affair of some packages.
type claim struct {
	// paths holds their files, and the directories that no other package has.
	paths map[string]bool
	// names holds those of the packages and of their units.
	names map[string]bool
}

// claimOf returns the claim of some of the run's packages.
func (s *shipments) claimOf(packages []string) claim {
	c := claim{map[string]bool{}, map[string]bool{}}
	for _, name := range packages {
		c.names[baseName(name)] = true
		for _, path := range s.of[name] {
			// Two packages have the same file only if one has diverted the other's.
			c.paths[path] = !s.others()[path] || kindOnDisk(path) == footprint.File
		}
	}
	for name, paths := range s.of {
		if slices.Contains(packages, name) {
			continue
		}
		for _, path := range paths {
			delete(c.paths, path)
		}
	}
	for path, own := range c.paths {
		isUnit := layout.Within(path, "/etc/init.d") || strings.HasSuffix(filepath.Dir(path), "/systemd/system")
		if own && isUnit {
			c.names[filepath.Base(path)] = true
		}
	}
	return c
}

// has reports whether a path, or a key in one of the helpers' tables, lies in the packages'
// own directories or is named after them.
func (c claim) has(key string) bool {
	key, _, _ = strings.Cut(key, ".dpkg-")
	key = strings.TrimSuffix(key, ".dsh-also")
	for path := key; len(path) > 1; path = filepath.Dir(path) {
		name := filepath.Base(path)
		if strings.HasPrefix(path, "/etc/rc") {
			name = strings.TrimLeft(name, "SK0123456789")
		}
		if c.paths[path] || c.names[name] {
			return true
		}
	}
	return false
}
