package overrides

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// bases returns the hashes of the file that an override was made from, and of
// the one that the release has now. It is stale if they differ.
func (s *Set) bases(name string, data []byte) (base, shipped string, err error) {
	shipped, err = s.shippedHash(name)
	if file, ok := s.imports[name]; ok {
		return file.base, shipped, err
	}
	if base, ok := s.record.base(name, release.Hash(data)); ok {
		return base, shipped, err
	}
	return shipped, shipped, err
}

// recorded returns an override's entry, or what can be recovered of it from a damaged record.
func (s *Set) recorded(name string) (entry, bool) {
	e, ok := s.record.Overrides[name]
	if s.record.damaged {
		if data, found, _ := s.read(name); found {
			e = entry{Hash: release.Hash(data), Surfaces: []string{}, Gates: []string{}}
			e.Base, ok = s.record.base(name, e.Hash)
		}
	}
	return e, ok
}

// track returns the entry of an override in use, and the write that keeps its base.
func (s *Set) track(name string) (e entry, stale bool, baseCopy []Write, err error) {
	u := s.used[name]
	base, shipped, err := s.bases(name, u.data)
	e = s.idle(s.record.Overrides[name])
	e.Hash = release.Hash(u.data)
	e.Base = base
	e.Surfaces = union(e.Surfaces, ids(u.surfaces))
	var gates []string
	for _, surface := range u.surfaces {
		if surface.Gate {
			gates = append(gates, surface.ID)
		}
	}
	e.Gates = union(e.Gates, gates)
	if committed := s.imports[name].committed; committed != nil {
		baseCopy = s.record.keepBase(name, committed)
	} else if base == shipped {
		// A file that is too large to be an override is too large to merge.
		if data, err := durable.ReadFile(s.rel.Path(name), SizeLimit); err == nil {
			baseCopy = s.record.keepBase(name, data)
		}
	}
	return e, base != shipped, baseCopy, err
}

// idle keeps of an entry's surfaces those that this converge skipped, since their files stay as they were.
func (s *Set) idle(e entry) entry {
	decided := func(id string) bool { return s.active[id] || s.index().byID[id] == nil }
	e.Surfaces = slices.DeleteFunc(append([]string{}, e.Surfaces...), decided)
	e.Gates = slices.DeleteFunc(append([]string{}, e.Gates...), decided)
	return e
}

// union returns the names of all the lists, sorted and each once. It is never nil, which JSON would write as null.
func union(lists ...[]string) []string {
	all := []string{}
	for _, list := range lists {
		all = append(all, list...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// movedGate refuses to leave an override behind when its gate moves to another
// path. A copy at the new path will do, which also lets a rollback through.
func (s *Set) movedGate(name string) error {
	for _, id := range s.record.Overrides[name].Gates {
		gate := cmp.Or(s.index().byID[id], s.renamed[id])
		if gate == nil || within(gate, name) || !s.runs(gate) {
			continue
		}
		if s.usesCopyOf(gate, name) {
			continue
		}
		inUse := fmt.Sprintf("the override %s is in use by the gate %s", name, id)
		newName := input(gate)
		if newName == "" {
			err := fmt.Errorf("%s, which this release no longer takes from its own files", inUse)
			return report.Hint(err, "if the gate can do without it: holdfast overrides remove %s", report.Quote(name))
		}
		err := fmt.Errorf("%s, which this release keeps under %s", inUse, newName)
		if _, isDir := sourceDir(gate); isDir {
			newName = path.Join(newName, path.Base(name))
		}
		from := report.Quote(filepath.Join(s.tree.dir, name))
		to := report.Quote(filepath.Join(s.tree.dir, newName))
		const next = "move it there, or copy it so that a rollback finds it too: install -D -m 600 %s %s"
		return report.Hint(err, next, from, to)
	}
	return nil
}

// usesCopyOf reports whether a surface has used an override that takes the place of the one at name.
func (s *Set) usesCopyOf(surface *manifest.Surface, name string) bool {
	_, isDir := sourceDir(surface)
	for other, u := range s.used {
		takesItsPlace := !isDir || path.Base(other) == path.Base(name)
		if takesItsPlace && slices.Contains(u.surfaces, surface) {
			return true
		}
	}
	return false
}

// runs reports whether a surface is active in this converge. One that reads
// nothing from the release never says, and counts as active, to fail closed.
func (s *Set) runs(surface *manifest.Surface) bool {
	return s.active[surface.ID] || (surface.IsWired() && input(surface) == "")
}

func inUse(name string, e entry, stale bool) report.Finding {
	if !stale {
		return report.Infof("override-in-use", "the override %s is in use by %s", name, strings.Join(e.Surfaces, ", "))
	}
	const format = "the override %s is stale: it is still used, but the release's file has changed since it was made"
	const next = "see what changed: holdfast overrides diff %[1]s\nbring it in: holdfast overrides merge %[1]s"
	return report.Warnf("override-stale", format, name).Then(next, report.Quote(name))
}

// unused explains an override that no surface asked for, or that one could not use.
func (s *Set) unused(name string) report.Finding {
	readers := s.index().readers(name)
	_, _, err := s.read(name)
	switch {
	case len(readers) == 0:
		return report.Warnf("override-ignored", "the override %s is ignored: %s", name, s.index().whyIgnored(name)).
			Then("move it to a path that a surface reads, or: holdfast overrides remove %s", report.Quote(name))
	case err != nil:
		return report.FromError(report.Warning, "override-unusable", err)
	}
	const format = "the override %s is kept but not used now: nothing was read for %s on this host"
	return report.Infof("override-idle", format, name, strings.Join(ids(readers), ", "))
}
