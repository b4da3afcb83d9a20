package packages

import "holdfast/internal/release/manifest"

// skipMoved keeps the packages of a skipped surface that has moved into or out of a component.
// The ledger has them under the id that the surface had when it was last in use.
func (p *packages) skipMoved() {
	m := p.Release().Manifest
	inUse := map[string]bool{}
	for _, id := range p.release.SurfaceIDs() {
		inUse[manifest.DeclaredID(id)] = true
	}
	var successor func(string) string
	for e := range p.InstalledEntries() {
		if e.Driver != manifest.Package || inUse[manifest.DeclaredID(e.Surface)] {
			continue
		}
		if successor == nil {
			successor = m.Successors()
		}
		id := successor(e.Surface)
		if id != e.Surface && !inUse[manifest.DeclaredID(id)] {
			p.release.Skip(e.Surface)
		}
	}
}
