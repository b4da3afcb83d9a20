package manifest

import "path"

// Directory is the kind that keeps a directory there, with its mode and owner.
const Directory = "directory"

// DirectorySpec holds the fields of a directory surface.
type DirectorySpec struct {
	// Exclusive has every file and link in it removed that no surface declares.
	Exclusive bool `yaml:"exclusive"`
}

// DeclaresDirectory reports whether the surface is of this kind, and so leaves what is in the directory to others.
func (s *Surface) DeclaresDirectory() bool { return s.Kind == Directory }

var directoryKind = Kind{
	Name:   Directory,
	Out:    OutDirectory,
	Fields: "mode owner group",
	Spec:   func() any { return &DirectorySpec{} },
	Wants:  func(s *Surface) []Want { return []Want{{Driver: "declared-directory", Target: s.Out}} },
	check: func(_ *checker, at place, s *Surface) {
		isRoot := path.Clean(s.Out) == "/"
		if isRoot || s.Spec.(*DirectorySpec).Exclusive {
			refuseSystemDir(at, s, "exclusive")
		}
	},
}
