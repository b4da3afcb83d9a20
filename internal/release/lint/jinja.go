package lint

import (
	"context"
	"errors"
	"path"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
)

func (l *linter) load(name string) ([]byte, error) { return l.ReadFile(name, render.SizeLimit) }

// jinja checks a template and those that it includes, and tries it unless that needs an item.
func (l *linter) jinja(s *manifest.Surface, source []byte) {
	if _, checked := l.sound[s.TemplateName()]; !checked {
		faults := jinja.Check(s.TemplateName(), source, jinja.Env{Load: l.load, Root: s.Component.Root()})
		for _, fault := range faults {
			l.add(s, report.Error, "template", l.placed(s, fault))
		}
		l.sound[s.TemplateName()] = len(faults) == 0
	}
	if s.ForEach == "" {
		l.try(s)
	}
}

// placed gives a template's fault the path that the user can open.
func (l *linter) placed(s *manifest.Surface, err error) error {
	at, ok := errors.AsType[*jinja.Error](err)
	if !ok {
		return err
	}
	if at.File == s.TemplateName() {
		at.File = l.templateName(s)
	} else if path.Base(at.File) != manifest.FileName { // a variable's manifest is spelled so already
		at.File = l.path(at.File)
	}
	return err
}

// try renders a template with stand-ins, and reports whether that worked. A failure
// is an error only if no host's values or variables could mend it.
func (l *linter) try(s *manifest.Surface) bool {
	if !l.sound[s.TemplateName()] || l.budget.Err() != nil {
		return false
	}
	var data []byte
	source, _ := l.templateText(s) // it has been read once
	scope := l.standIns.Scope(context.Background(), s.Item, s.Secret).In(s.Component)
	t, err := jinja.Parse(s.TemplateName(), source)
	if err == nil {
		data, err = scope.Render(t, nil, l.load)
	}
	if errors.Is(err, jinja.ErrLimit) {
		l.sound[s.TemplateName()] = false
	}
	if err := l.budget.Spend(len(source), len(data), s.Secret, err); err != nil {
		l.add(s, report.Error, "template", err)
		return false
	}
	if err == nil && !scope.Guessed {
		l.noteCompose(s, data, scope.Varies)
	}
	err = l.placed(s, err)
	if err == nil && render.Builtin(s.Renderer) {
		syntaxErr := render.CheckSyntax(s.Renderer, l.templateName(s), data)
		scopeErr := checkScope(s, l.templateName(s), data)
		err = errors.Join(syntaxErr, scopeErr)
	}
	undefined, _ := errors.AsType[*jinja.UndefinedError](err)
	switch {
	case errors.Is(err, values.ErrSecret):
		l.add(s, report.Error, "secret", err)
	case errors.Is(err, jinja.ErrBadVariable), errors.Is(err, jinja.ErrCircle),
		errors.Is(err, values.ErrNotInComponent):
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
