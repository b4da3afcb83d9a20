// Package lint finds every fault of a release that needs no host: those of its
// manifest, and those of the files that the manifest names. It runs no command.
package lint

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
)

type linter struct {
	*release.Release
	// dir is the directory as the user spelled it, for messages.
	dir        string
	justSealed bool
	findings   []report.Finding
	// declared and secret hold the keys that the release names.
	declared, secret map[string]bool
	// hashed maps each sha_key to the first surface that has it.
	hashed map[string]*manifest.Surface
	// outs maps each file to the surface that writes it.
	outs map[string]*manifest.Surface
	// lists holds each checksum list that has been read.
	lists  map[string]list
	budget render.Budget
	// siteVars holds the variables of each site, in the order of their files.
	siteVars  []manifest.Vars
	respelled []manifest.Respelled
	// standIns is what Jinja templates are tried with, and sound says of each whether it can be.
	standIns *values.Set
	sound    map[string]bool
	// shippedTags holds the tags in the archives of images.
	shippedTags     []string
	renderedCompose map[*manifest.Surface]composeText
}

// Release lints the release, or the source of one, in dir.
func Release(dir string) []report.Finding { return lint(dir, false) }

// JustSealedVar holds the directory of a release that a delivery has sealed a moment ago, and asks for JustSealed.
// It is no flag, since the program that lints may be one that would refuse a flag which it does not know.
const JustSealedVar = "HOLDFAST_JUST_SEALED"

// JustSealed is Release, but does not hash the files again for the list that has just been made from them.
func JustSealed(dir string) []report.Finding { return lint(dir, true) }

func lint(dir string, justSealed bool) []report.Finding {
	data, err := release.ReadManifest(dir)
	if err != nil {
		return []report.Finding{report.FromError(report.Error, "manifest", err)}
	}
	m, findings := release.Load(dir, data)
	if m == nil {
		return findings
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return append(findings, report.FromError(report.Error, "file", err))
	}
	l := &linter{
		Release:    &release.Release{Dir: abs, Manifest: m},
		dir:        dir,
		justSealed: justSealed,
		findings:   findings,
		lists:      map[string]list{},
		outs:       map[string]*manifest.Surface{},

		renderedCompose: map[*manifest.Surface]composeText{},
	}
	l.declare()
	for _, s := range m.Surfaces {
		if s.IsWired() && !s.IsDirectory() {
			l.outs[s.Out] = s
		}
	}
	l.variables()
	for _, s := range m.Surfaces {
		l.surface(s)
	}
	l.compose()
	l.commands()
	if report.Err(findings) == nil {
		l.items()
	}
	l.unquoted()
	for _, c := range m.Health.Checks {
		l.field(nil, c.Line, c.HTTP+c.TCP)
		l.field(nil, c.Line, c.Contains)
		l.authority(c)
	}
	// What no surface names still ships, and a delivery refuses a FIFO or a link that leads out.
	if files, err := l.AllFiles(); err == nil {
		l.encrypted(files)
		l.locks(files)
	} else if report.Err(l.findings) == nil {
		l.add(nil, report.Error, "file", err)
	}
	return l.findings
}

func (l *linter) surface(s *manifest.Surface) {
	hasText := s.Content != nil || l.isFile(s, "template", s.Template)
	if hasText && l.budget.Err() == nil {
		l.template(s)
	}
	for _, tag := range s.Persisted().Images {
		l.field(s, s.Line, tag)
	}
	for _, source := range []string{s.Synced().Source, s.Synced().ChecksumSource} {
		if manifest.IsURL(source) {
			l.field(s, s.Line, source)
		}
	}
	if s.Kind == manifest.SyncVerified {
		l.synced(s)
	}
	if spec, ok := s.Spec.(*manifest.PackageSpec); ok {
		l.debs(s, spec.Debs)
	}
	if s.Kind == manifest.Image {
		l.archive(s)
	}
}

// isFile reports whether a field names a file of the release, and says why if it should.
func (l *linter) isFile(s *manifest.Surface, field, name string) bool {
	files, ok := l.files(s, field, name)
	if ok && !slices.Equal(files, []string{name}) {
		err := l.errorAt(s.Line, "%s %s is a directory", field, name)
		err = report.Hint(err, "to keep a directory, use sync_verified and end source and out with a slash")
		l.add(s, report.Error, "file", err)
		return false
	}
	return ok
}

// files returns the files at or below the path that a field names.
func (l *linter) files(s *manifest.Surface, field, name string) ([]string, bool) {
	if !filepath.IsLocal(name) || strings.Contains(name, ":/") {
		return nil, false // absent, a URL, or already the manifest's fault
	}
	files, err := l.Files(name)
	if release.Absent(err) {
		err = l.errorAt(s.Line, "%s %s is not in the release", field, release.AsInSource(name, ""))
		err = report.Hint(err, "paths are relative to the directory of %s", manifest.FileName)
		// Ansible would have looked in these directories.
		for _, dir := range []string{"templates/", "files/"} {
			if _, missing := l.Files(dir + name); missing == nil {
				err = report.Hint(err, "did you mean %s?", dir+name)
			}
		}
	} else if err != nil {
		err = l.errorAt(s.Line, "%w", err)
	}
	l.add(s, report.Error, "file", err)
	return files, err == nil
}

// path spells a file of the release so that the user can open it.
func (l *linter) path(name string) string {
	if real := l.Path(name); release.IsCopied(name) && real != l.Dir+"/"+name {
		return real
	}
	return filepath.Join(l.dir, name)
}

func (l *linter) errorAt(line int, format string, args ...any) error {
	return fmt.Errorf("%s: %w", l.Manifest.Where(line), fmt.Errorf(format, args...))
}

// refusal is the severity of a fault that hosts may be running with, in a release of the first format.
func (l *linter) refusal() report.Severity {
	if l.IsFirstFormat() {
		return report.Warning
	}
	return report.Error
}

// refuse reports such a fault, which may be nil.
func (l *linter) refuse(code string, err error) {
	if err != nil {
		l.add(nil, l.refusal(), code, err)
	}
}

// add makes a finding of each error joined in err, which may be nil. An unwired surface's are warnings.
func (l *linter) add(s *manifest.Surface, severity report.Severity, code string, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range joined.Unwrap() {
			l.add(s, severity, code, one)
		}
		return
	}
	if err == nil {
		return
	}
	if s != nil {
		err = fmt.Errorf("%w (surface %s)", err, report.OneLine(s.ID))
		if !s.IsWired() {
			severity = report.Warning
		}
	}
	l.findings = append(l.findings, report.FromError(severity, code, err))
}
