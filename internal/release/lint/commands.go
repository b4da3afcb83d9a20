package lint

import (
	"os"
	"path/filepath"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

// commands checks the scripts of the release that its commands start. One that cannot run is only a warning,
// since the rest of the command may deal with that, and a converge reports it if not. But where a failure is
// taken for an answer, nothing would ever report it.
func (l *linter) commands() {
	for _, c := range l.Manifest.Commands() {
		severity := report.Warning
		if c.Decides && !strings.ContainsAny(strings.TrimSpace(c.Text), "|;\n") {
			severity = l.refusal()
		}
		l.add(c.Surface, severity, "command", l.script(c))
	}
}

// script returns the fault of a command whose first word is a relative path that sh could not run.
func (l *linter) script(c manifest.Command) error {
	name := strings.TrimSpace(c.Text)
	if end := strings.IndexAny(name, " \t\n;&|<>"); end >= 0 {
		name = name[:end]
	}
	if !strings.Contains(name, "/") || !filepath.IsLocal(name) || strings.ContainsAny(name, "$`'\"\\=*?[({~#") {
		return nil
	}
	inRelease := filepath.Join(c.Component.Root(), name)
	info, err := os.Stat(l.Path(inRelease))
	if release.Absent(err) {
		return report.Hint(l.errorAt(c.Line, "the command %s is not in the release", name),
			"commands run in the directory of %s", manifest.FileName)
	}
	if err == nil && info.Mode()&0o100 == 0 {
		return report.Hint(l.errorAt(c.Line, "the command %s is not executable", name),
			"make it so with: chmod +x %s", report.Quote(l.path(inRelease)))
	}
	return nil
}
