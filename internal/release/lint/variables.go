package lint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
)

// variables checks the variables, and gets ready to try templates: with the manifest's
// variables and, for each name that it lacks, that of the first site that has it.
func (l *linter) variables() {
	all := manifest.Vars{}
	for _, site := range slices.Backward(l.siteVars) {
		maps.Copy(all, site)
	}
	maps.Copy(all, l.Manifest.Vars)
	l.standIns = values.StandIns(l.Release, l.declared, all)
	l.sound = map[string]bool{}
	endless := l.tryVariables(l.standIns, l.Manifest.Vars)
	for _, site := range l.siteVars {
		if !endless {
			endless = l.tryVariables(l.standIns.With(site), site)
		}
	}
	clear(l.standIns.Used)
}

// unquoted follows the templates and lists. A number that none of them has read is only a
// warning, since a role's defaults often have modes such as 0644 that only its tasks used.
func (l *linter) unquoted() {
	for _, r := range slices.Concat(l.Manifest.Respelled, l.respelled) {
		if l.standIns.Used[r.Variable] {
			l.refuse("unquoted", r.Err)
		} else {
			l.add(nil, report.Warning, "unquoted", r.Err)
		}
	}
}

// tryVariables renders the variables of one file. A fault is only a warning here, since no template may use the
// variable. But no host should have to find out about a circle or endless growth, and the first one ends the search.
func (l *linter) tryVariables(set *values.Set, vars manifest.Vars) (endless bool) {
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		v := values.Variable{Name: name, Var: vars[name]}
		if !jinja.IsTemplated(v.Value) {
			continue
		}
		for _, fault := range jinja.CheckVariable(v.Value) {
			err := fmt.Errorf("%s:%d: the variable %s: %w", fault.File, fault.Line, name, fault.Err)
			err = report.Hint(err, "if the braces are meant as text, put !unsafe before it")
			l.add(nil, report.Warning, "variable", err)
		}
		scope := set.Scope(context.Background(), nil, true)
		_, err := scope.Evaluate(v)
		if errors.Is(err, jinja.ErrCircle) || errors.Is(err, jinja.ErrLimit) {
			l.refuse("variable", err)
			return true
		}
	}
	return false
}
