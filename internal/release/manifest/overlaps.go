package manifest

import (
	"cmp"
	"strings"

	"holdfast/internal/base/layout"
)

// dataOverlaps reports all that a data directory shares a path with, since a
// restore replaces everything in it. A directory surface may give it its owner and mode.
func (c *checker) dataOverlaps(placeOf func(int) place) {
	data := map[string]*Surface{}
	synced := map[string]*Surface{}
	for _, s := range c.Surfaces {
		if !s.IsWired() || s.partOf != nil {
			continue
		}
		if s.Kind == Data && s.Out != "" {
			for _, dir := range s.DataDirs() {
				data[dir] = s
			}
		} else if s.IsDirectory() {
			synced[strings.TrimSuffix(s.Out, "/")] = s
		}
	}
	if len(data) == 0 {
		return
	}
	for i, s := range c.Surfaces {
		if s.Kind != Data {
			out := givenPath{placeOf(i).Key("out"), "out", s, strings.TrimSuffix(s.Out, "/")}
			out.check(data, nil)
			continue
		}
		for j, dir := range s.DataDirs() {
			if dir == "" {
				continue
			}
			field := "out"
			if j > 0 {
				field = "also"
			}
			given := givenPath{placeOf(i).Key(field), field, s, dir}
			given.check(data, synced)
			c.dataHolds(given)
		}
	}
}

const ownDirectoryAdvice = "\na restore replaces all of a data directory, so give the data one of its own"

// givenPath is a path that a field of a surface gives.
type givenPath struct {
	at      place
	field   string
	surface *Surface
	path    string
}

// check reports the first other surface whose directory the path is in. Both maps are by directory.
func (p givenPath) check(data, synced map[string]*Surface) {
	s := p.surface
	for dir := p.path; dir != ""; dir = parent(dir) {
		other := cmp.Or(data[dir], synced[dir])
		if other == nil || other == s {
			continue
		}
		// Two surfaces with the same out are for the check of claims, which knows about when.
		sameOut := s.Kind == Data && (other.Kind != Data || other.Out == s.Out)
		if dir == p.path && (sameOut || s.SharesWithData()) {
			continue
		}
		p.at.Errorf("%s %s overlaps %s, the directory of the %s surface %q at %s"+ownDirectoryAdvice,
			p.field, p.path, dir, other.Kind, other.ID, p.at.Mention(other.Line))
		return
	}
}

// dataHolds reports what a data directory holds that is not the release's to replace.
func (c *checker) dataHolds(p givenPath) {
	// The check of every out has a message of its own for a reserved or an unmanaged one.
	if HoldsOwnFiles(p.path) && (p.field != "out" || !IsReserved(p.path)) {
		p.at.Errorf("%s %s overlaps holdfast's own files"+ownDirectoryAdvice, p.field, p.path)
	}
	for _, u := range c.Unmanaged {
		if u.Path != "" && !c.IsUnmanaged(p.path) && layout.Within(u.Path, p.path) {
			p.at.Errorf("%s %s holds %s, which is listed as unmanaged"+ownDirectoryAdvice, p.field, p.path, u.Path)
		}
	}
}

// SharesWithData reports whether a surface may have the same out as a data surface.
func (s *Surface) SharesWithData() bool {
	spec, ok := s.Spec.(*DirectorySpec)
	return ok && !spec.Exclusive
}
