package locks

import (
	"cmp"
	"slices"

	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
)

// Change is one package that a renewal adds, drops or gives another version.
type Change struct {
	Name string `json:"name"`
	// Old is empty for a package that is added, and New for one that is dropped.
	Old      string `json:"old"`
	New      string `json:"new"`
	Security bool   `json:"security"`
}

func changes(old, next *lockfile.Lock, apt *archive.Apt) []Change {
	was := map[string]lockfile.Package{}
	for _, p := range old.Packages {
		was[p.Name] = p
	}
	list := []Change{}
	for _, p := range next.Packages {
		before := was[p.Name]
		delete(was, p.Name)
		if before.SHA256 == p.SHA256 && before.Version == p.Version {
			continue
		}
		c := Change{Name: p.Name, Old: before.Version, New: p.Version}
		c.Security = slices.ContainsFunc(apt.Versions(p.Name), c.bringsFix)
		list = append(list, c)
	}
	for name, p := range was {
		list = append(list, Change{Name: name, Old: p.Version})
	}
	slices.SortFunc(list, func(a, b Change) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// bringsFix reports whether the change passes a version from a security suite.
// A point release may have followed that version, and then has its fix too.
func (c Change) bringsFix(p archive.Package) bool {
	if !p.Security || debname.Compare(p.Version, c.New) > 0 {
		return false
	}
	if c.Old == "" {
		return debname.Compare(p.Version, c.New) == 0
	}
	return debname.Compare(p.Version, c.Old) > 0
}
