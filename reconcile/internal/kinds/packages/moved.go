package packages

import (
	"slices"
	"strings"

	"holdfast/internal/release/manifest"
)

// skipMoved keeps the packages of a skipped surface that has moved into or out of a component.
// The ledger has them under the id that the surface had when it was last in use.
func (p *packages) skipMoved() {
	inUse := map[string]bool{}
	for _, id := range p.release.SurfaceIDs() {
		inUse[manifest.DeclaredID(id)] = true
	}
	for _, s := range p.Release().Manifest.Surfaces {
		if s.Kind != manifest.Package || inUse[s.Whole().ID] {
			continue
		}
		for e := range p.InstalledEntries() {
			earlier := manifest.DeclaredID(e.Surface)
			moved := e.Driver == manifest.Package && !inUse[earlier] && manifest.Moved(earlier, s.Whole().ID)
			if moved && mayName(s, p.release.WasDeclared(e.Surface)) {
				p.release.Skip(e.Surface)
			}
		}
	}
}

// mayName reports whether a surface names one of some packages, or could. Many surfaces have the id "packages".
func mayName(s *manifest.Surface, names []string) bool {
	spec := s.Spec.(*manifest.PackageSpec)
	if s.Fault != nil || len(spec.Debs) > 0 {
		return true
	}
	return slices.ContainsFunc(slices.Concat(spec.Packages, spec.Remove), func(want string) bool {
		name, _, _ := strings.Cut(want, "=")
		return slices.Contains(names, name)
	})
}
