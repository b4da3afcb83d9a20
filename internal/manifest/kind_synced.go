package manifest

import (
	"fmt"
	"path"
	"strings"

	"holdfast/internal/report"
)

// SyncVerified is the kind that copies files of the release, or downloads, after checking their hashes.
const SyncVerified = "sync_verified"

var syncedKind = Kind{
	Name: SyncVerified, Out: OutFiles, check: (*checker).synced,
	Fields: fileFields + "source checksum_source accept writable_copy",
}

func (*checker) synced(at place, s *Surface) {
	if need(at, s, "source", s.Source) && !IsURL(s.Source) {
		s.Source = releasePath(at, "source", s.Source)
		// One slash is enough to say that both are directories.
		if s.Out != "" && (s.IsDirectory() || strings.HasSuffix(s.Source, "/")) {
			s.Source, s.Out = clean(s.Source+"/"), s.Out+"/"
		}
	} else if s.Out != "" && strings.HasSuffix(s.Source, "/") {
		s.Out += "/"
	}
	if s.ChecksumSource == "" && IsURL(s.Source) {
		at.Key("checksum_source").Errorf("a download needs checksum_source\ngive the URL of a sha256sum list, or the path of one in the release")
	} else if s.ChecksumSource == "" {
		s.ChecksumSource = "SHA256SUMS" // delivery writes it
	} else if !IsURL(s.ChecksumSource) {
		s.ChecksumSource = path.Clean(releasePath(at, "checksum_source", s.ChecksumSource))
	}
	if len(s.Accept) > 0 && (!s.IsDirectory() || IsURL(s.Source)) {
		at.Key("accept").Errorf("accept applies only to a directory of the release\nend source and out with a slash")
	}
	for i, pattern := range s.Accept {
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
		for dir := strings.TrimSuffix(s.Out, "/"); s.IsWired() && dir != "" && len(m.inside[dir]) < 2; dir = parent(dir) {
			m.inside[dir] = append(m.inside[dir], s)
		}
	}
	return m.inside
}
