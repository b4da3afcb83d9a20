package lint

import (
	"maps"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
)

// images refuses a repository that the surface's own template does not have. A host cannot tell a mistyped
// one from a service that its owner has removed, so it would go on with the old image.
func (l *linter) images(s *manifest.Surface, template []byte) {
	for _, repository := range slices.Sorted(maps.Keys(s.Persisted().Images)) {
		if !render.LacksImage(template, repository) {
			continue
		}
		err := l.errorAt(s.Line, "%s has no image of %s", s.TemplateName(), repository)
		const next = "correct the name or, if hosts add that service themselves, put its image line there as a comment"
		l.add(s, l.refusal(), "image-absent", report.Hint(err, next))
	}
}
