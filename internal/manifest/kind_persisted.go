package manifest

import (
	"path"
	"slices"
	"strings"
)

// PersistRendered is the kind for a file that belongs to the host, and whose image tags a release sets.
const PersistRendered = "persist_rendered"

var persistedKind = Kind{
	Name: PersistRendered, Out: OutFile, check: (*checker).persisted,
	Fields: fileFields + templateFields + "images patch_only",
}

func (*checker) persisted(at place, s *Surface) {
	needTemplate(at, s)
	if !s.Secret {
		at.Key("secret_surface").Errorf("%s needs secret_surface: true", s.Kind)
	}
	if slices.ContainsFunc(s.PatchOnly, func(what string) bool { return what != "image_tags" }) {
		at.Key("patch_only").Errorf("patch_only takes only image_tags")
	}
	for repository, entry := range at.Key("images").Entries() {
		if tag := s.Images[repository]; repository == "" || strings.ContainsAny(path.Base(repository), ":@") || strings.Contains(repository, "{{") {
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
