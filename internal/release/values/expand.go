package values

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
)

// ErrNoVariable marks a for_each whose variable nothing defines.
var ErrNoVariable = errors.New("there is no variable")

// Expand returns the release with a surface for each item of each for_each, and its components' variables filled in.
func (s *Set) Expand(ctx context.Context) (*release.Release, error) {
	expanded := *s.release
	m, err := s.manifest.Expand(expander{ctx, s})
	if missing, ok := errors.AsType[*MissingError](err); ok {
		err = s.Explain(*missing)
	}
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
	found, owner, err := e.set.definition(e.ctx, name, s.Component)
	if err != nil {
		return list, err
	}
	sc := e.set.Scope(e.ctx, nil, s.Secret).In(owner)
	list.Where = found.Where
	list.Value, err = sc.Evaluate(found)
	if sc.isGuess(err) && !errors.Is(err, jinja.ErrCircle) {
		if sc.Private {
			list.Masked = jinja.None{}
		}
		return list, manifest.ErrGuessed
	}
	if err != nil {
		return list, sc.Judge(err)
	}
	list.FromHost = sc.Host
	list.HostValues = sc.hostValue
	if !sc.Private {
		return list, nil
	}
	masked := e.set.Scope(e.ctx, nil, s.Secret).In(owner)
	masked.masked = true
	list.Masked, err = masked.Evaluate(found)
	if err != nil {
		return list, sc.blame(fmt.Errorf("%s needs a secret for more than its items' fields: %w", name, err))
	}
	return list, nil
}

func (e expander) Fill(
	t *jinja.Template, item *manifest.Item, c *manifest.Component,
) (text string, fromTheHost bool, err error) {
	if err := context.Cause(e.ctx); err != nil {
		return "", false, err
	}
	var plain *manifest.Item
	if item != nil {
		plain = &manifest.Item{Value: item.Value, FromHost: item.FromHost}
	}
	sc := e.set.Scope(e.ctx, plain, false).In(c)
	out, err := sc.Render(t, nil, e.set.load)
	if err == nil && sc.Private {
		err = errors.New("a path or a name cannot be made from the hash of a secret or overridden surface")
	}
	if err == nil && item != nil && item.Masked != nil {
		masked, _ := e.set.Scope(e.ctx, &manifest.Item{Value: item.Masked}, false).In(c).Render(t, nil, e.set.load)
		if !bytes.Equal(out, masked) {
			err = errors.New("a path or a name cannot be made from a secret")
		}
	}
	if err != nil {
		return "", false, sc.judgeField(err)
	}
	if c != nil && sc.isGuess(nil) {
		return "", false, manifest.ErrGuessed
	}
	return string(out), sc.Host || sc.hostValue, nil
}

func (e expander) Test(t *jinja.Template, c *manifest.Component) (prints, fromTheHost bool, err error) {
	sc := e.set.Scope(e.ctx, nil, true).In(c)
	out, err := sc.Render(t, nil, e.set.load)
	// What keeps a variable from being rendered is reported by each surface that uses it.
	_, ofAVariable := errors.AsType[judged](err)
	undefined, _ := errors.AsType[*jinja.UndefinedError](err)
	lacksValue := undefined != nil && envfile.ValidKey(undefined.Name)
	switch {
	case errors.Is(err, ErrNotInComponent):
		return false, false, sc.judgeField(err)
	case sc.Guessed || ofAVariable || lacksValue:
		return false, false, manifest.ErrGuessed
	}
	return len(out) > 0, sc.Host || sc.hostValue, sc.judgeField(err)
}

// isGuess reports whether stand-ins say too little of a render. For a component, it is enough that they
// stand for a system that it runs on.
func (sc *Scope) isGuess(failure error) bool {
	return sc.Guessed && (sc.component == nil || sc.hostValue || sc.Private || failure != nil)
}

// judgeField is Judge for a field of the manifest, whose line the caller has.
func (sc *Scope) judgeField(err error) error {
	if err == nil {
		return nil
	}
	onEveryHost := errors.Is(err, ErrNotInComponent) || errors.Is(err, ErrSecret)
	if sc.Guessed && sc.component != nil && !onEveryHost {
		return manifest.ErrGuessed
	}
	if placed, ok := err.(*jinja.Error); ok { //nolint:errorlint // one further inside is a variable's, with its line
		err = fmt.Errorf("%s: %w", placed.File, placed.Err)
	}
	return sc.Judge(err)
}

// undefined blames the host for a variable that nothing defines. As with a missing value, the release
// may count on the host to have it.
func (s *Set) undefined(err error) error {
	const next = "define it under the manifest's vars, in the release's sites/SITE.yaml, or in %s"
	return report.BlameHost(report.Hint(err, next, s.host.Path(VarsPath)))
}
