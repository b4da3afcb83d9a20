package lint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/jinja"
	"holdfast/internal/manifest"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/internal/values"
)

// expansionLimit bounds the surfaces that are made to check the lists of all the sites. Each host checks its own anyway.
const expansionLimit = 200_000

// variables reads the sites' variables, and gets ready to try templates: with the
// manifest's variables and, for each name that it lacks, that of the first site that has it.
func (l *linter) variables() {
	sites, _ := l.Files("sites")     // the walk of the whole release reports an error
	if !l.Manifest.UsesVariables() { // it may keep YAML in sites/ for another purpose
		sites = nil
	}
	for _, name := range sites {
		suffix := path.Ext(name)
		if path.Dir(name) != "sites" || !strings.EqualFold(suffix, ".yaml") && !strings.EqualFold(suffix, ".yml") {
			continue
		}
		if strings.EqualFold(suffix, ".yml") {
			_, _, err := values.SiteFiles(l.Dir, strings.TrimSuffix(path.Base(name), suffix))
			l.add(nil, report.Error, "site", err)
		}
		data, err := durable.ReadFile(l.path(name), manifest.SizeLimit)
		l.add(nil, report.Error, "file", err)
		vars, err := manifest.ParseVars(l.path(name), data)
		l.add(nil, report.Error, "site", err)
		l.siteVars = append(l.siteVars, vars)
	}
	all := manifest.Vars{}
	for _, vars := range append([]manifest.Vars{l.Manifest.Vars}, l.siteVars...) {
		for _, name := range slices.Sorted(maps.Keys(vars)) {
			if _, ok := all[name]; !ok {
				all[name] = vars[name]
			}
			if v := vars[name]; v.Unrendered > 0 {
				err := fmt.Errorf("%s:%d: the variable %s holds Jinja, which stays as it is: a value is never rendered", v.Where[:strings.LastIndexByte(v.Where, ':')], v.Unrendered, name)
				l.add(nil, report.Warning, "unrendered", report.Hint(err, "compute it in the template, with set; if the braces are meant as text, put !unsafe before it"))
			}
		}
	}
	l.standIns, l.sound = values.StandIns(l.Release, l.declared, all), map[string]bool{}
}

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
		data, err = t.Render(jinja.Env{Lookup: scope.Lookup, Load: l.load})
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
	// One finding about a surface is enough, however many items and sites share it.
	faulty := map[string]bool{}
	made := l.itemsWith(l.standIns, faulty, true)
	for _, site := range l.siteVars {
		if made < expansionLimit && slices.ContainsFunc(slices.Collect(maps.Keys(site)), func(name string) bool { return lists[name] }) {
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
		case faulty[id] || !s.IsWired():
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
