package values

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
)

// A component sees the values, the facts and its own variables, and none of its user's.
// A variable that its user gives it is rendered as if the user's own template had asked for it.

// ErrNotInComponent marks the use of a variable that a component does not have. No host can mend that.
var ErrNotInComponent = errors.New("the component has no variable")

type givenKey struct {
	component *manifest.Component
	name      string
}

// In has a render that has not begun see the variables of a component, which may be nil.
func (sc *Scope) In(c *manifest.Component) *Scope {
	sc.component = c
	return sc
}

// definition returns a variable as it is written, and the component in whose terms that is.
func (s *Set) definition(
	ctx context.Context, name string, c *manifest.Component,
) (v Variable, owner *manifest.Component, err error) {
	if c == nil {
		vars, err := s.variables(ctx)
		found, ok := vars[name]
		if err == nil && !ok {
			err = s.undefined(fmt.Errorf("%w %s", ErrNoVariable, name))
		}
		return found, nil, err
	}
	if given, ok := c.Given[name]; ok {
		return Variable{name, fromComponent, given}, c.User, nil
	}
	return Variable{name, fromComponent, c.Defaults[name]}, c, nil
}

// lookupVariable returns nil if there is no variable of the name.
func (sc *Scope) lookupVariable(name string) (jinja.Value, error) {
	c := sc.component
	if c == nil {
		vars, err := sc.set.variables(sc.ctx)
		if err != nil {
			return nil, judged{err}
		}
		if v, ok := vars[name]; ok {
			return sc.variable(v)
		}
		return nil, nil
	}
	if !c.Has(name) {
		return nil, nil
	}
	v, owner, _ := sc.set.definition(sc.ctx, name, c) // only the release's own variables can be missing
	if owner == c || !jinja.IsTemplated(v.Value) {
		return sc.variable(v)
	}
	return sc.renderGiven(v)
}

// renderGiven renders a variable that the component's user gives it, once for each render.
func (sc *Scope) renderGiven(v Variable) (jinja.Value, error) {
	c, item := sc.component, sc.item
	key := givenKey{c, v.Name}
	if known := sc.given[key]; known != nil {
		return known, nil
	}
	sc.component = c.User
	sc.item = nil
	value, err := sc.Evaluate(v)
	err = sc.Judge(err)
	sc.component = c
	sc.item = item
	if err != nil {
		return nil, judged{err}
	}
	if text, ok := value.(jinja.Str); ok {
		value = jinja.Verbatim(string(text))
	}
	if sc.given == nil {
		sc.given = map[givenKey]jinja.Value{}
	}
	sc.given[key] = value
	return value, nil
}

// confine makes a component's use of a name that is not among its variables the release's fault.
func (sc *Scope) confine(err error) error {
	undefined, isUndefined := errors.AsType[*jinja.UndefinedError](err)
	_, settled := errors.AsType[judged](err)
	if sc.component == nil || !isUndefined || settled {
		return err
	}
	name := undefined.Name
	ofTheHost := envfile.ValidKey(name) || strings.HasPrefix(name, "ansible_")
	if name == "" || name == "item" || ofTheHost {
		return err
	}
	missing := fmt.Errorf("%w %q", ErrNotInComponent, name)
	missing = judged{report.BlameRelease(report.Hint(missing, "%s", sc.component.Suggest(name)))}
	if at := innermost(err); at != nil {
		return &jinja.Error{File: at.File, Line: at.Line, Err: missing}
	}
	return missing
}

// innermost returns the place at which a render has failed, which may be in a variable that it used.
func innermost(err error) (last *jinja.Error) {
	for {
		at, ok := errors.AsType[*jinja.Error](err)
		if !ok {
			return last
		}
		last = at
		err = at.Err
	}
}

// inRelease returns the path in the release of a file that a template names.
func (sc *Scope) inRelease(name string) string {
	if sc.component == nil || path.IsAbs(name) {
		return name
	}
	return path.Join(sc.component.Dir, name)
}
