package release

import (
	"path"
	"path/filepath"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/manifest"
)

// CheckedFiles returns a test of whether a converge holds a file of the sealed release in dir to
// its checksum before it uses the file. That is so for what surfaces copy. dir may be empty.
func CheckedFiles(dir string) func(name string) bool {
	var m *manifest.Manifest
	if dir != "" && durable.Present(filepath.Join(dir, SumsName)) {
		data, _ := ReadManifest(dir) // a release that cannot be read checks nothing
		m, _ = Load(dir, data)
	}
	copies := copiesOf(m)
	return func(name string) bool {
		if name == manifest.FileName || Describes(name) {
			return false
		}
		s := copies[name]
		for above := path.Dir(name); s == nil && above != "." && above != "/"; above = path.Dir(above) {
			s = copies[above+"/"]
		}
		return s != nil && s.IsWired() && name != s.Synced().ChecksumSource
	}
}
