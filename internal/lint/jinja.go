package lint

import (
	"context"
	"errors"
	"strings"

	"holdfast/internal/jinja"
	"holdfast/internal/manifest"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/internal/values"
)

// expansionLimit bounds the surfaces that are made to check the lists of all the sites. Each host checks its own anyway.
const expansionLimit = 200_000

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
	if err = l.placed(err); err == nil && render.Builtin(s.Renderer) {
		err = errors.Join(render.CheckSyntax(s.Renderer, l.path(s.Template), data), checkScope(s, l.path(s.Template), data))
	}
	undefined, _ := errors.AsType[*jinja.UndefinedError](err)
	switch {
	case errors.Is(err, values.ErrSecret):
		l.add(s, report.Error, "secret", err)
	case errors.Is(err, jinja.ErrBadVariable), errors.Is(err, jinja.ErrCircle):
		l.add(s, report.Error, "template", err)
	case undefined != nil && undefined.Name != "":
		l.add(s, report.Warning, "undeclared", report.Hint(err, "define it under vars or values, or list it in state_schema.required_keys; or else each host has to"))
	case scope.Guessed && undefined == nil: // the stand-in may be what is wrong
	case scope.Varies:
		l.add(s, report.Warning, "template", err)
	default:
		l.add(s, report.Error, "template", err)
	}
	return err == nil
}

// items makes the surfaces of each for_each, for every site that has a list of its own, and tries their templates.
func (l *linter) items() {
	lists := map[string]bool{}
	for _, s := range l.Manifest.Surfaces {
		if name, _, _ := strings.Cut(s.ForEach, "."); name != "" {
			lists[name] = true
		}
	}
	changesAList := func(site manifest.Vars) bool {
		for name := range lists {
			if site[name].Value != nil || jinja.IsTemplated(l.Manifest.Vars[name].Value) {
				return true
			}
		}
		return false
	}
	// One finding about a surface is enough, however many items and sites share it.
	faulty := map[string]bool{}
	made := l.itemsWith(l.standIns, faulty, true)
	for _, site := range l.siteVars {
		if made < expansionLimit && changesAList(site) {
			made += l.itemsWith(l.standIns.With(site), faulty, false)
		}
	}
}

func (l *linter) itemsWith(set *values.Set, faulty map[string]bool, try bool) (made int) {
	expanded, err := set.Expand(context.Background())
	if err != nil {
		if !faulty[""] {
			l.add(nil, severityOf(err), "for-each", err)
		}
		faulty[""] = true
		return len(l.Manifest.Surfaces)
	}
	for _, s := range expanded.Manifest.Surfaces {
		switch id := s.Whole().ID; {
		case faulty[id], !s.IsWired(), errors.Is(s.Fault, values.ErrGuessed):
		case s.Fault != nil:
			faulty[id] = true
			l.add(s, severityOf(s.Fault), "for-each", s.Fault)
		case try && s.Item != nil && s.Syntax == manifest.Jinja && !faulty["template of "+id]:
			faulty["template of "+id] = !l.try(s)
		}
	}
	return len(expanded.Manifest.Surfaces)
}

// severityOf returns Error for a fault of the release, and Warning for one that a host could mend.
func severityOf(err error) report.Severity {
	if report.ReleaseAtFault(err) {
		return report.Error
	}
	return report.Warning
}
