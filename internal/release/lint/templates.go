package lint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
)

// declare collects the keys that the manifest and the sites' files name.
func (l *linter) declare() {
	schema := l.Manifest.Schema
	l.declared = map[string]bool{manifest.TagKey: true, "SCHEMA_VERSION": schema.Version > 0}
	l.secret = map[string]bool{}
	l.hashed = map[string]*manifest.Surface{}
	for key := range l.Manifest.Values {
		l.declared[key] = true
	}
	for _, key := range slices.Concat(schema.RequiredKeys, schema.DerivableKeys, schema.SecretKeys) {
		l.declared[key] = true
	}
	for _, key := range schema.SecretKeys {
		l.secret[key] = true
	}
	for _, s := range l.Manifest.Surfaces {
		if key := s.SHAKey(); key != "" && l.hashed[key] == nil {
			l.declared[key] = true
			l.hashed[key] = s
		}
	}
	l.sites()
}

// templateName returns the name of a surface's template as the user can find it.
func (l *linter) templateName(s *manifest.Surface) string {
	if s.Content != nil {
		return s.TemplateName()
	}
	return l.path(s.Template)
}

func (l *linter) templateText(s *manifest.Surface) ([]byte, error) {
	if s.Content != nil {
		return []byte(*s.Content), nil
	}
	return durable.ReadFile(l.path(s.Template), render.SizeLimit)
}

func (l *linter) template(s *manifest.Surface) {
	name := l.templateName(s)
	tpl, err := l.templateText(s)
	if err != nil {
		l.add(s, report.Error, "file", err)
		return
	}
	l.images(s, tpl)
	if s.Syntax == manifest.Jinja {
		l.jinja(s, tpl)
		return
	}
	if err := render.CheckPlain(l.Manifest, s, name, tpl); err != nil {
		l.add(s, l.refusal(), "template", err)
	}
	seen := map[string]bool{}
	for _, p := range render.Placeholders(tpl) {
		if !seen[p.Key] {
			seen[p.Key] = true
			l.use(s, fmt.Sprintf("%s:%d", name, p.Line), p.Key, s.Complete() && render.Builtin(s.Renderer))
		}
	}
	if render.Builtin(s.Renderer) {
		l.tryPlain(s, name, tpl)
	} else {
		l.add(s, report.Error, "template", l.budget.Spend(len(tpl), 0, s.Secret, nil))
	}
}

// tryPlain renders a plain template. A key with no default gets a stand-in. It may be meant for
// a number, a word or a whole block, so only what is wrong with either stand-in is reported.
func (l *linter) tryPlain(s *manifest.Surface, name string, tpl []byte) {
	guessed := false
	fill := func(standIn string) ([]byte, error) {
		lookup := func(key string) (string, bool) {
			if v := l.Manifest.Values[key]; v.Default != nil {
				return *v.Default, true
			}
			guessed = true
			return standIn, true
		}
		return render.Template(nil, name, tpl, render.Options{Syntax: s.Renderer, Known: l.known, Lookup: lookup})
	}
	withZero, renderErr := fill("0")
	budgetErr := l.budget.Spend(len(tpl), len(withZero), s.Secret, renderErr)
	if err := errors.Join(renderErr, budgetErr); err != nil {
		l.add(s, report.Error, "template", err)
		return
	}
	withNothing, _ := fill("")
	err := render.CheckSyntax(s.Renderer, name, withZero)
	if err != nil && render.CheckSyntax(s.Renderer, name, withNothing) != nil {
		if guessed {
			l.add(s, report.Warning, "syntax", fmt.Errorf("%w, with stand-ins for the host's values", err))
		} else {
			l.add(s, report.Error, "syntax", err)
		}
	}
	if checkScope(s, name, withNothing) != nil {
		l.add(s, report.Error, "scope", checkScope(s, name, withZero))
	}
}

// checkScope holds the rules of a network_apply surface to its scope.
func checkScope(s *manifest.Surface, name string, rendered []byte) error {
	spec := s.Network()
	if spec.Scope == "" {
		return nil
	}
	switch spec.Applier {
	case manifest.Nftables:
		return render.CheckNftables(name, spec.Scope, rendered)
	case manifest.Sysctl:
		_, err := render.Sysctl(name, spec.Scope, rendered)
		return err
	}
	return nil
}

// field lints text of the manifest that may hold placeholders. A health check has no surface.
func (l *linter) field(s *manifest.Surface, line int, text string) {
	where := l.Manifest.Where(line)
	for _, p := range render.Placeholders([]byte(text)) {
		l.use(s, where, p.Key, true)
	}
	empty := func(string) (string, bool) { return "", true }
	_, err := render.Template(nil, "its text", []byte(text), render.Options{Known: l.known, Lookup: empty})
	if err == nil {
		return
	}
	placed := l.errorAt(line, "%s", strings.ReplaceAll(err.Error(), "its text:1: ", ""))
	l.add(s, report.Error, "template", report.Hint(placed, "%s", report.NextStep(err)))
}

func (l *linter) comesAfter(a, b *manifest.Surface) bool {
	return slices.Index(l.Manifest.Surfaces, a) > slices.Index(l.Manifest.Surfaces, b)
}

func (l *linter) known(key string) bool { return l.declared[key] }

// misspeltKey returns the declared key that differs from key by a slip, or nothing.
func (l *linter) misspeltKey(key string) string {
	const shortest = 5 // two slips turn any shorter key into too many others
	if len(key) < shortest {
		return ""
	}
	for _, other := range slices.Sorted(maps.Keys(l.declared)) {
		if l.declared[other] && yamlfile.Misspells(key, strings.ToLower(other)) {
			return other
		}
	}
	return ""
}

// use judges one placeholder.
func (l *linter) use(s *manifest.Surface, where, key string, mustResolve bool) {
	owner := l.hashed[key]
	switch {
	case l.secret[key] && (s == nil || !s.Secret):
		err := fmt.Errorf("%s: %s is a secret, and only a secret surface may use it", where, key)
		err = report.Hint(err, "give the surface secret_surface: true, so that it shows no diff")
		l.add(s, report.Error, "secret", err)
	case s != nil && s.SHAKey() == key:
		err := fmt.Errorf("%s: a surface cannot use its own hash as a value", where)
		l.add(s, report.Error, "template", report.Hint(err, "write __%s__ for it", key))
	case s != nil && s.SHAKey() != "" && owner != nil && l.comesAfter(owner, s):
		err := fmt.Errorf("%s: %s is the hash of a later surface", where, key)
		l.add(s, report.Error, "template", report.Hint(err, "move surface %s above this one", owner.ID))
	case mustResolve && !l.declared[key]:
		const next = "give it a default under values, or list it in state_schema.required_keys; " +
			"for the literal text, write {{!%s}}"
		err := fmt.Errorf("%s: nothing declares %s", where, key)
		if meant := l.misspeltKey(key); meant != "" {
			err = report.Hint(err, "did you mean %s?", meant)
		}
		l.add(s, report.Warning, "undeclared", report.Hint(err, next, key))
	}
}
