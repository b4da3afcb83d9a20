package values

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/jinja"
	"holdfast/internal/manifest"
	"holdfast/internal/release"
	"holdfast/internal/report"
)

// ErrNoVariable marks a for_each whose variable nothing defines.
var ErrNoVariable = errors.New("there is no variable")

// Expand returns the release with a surface for each item of each for_each.
func (s *Set) Expand(ctx context.Context) (*release.Release, error) {
	expanded := *s.release
	m, err := s.manifest.Expand(expander{ctx, s})
	expanded.Manifest = m
	return &expanded, err
}

type expander struct {
	ctx context.Context
	set *Set
}

// Applies tests a when that names a value. Any other when counts as true here, since it can change during a converge.
func (e expander) Applies(s *manifest.Surface) bool {
	if s.When == nil || s.When.Value == "" || e.set.guessing {
		return true
	}
	v, ok := e.set.Lookup(s.When.Value)
	return ok && slices.Contains(s.When.In, v.Text)
}

func (e expander) Variable(name string) (v manifest.Var, fromTheHost bool, err error) {
	vars, err := e.set.variables(e.ctx)
	found, ok := vars[name]
	if err == nil && !ok {
		err = e.set.undefined(fmt.Errorf("%w %s", ErrNoVariable, name))
	}
	return found.Var, found.Source == fromHost, err
}

func (e expander) Fill(t *jinja.Template, item *manifest.Item) (text string, fromTheHost bool, err error) {
	if err := context.Cause(e.ctx); err != nil {
		return "", false, err
	}
	sc := e.set.Scope(e.ctx, item, false)
	out, err := t.Render(jinja.Env{Lookup: sc.Lookup})
	if err == nil && sc.Private {
		err = errors.New("a path or a name cannot be made from the hash of a secret or overridden surface")
	}
	if placed, ok := errors.AsType[*jinja.Error](err); ok {
		err = fmt.Errorf("%s: %w", placed.File, placed.Err) // the caller has the manifest's line
	}
	return string(out), sc.Host || sc.hostValue, sc.Judge(err)
}

// undefined blames the host for a variable that nothing defines. As with a missing value, the release may count on the host to have it.
func (s *Set) undefined(err error) error {
	return report.BlameHost(report.Hint(err, "define it under the manifest's vars, in the release's sites/SITE.yaml, or in %s", s.host.Path(VarsPath)))
}
