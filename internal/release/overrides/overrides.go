// Package overrides finds the operator's own files, which are used in place of
// a release's, and imports them once from a checkout that was edited in place.
//
// It only reads. What must change comes back as a list of Write, for the engine
// to commit or undo with everything else. No message holds an override's
// content or hash.
//
// In the state directory, overrides.json has each override's hash, the hash of
// the release file that it was made from (its base) and the surfaces that use
// it; override-bases/ has a copy of each base, because versions are retired;
// and overrides-import.json says that the import has run.
package overrides

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// SizeLimit bounds an override.
const SizeLimit = 16 << 20

// Write is a change to one of holdfast's own files.
type Write struct {
	// Path is real. Its directories may not exist yet.
	Path   string
	Data   []byte
	Mode   fs.FileMode
	Remove bool
}

// Set is a host's overrides, as one converge of one release sees them.
// Use and Extras may be called from several goroutines.
type Set struct {
	host     layout.Layout
	rel      *release.Release
	tree     *tree
	record   record
	checkout *checkout // nil without one
	imports  map[string]imported
	index    func() *index
	// renamed holds the surfaces that have moved to another manifest, by their earlier ids.
	renamed map[string]*manifest.Surface

	mu     sync.Mutex
	active map[string]bool // by surface id
	used   map[string]*use
	err    error // what Extras met
}

// use is an override that this converge has read. It is read once, so that
// every surface and the record agree on its bytes.
type use struct {
	data     []byte
	surfaces []*manifest.Surface
}

// None returns the set of a host that has no overrides.
func None(rel *release.Release) *Set {
	s := &Set{rel: rel, tree: &tree{}, active: map[string]bool{}, used: map[string]*use{}}
	s.renamed = map[string]*manifest.Surface{}
	s.index = sync.OnceValue(func() *index { return newIndex(rel, sync.OnceValue(s.findIncludes)) })
	return s
}

// Open finds the host's overrides and, if checkout is not empty, what an import from it would add.
func Open(ctx context.Context, host layout.Layout, rel *release.Release, checkout string) (*Set, error) {
	s := None(rel)
	s.host = host
	s.tree = scan(ctx, host.Etc("overrides"))
	var err error
	s.record, err = readRecord(host)
	if err != nil {
		return s, err
	}
	if checkout == "" || sameDir(checkout, rel.Dir) {
		return s, nil
	}
	return s, s.openCheckout(ctx, checkout)
}

// Use returns the override of the file that an active surface reads at
// releasePath. After an error the release's file must not be used in its place.
func (s *Set) Use(surface *manifest.Surface, releasePath string) (data []byte, found bool, err error) {
	if s.empty() || !overridable(releasePath) {
		return nil, false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active[surface.ID] = true
	u := s.used[releasePath]
	if u == nil {
		data, found, err = s.read(releasePath)
		if !found {
			return nil, false, err
		}
		u = &use{data: data}
		s.used[releasePath] = u
	}
	if !slices.Contains(u.surfaces, surface) {
		u.surfaces = append(u.surfaces, surface)
	}
	return slices.Clip(u.data), true, nil
}

// Extras returns the release paths that overrides add to an active directory surface, sorted.
func (s *Set) Extras(surface *manifest.Surface) []string {
	dir, ok := sourceDir(surface)
	if !ok || s.empty() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active[surface.ID] = true
	if len(surface.Synced().Accept) > 0 && s.tree.hides(dir) {
		// No name in it can be known, so there is nothing for Use to refuse.
		_, _, err := s.tree.read(dir + "*")
		s.err = errors.Join(s.err, err)
	}
	var extras []string
	for _, name := range s.names() {
		if strings.HasPrefix(name, dir) && s.index().reads(surface, name) && !s.index().ships(name) {
			extras = append(extras, name)
		}
	}
	return extras
}

func (s *Set) empty() bool { return len(s.tree.entries) == 0 && s.checkout == nil }

func (s *Set) read(name string) (data []byte, found bool, err error) {
	if file, ok := s.imports[name]; ok {
		return file.data, true, nil
	}
	if !s.tree.mayHold(name) {
		return nil, false, nil
	}
	return s.tree.read(name)
}

// names returns every override, usable or not, sorted. One that was in use stays
// among them when a link or a directory takes its place, so it cannot just vanish.
func (s *Set) names() []string {
	names := slices.Collect(maps.Keys(s.imports))
	for name, kind := range s.tree.entries {
		if kind != fs.ModeDir {
			names = append(names, name)
		}
	}
	for name := range s.record.Overrides {
		if s.tree.mayHold(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), s.hasLeft)
}

// Finish ends a converge's reading. It returns the writes that change something
// and what to tell the operator, or the reason why a gate refuses the converge.
func (s *Set) Finish() ([]Write, []report.Finding, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var findings []report.Finding
	errs := []error{s.err}
	next := map[string]entry{}
	var writes []Write
	for _, name := range s.names() {
		errs = append(errs, s.movedGate(name))
		if s.used[name] == nil {
			findings = append(findings, s.unused(name))
			if e, ok := s.recorded(name); ok {
				next[name] = s.idle(e)
			}
			continue
		}
		e, stale, baseCopy, err := s.track(name)
		next[name] = e
		writes = append(writes, baseCopy...)
		errs = append(errs, err)
		findings = append(findings, inUse(name, e, stale))
	}
	if s.checkout != nil {
		findings = append(s.checkoutFindings(), findings...)
		errs = append(errs, s.waitingGates())
	}
	findings = append(findings, s.record.findings...)
	if err := errors.Join(errs...); err != nil {
		return nil, findings, err
	}
	return slices.Concat(s.importWrites(), s.moveWrites(), writes, s.record.writes(next)), findings, nil
}
