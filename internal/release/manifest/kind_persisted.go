package manifest

import (
	"path"
	"slices"
	"strings"
)

// PersistRendered is the kind for a file that belongs to the host, and whose image tags a release sets.
const PersistRendered = "persist_rendered"

// PersistedSpec holds the fields of a persist_rendered surface.
type PersistedSpec struct {
	// Images maps a repository to its tag, which may hold placeholders.
	Images    map[string]string `yaml:"images"`
	PatchOnly []string          `yaml:"patch_only"`
	// Generate writes the file if it is missing. GenerateAt is its file and line.
	Generate   string `yaml:"generate"`
	GenerateAt string `yaml:"-"`
}

// Persisted returns the fields of a persist_rendered surface. They are empty for any other kind.
func (s *Surface) Persisted() PersistedSpec { return specOf[PersistedSpec](s) }

var persistedKind = Kind{
	Name:       PersistRendered,
	Out:        OutFile,
	Fields:     fileFields + templateFields,
	Spec:       func() any { return &PersistedSpec{} },
	knownToAll: true,
	check:      (*checker).persisted,
}

func (*checker) persisted(at place, s *Surface) {
	spec := s.Spec.(*PersistedSpec)
	needTemplate(at, s)
	if at.Key("generate").Present() {
		checkGeneratedFile(at, s, spec)
	}
	if !s.Secret {
		at.Key("secret_surface").Errorf("%s needs secret_surface: true", s.Kind)
	}
	if slices.ContainsFunc(spec.PatchOnly, func(what string) bool { return what != "image_tags" }) {
		at.Key("patch_only").Errorf("patch_only takes only image_tags")
	}
	for repository, entry := range at.Key("images").Entries() {
		tag := spec.Images[repository]
		hasTagOrDigest := strings.ContainsAny(path.Base(repository), ":@")
		if repository == "" || hasTagOrDigest || strings.Contains(repository, "{{") {
			entry.Errorf("%q must be a repository, with no tag, digest or placeholder", repository)
		} else if !strings.Contains(tag, "{{") && !ValidImageTag(tag) {
			entry.Errorf("%q is not a valid image tag", tag)
		}
	}
}

// ValidImageTag reports whether a registry would accept tag.
func ValidImageTag(tag string) bool {
	return madeOf(tag, "_.-") && tag[0] != '.' && tag[0] != '-' && len(tag) <= 128
}
