package lint

import (
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt"
	"holdfast/internal/release/manifest"
)

// debs checks that each .deb of a package surface is in the release, and whole.
func (l *linter) debs(s *manifest.Surface, names []string) {
	for _, name := range names {
		if !l.isFile(s, "debs", name) {
			continue
		}
		if _, err := apt.Identify(l.Path(name)); err != nil {
			l.add(s, report.Error, "file", l.errorAt(s.Line, "%s: %w", name, err))
		}
	}
}
