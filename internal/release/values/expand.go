package values

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
)

// ErrNoVariable marks a for_each whose variable nothing defines.
var ErrNoVariable = errors.New("there is no variable")

// ErrGuessed marks a for_each that stand-ins cannot expand, since its list is made from what only a host knows.
var ErrGuessed = errors.New("its list depends on the host")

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

func (e expander) List(name string, s *manifest.Surface) (list manifest.List, err error) {
	vars, err := e.set.variables(e.ctx)
	if err != nil {
		return list, err
	}
	found, ok := vars[name]
	if !ok {
		return list, e.set.undefined(fmt.Errorf("%w %s", ErrNoVariable, name))
	}
	sc := e.set.Scope(e.ctx, nil, s.Secret)
	list.Where = found.Where
	list.Value, err = sc.Evaluate(found)
	if sc.Guessed && !errors.Is(err, jinja.ErrCircle) {
		return list, ErrGuessed
	}
	if err != nil {
		return list, sc.Judge(err)
	}
	list.FromHost = sc.Host
	list.HostValues = sc.hostValue
	if !sc.Private {
		return list, nil
	}
	masked := e.set.Scope(e.ctx, nil, s.Secret)
	masked.masked = true
	list.Masked, err = masked.Evaluate(found)
	if err != nil {
		return list, sc.blame(fmt.Errorf("%s needs a secret for more than its items' fields: %w", name, err))
	}
	return list, nil
}

func (e expander) Fill(t *jinja.Template, item *manifest.Item) (text string, fromTheHost bool, err error) {
	if err := context.Cause(e.ctx); err != nil {
		return "", false, err
	}
	sc := e.set.Scope(e.ctx, &manifest.Item{Value: item.Value, FromHost: item.FromHost}, false)
	out, err := sc.Render(t, nil, e.set.load)
	if err == nil && sc.Private {
		err = errors.New("a path or a name cannot be made from the hash of a secret or overridden surface")
	}
	if err == nil && item.Masked != nil {
		masked, _ := e.set.Scope(e.ctx, &manifest.Item{Value: item.Masked}, false).Render(t, nil, e.set.load)
		if !bytes.Equal(out, masked) {
			err = errors.New("a path or a name cannot be made from a secret")
		}
	}
	if placed, ok := errors.AsType[*jinja.Error](err); ok {
		err = fmt.Errorf("%s: %w", placed.File, placed.Err) // the caller has the manifest's line
	}
	if err != nil {
		return "", false, sc.Judge(err)
	}
	return string(out), sc.Host || sc.hostValue, nil
}

// undefined blames the host for a variable that nothing defines. As with a missing value, the release
// may count on the host to have it.
func (s *Set) undefined(err error) error {
	const next = "define it under the manifest's vars, in the release's sites/SITE.yaml, or in %s"
	return report.BlameHost(report.Hint(err, next, s.host.Path(VarsPath)))
}
