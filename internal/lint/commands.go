package lint

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// commands checks the scripts of the release that its commands start.
func (l *linter) commands() {
	m := l.Manifest
	for _, s := range m.Surfaces {
		l.scripts(s, s.Line, s.Prepare, s.Validate, s.Renderer, s.Applier)
		if spec, ok := s.Spec.(*manifest.DataSpec); ok {
			l.scripts(s, s.Line, spec.Migrate)
		}
		if s.When != nil {
			l.scripts(s, s.Line, s.When.Command)
		}
	}
	for _, name := range m.ActionOrder {
		a := m.Actions[name]
		l.scripts(nil, a.Line, a.Verify, a.Run, a.Fallback)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Values)) {
		l.scripts(nil, m.Values[key].Line, m.Values[key].Probe)
	}
	for _, c := range m.Health.Checks {
		l.scripts(nil, c.Line, c.Command)
		if c.When != nil {
			l.scripts(nil, c.Line, c.When.Command)
		}
	}
}

// scripts warns of each command whose first word is a relative path that sh could not
// run. It is no error, because the rest of the command may deal with the failure.
func (l *linter) scripts(s *manifest.Surface, line int, commands ...string) {
	for _, command := range commands {
		name := strings.TrimSpace(command)
		if end := strings.IndexAny(name, " \t\n;&|<>"); end >= 0 {
			name = name[:end]
		}
		if !strings.Contains(name, "/") || !filepath.IsLocal(name) || strings.ContainsAny(name, "$`'\"\\=*?[({~#") {
			continue
		}
		info, err := os.Stat(filepath.Join(l.Dir, name))
		if release.Absent(err) {
			l.add(s, report.Warning, "command", report.Hint(l.errorAt(line, "the command %s is not in the release", name),
				"commands run in the directory of %s", manifest.FileName))
		} else if err == nil && info.Mode()&0o100 == 0 {
			l.add(s, report.Warning, "command", report.Hint(l.errorAt(line, "the command %s is not executable", name),
				"make it so with: chmod +x %s", report.Quote(l.path(name))))
		}
	}
}
