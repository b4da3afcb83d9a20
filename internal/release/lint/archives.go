package lint

import (
	"context"
	"regexp"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/image"
	"holdfast/internal/release/manifest"
)

// archive checks that the archive of an image surface is in the release, and whole.
func (l *linter) archive(s *manifest.Surface) {
	name := s.Archive()
	if !l.isFile(s, "archive", name) {
		return
	}
	archive, err := image.Read(l.Path(name))
	if err == nil {
		err = archive.Verify(context.Background())
	}
	if err != nil {
		const next = "write it with: docker save -o FILE NAME:TAG, or: skopeo copy SOURCE docker-archive:FILE:NAME:TAG"
		err = l.errorAt(s.Line, "%s: %w", release.AsInSource(name, ""), err)
		l.add(s, report.Error, "file", report.Hint(err, next))
		return
	}
	if s.IsWired() {
		l.shippedTags = append(l.shippedTags, archive.Tags()...)
	}
	for _, tag := range archive.Tags() {
		l.namedByDigest(s, tag)
	}
}

// namedByDigest refuses a compose file that asks for a shipped image by its digest. A loaded
// image has none, so the host would ask a registry for it.
func (l *linter) namedByDigest(s *manifest.Surface, tag string) {
	stack := l.outs[l.Manifest.ComposeFile]
	if stack == nil || l.Manifest.ComposeFile == "" {
		return
	}
	text, _ := l.templateText(stack) // it need not have one
	repository := tag[:strings.LastIndex(tag, ":")]
	line := `(?m)^[^#\n]*\bimage["']?\s*:\s*["']?(docker\.io/(library/)?)?` + regexp.QuoteMeta(repository)
	if !regexp.MustCompile(line + `(:[\w.-]+)?@sha256:`).Match(text) {
		return
	}
	const byDigest = "%s names %s by a digest, which an image from an archive does not have"
	err := l.errorAt(s.Line, byDigest, stack.ID, repository)
	l.add(s, report.Error, "image-digest", report.Hint(err, "name it by its tag: %s", tag))
}
