package lint

import (
	"context"
	"errors"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
)

func (l *linter) load(name string) ([]byte, error) { return l.ReadFile(name, render.SizeLimit) }

// jinja checks a template and those that it includes, and tries it unless that needs an item.
func (l *linter) jinja(s *manifest.Surface, source []byte) {
	if _, checked := l.sound[s.Template]; !checked {
		faults := jinja.Check(s.Template, source, l.load)
		for _, fault := range faults {
			l.add(s, report.Error, "template", l.placed(fault))
		}
		l.sound[s.Template] = len(faults) == 0
	}
	if s.ForEach == "" {
		l.try(s)
	}
}

// placed gives a template's fault the path that the user can open.
func (l *linter) placed(err error) error {
	if at, ok := errors.AsType[*jinja.Error](err); ok {
		at.File = l.path(at.File)
	}
	return err
}

// try renders a template with stand-ins, and reports whether that worked. A failure
// is an error only if no host's values or variables could mend it.
func (l *linter) try(s *manifest.Surface) bool {
	if !l.sound[s.Template] || l.budget.Err() != nil {
		return false
	}
	var data []byte
	source, _ := l.load(s.Template) // it has been read once
	scope := l.standIns.Scope(context.Background(), s.Item, s.Secret)
	t, err := jinja.Parse(s.Template, source)
	if err == nil {
		data, err = scope.Render(t, nil, l.load)
	}
	if errors.Is(err, jinja.ErrLimit) {
		l.sound[s.Template] = false
	}
	if err := l.budget.Spend(len(source), len(data), s.Secret, err); err != nil {
		l.add(s, report.Error, "template", err)
		return false
	}
	err = l.placed(err)
	if err == nil && render.Builtin(s.Renderer) {
		syntaxErr := render.CheckSyntax(s.Renderer, l.path(s.Template), data)
		scopeErr := checkScope(s, l.path(s.Template), data)
		err = errors.Join(syntaxErr, scopeErr)
	}
	undefined, _ := errors.AsType[*jinja.UndefinedError](err)
	switch {
	case errors.Is(err, values.ErrSecret):
		l.add(s, report.Error, "secret", err)
	case errors.Is(err, jinja.ErrBadVariable), errors.Is(err, jinja.ErrCircle):
		l.add(s, report.Error, "template", err)
	case undefined != nil && undefined.Name != "":
		const next = "define it under vars or values, or list it in state_schema.required_keys; " +
			"or else each host has to"
		l.add(s, report.Warning, "undeclared", report.Hint(err, next))
	case scope.Guessed && undefined == nil:
		return err == nil // there is no finding, since the stand-in may be what is wrong
	case scope.Varies:
		l.add(s, report.Warning, "template", err)
	default:
		l.add(s, report.Error, "template", err)
	}
	return err == nil
}
