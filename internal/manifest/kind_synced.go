package manifest

import (
	"path"
	"strings"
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
