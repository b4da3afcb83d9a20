package locks

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/lockfile"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
)

var errOnlyOnAHost = errors.New("only a host can make its content")

// addSources takes in the sources, keys and pins that a surface gives apt.
func (d *declared) addSources(
	ctx context.Context, rel *release.Release, set *values.Set, s *manifest.Surface, lock *lockfile.Lock,
) error {
	mayGive := archive.Takes(s.Out) || (s.IsDirectory() && holdsSources(path.Clean(s.Out)))
	hasContent := s.Template != "" || s.Content != nil || s.Synced().Source != ""
	if !mayGive || !hasContent || !s.IsWired() {
		return nil
	}
	files, err := filesOf(ctx, rel, set, s)
	// A key that is missing fails the source that needs it. A source that is missing would go unnoticed,
	// and a package of the same name be taken from Debian.
	if err != nil && (lock.Given || isKey(s.Out)) {
		d.warn("source-skipped", "%s is not used for the lock: %v", s.ID, err)
		return nil
	}
	if err != nil {
		const hint = "set the values that it needs in the environment, or name every source with --source"
		return report.Hint(fmt.Errorf("the surface %s gives apt a source, and %w", s.ID, err), hint)
	}
	for name, content := range files {
		_, taken := d.files[name]
		elsewhere := s.When != nil && !isKey(name) && isForOtherSuite(string(content), lock.Suite)
		if !taken && !elsewhere {
			d.files[name] = content
		}
	}
	return nil
}

func holdsSources(dir string) bool {
	return archive.Takes(dir+"/any") || layout.Within("/etc/apt", dir)
}

func isKey(file string) bool {
	return strings.Contains(file, "/keyrings") || strings.Contains(file, "/trusted.gpg")
}

// isForOtherSuite reports whether a list of sources names releases of Debian, and not this one.
// Only a host can tell whether a condition holds, and the usual one chooses among such lists.
func isForOtherSuite(text, suite string) bool {
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) })
	isNamed := func(codename string) bool { return slices.Contains(words, codename) }
	codenames := []string{"buster", "bullseye", "bookworm", "trixie", "forky", "duke"}
	return !isNamed(suite) && slices.ContainsFunc(codenames, isNamed)
}

// filesOf returns what a surface writes for apt, by its paths on a host.
func filesOf(
	ctx context.Context, rel *release.Release, set *values.Set, s *manifest.Surface,
) (map[string][]byte, error) {
	source := s.Synced().Source
	if s.Fault != nil || s.Secret || manifest.IsURL(source) {
		return nil, errOnlyOnAHost
	}
	if source == "" {
		content, err := rendered(ctx, rel, set, s)
		return map[string][]byte{s.Out: content}, err
	}
	names, err := rel.Files(source)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, name := range names {
		out := path.Join(s.Out, strings.TrimPrefix(name, source))
		if !archive.Takes(out) {
			continue
		}
		if files[out], err = durable.ReadFile(rel.Path(name), render.SizeLimit); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func rendered(ctx context.Context, rel *release.Release, set *values.Set, s *manifest.Surface) ([]byte, error) {
	load := func(name string) ([]byte, error) { return rel.ReadFile(name, render.SizeLimit) }
	var text []byte
	var err error
	if s.Content != nil {
		text = []byte(*s.Content)
	} else if text, err = load(s.Template); err != nil {
		return nil, err
	}
	if !render.Builtin(s.Renderer) {
		return nil, errOnlyOnAHost
	}
	if s.Syntax != manifest.Jinja {
		return render.Template(nil, s.TemplateName(), text, render.Options{Lookup: set.Certain})
	}
	template, err := jinja.Parse(s.TemplateName(), text)
	if err != nil {
		return nil, err
	}
	scope := set.Scope(ctx, s.Item, false)
	content, err := scope.Render(template, nil, load)
	if scope.Guessed {
		return nil, errOnlyOnAHost
	}
	return content, err
}
