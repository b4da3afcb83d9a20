package overrides

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// FollowMoves has each override move with its file, if that has gone to another manifest together with the
// surface that used it. A rollback is such a move too, and so takes the override back. It must come before Use.
// wasInUse tells the surfaces that the host had already, and so are not where another has moved to.
func (s *Set) FollowMoves(wasInUse func(id string) bool) {
	for _, old := range slices.Sorted(maps.Keys(s.record.Overrides)) {
		for _, id := range s.record.Overrides[old].Surfaces {
			if s.index().byID[id] != nil {
				continue
			}
			for _, surface := range s.rel.Manifest.Surfaces {
				if path.Base(surface.ID) == path.Base(id) && !wasInUse(surface.ID) {
					s.follow(old, id, surface)
				}
			}
		}
	}
}

// follow finds the name under which a surface, which had another id, reads the file of an override.
func (s *Set) follow(old, id string, surface *manifest.Surface) {
	s.renamed[id] = surface
	data, found, _ := s.tree.read(old) // one that cannot be used stays where it is, and is reported
	for tail := old; found && tail != ""; _, tail, _ = strings.Cut(tail, "/") {
		name := path.Join(surface.Component.Root(), tail)
		if !slices.Contains(s.index().readers(name), surface) {
			continue
		}
		_, taken := s.imports[name]
		if taken || s.tree.mayHold(name) {
			return
		}
		file := imported{data: data, movedFrom: old}
		file.base, _, _ = s.bases(old, data)
		if s.record.Overrides[old].Hash != release.Hash(data) {
			file.base, _ = s.shippedHash(name) // using it reports the error
		}
		file.committed, _ = s.record.readBase(old, file.base)
		if s.imports == nil {
			s.imports = map[string]imported{}
		}
		s.imports[name] = file
		return
	}
}

// hasLeft reports whether an override has moved to another name, and nothing reads it under this one.
func (s *Set) hasLeft(old string) bool {
	for _, file := range s.imports {
		if file.movedFrom == old {
			return len(s.index().readers(old)) == 0
		}
	}
	return false
}

func (s *Set) moveWrites() (writes []Write) {
	left := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.imports)) {
		file := s.imports[name]
		if file.movedFrom == "" {
			continue
		}
		writes = append(writes, Write{Path: filepath.Join(s.tree.dir, name), Data: file.data, Mode: s.newMode(name)})
		left[file.movedFrom] = s.hasLeft(file.movedFrom)
	}
	for _, old := range slices.Sorted(maps.Keys(left)) {
		if left[old] {
			writes = append(writes, Write{Path: filepath.Join(s.tree.dir, old), Remove: true})
		}
	}
	return writes
}
