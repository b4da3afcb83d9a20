package manifest

import (
	"fmt"
	"path"
	"strings"

	"holdfast/internal/base/report"
)

// SyncVerified is the kind that copies files of the release, or downloads, after checking their hashes.
const SyncVerified = "sync_verified"

// SyncedSpec holds the fields of a sync_verified surface.
type SyncedSpec struct {
	// Source and ChecksumSource are each a clean path in the release, or a URL
	// that may hold placeholders. A directory's Source ends in a slash.
	Source         string   `yaml:"source"`
	ChecksumSource string   `yaml:"checksum_source"`
	Accept         []string `yaml:"accept"`
	WritableCopy   bool     `yaml:"writable_copy"`
	// Exclusive has all that the release does not have removed from the directory, at any depth.
	Exclusive bool `yaml:"exclusive"`
}

// Synced returns the fields of a sync_verified surface. They are empty for any other kind.
func (s *Surface) Synced() SyncedSpec { return specOf[SyncedSpec](s) }

var syncedKind = Kind{
	Name:       SyncVerified,
	Out:        OutFiles,
	Fields:     fileFields,
	Spec:       func() any { return &SyncedSpec{} },
	knownToAll: true,
	check:      (*checker).synced,
}

func (*checker) synced(at place, s *Surface) {
	spec := s.Spec.(*SyncedSpec)
	if need(at, s, "source", spec.Source) && !IsURL(spec.Source) {
		spec.Source = releasePath(at, "source", spec.Source)
		// One slash is enough to say that both are directories.
		if s.IsDirectory() {
			spec.Source = clean(spec.Source + "/")
		}
	}
	if s.Out != "" && strings.HasSuffix(spec.Source, "/") {
		s.Out += "/"
	}
	switch {
	case spec.ChecksumSource == "" && IsURL(spec.Source):
		at.Key("checksum_source").Errorf("a download needs checksum_source\n" +
			"give the URL of a sha256sum list, or the path of one in the release")
	case spec.ChecksumSource == "":
		spec.ChecksumSource = "SHA256SUMS" // delivery writes it
	case !IsURL(spec.ChecksumSource):
		spec.ChecksumSource = path.Clean(releasePath(at, "checksum_source", spec.ChecksumSource))
	}
	isReleaseDirectory := s.IsDirectory() && !IsURL(spec.Source)
	if len(spec.Accept) > 0 && !isReleaseDirectory {
		at.Key("accept").Errorf("accept applies only to a directory of the release\nend source and out with a slash")
	}
	if spec.Exclusive && !isReleaseDirectory {
		at.Key("exclusive").Errorf("exclusive applies only to a directory of the release\n" +
			"end source and out with a slash")
	} else if spec.Exclusive {
		refuseSystemDir(at, s, "exclusive")
	}
	for i, pattern := range spec.Accept {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			at.Key("accept").Index(i).Errorf("%q is not a valid pattern", pattern)
		}
	}
}

// CheckCopiedLink refuses a link of a copied directory, which goes to out, if anything would be written through it.
func (m *Manifest) CheckCopiedLink(link, out string) error {
	if IsSystemDir(out) {
		return fmt.Errorf("the link %s would replace %s, a directory of the system", link, out)
	}
	for _, other := range m.surfacesInside()[out] {
		if other.Out != out {
			err := fmt.Errorf("%s is a link, and the surface %s would write %s through it", link, other.ID, other.Out)
			return report.Hint(err, "give that surface the path that the link leads to")
		}
	}
	return nil
}

// ManagesInside reports whether a surface other than the given one has its out at or below a path.
func (m *Manifest) ManagesInside(dir string, besides *Surface) bool {
	for _, other := range m.surfacesInside()[dir] {
		if other != besides {
			return true
		}
	}
	return false
}

// surfacesInside maps each path to the first two wired surfaces that have their out at or below it.
func (m *Manifest) surfacesInside() map[string][]*Surface {
	if m.inside != nil {
		return m.inside
	}
	m.inside = map[string][]*Surface{}
	for _, s := range m.Surfaces {
		if !s.IsWired() {
			continue
		}
		for dir := strings.TrimSuffix(s.Out, "/"); dir != ""; dir = parent(dir) {
			if len(m.inside[dir]) == 2 {
				break // the directories above have two as well
			}
			m.inside[dir] = append(m.inside[dir], s)
		}
	}
	return m.inside
}
