package lint

import (
	"path/filepath"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
)

// authority checks the certificates that a health check takes from the release.
func (l *linter) authority(c manifest.Check) {
	if !c.ShipsCA() || !filepath.IsLocal(c.CA) {
		return
	}
	if _, err := l.Certificates(c.CA); err != nil {
		l.add(nil, report.Error, "file", l.errorAt(c.Line, "ca: %w", err))
	}
}
