package surface

import (
	"path"
	"strings"

	"holdfast/internal/release/manifest"
)

// outFor returns where a file goes, given its path below the source. A file
// source with a directory for its out keeps its own name.
func outFor(s *manifest.Surface, name string) string {
	if strings.HasSuffix(s.Synced().Source, "/") || strings.HasSuffix(s.Out, "/") {
		return path.Join(s.Out, name)
	}
	return s.Out
}
