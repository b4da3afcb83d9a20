package surface

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
)

// fillPlaceholders renders a plain template. The result is valid until the next render.
func fillPlaceholders(ctx context.Context, in *Inputs, s *manifest.Surface, source []byte, r *rendering) error {
	err := render.CheckPlain(in.Release.Manifest, s, s.TemplateName(), in.template.Text)
	if err != nil && !in.Release.IsFirstFormat() {
		return report.BlameRelease(err)
	}
	use := usage{values: in.Values, secretAllowed: s.Secret}
	if render.Builtin(s.Renderer) {
		in.rendered, err = render.Template(in.rendered[:0], r.name(), source, use.options(s.Renderer, !s.Complete()))
		r.data = in.rendered
		if wrong := checkEncoding(r, source, use.beyondASCII); wrong != nil && !in.Release.IsFirstFormat() {
			return wrong
		}
	} else {
		r.data, err = renderByCommand(ctx, in, s, r.name(), source, &use)
	}
	r.private = use.private
	return use.judge(in.Release.Manifest, r.name(), err, r.blame)
}

func renderByCommand(
	ctx context.Context, in *Inputs, s *manifest.Surface, name string, template []byte, use *usage,
) ([]byte, error) {
	// The command may fill in any of these, from its environment.
	inTemplate := map[string]bool{}
	inValues := map[string]bool{}
	for _, p := range render.Placeholders(template) {
		text, _ := use.lookup(p.Key)
		if inTemplate[p.Key] {
			continue
		}
		inTemplate[p.Key] = true
		for _, inner := range render.Placeholders([]byte(text)) {
			inValues[inner.Key] = true
		}
	}
	if use.unopened != nil {
		return nil, use.unopened
	}
	data, err := runRenderer(ctx, in, s, template)
	if _, failed := errors.AsType[*proc.Error](err); failed {
		return nil, use.orMissing(name, template, err)
	}
	if err != nil {
		return nil, err
	}
	var left []render.Placeholder
	for _, p := range render.Placeholders(data) {
		// Braces inside a value are text.
		if inTemplate[p.Key] || !inValues[p.Key] {
			left = append(left, p)
		}
	}
	if len(left) == 0 || !s.Complete() {
		return data, nil
	}
	return nil, use.explainLeft(name, left)
}

// explainLeft is the error for the placeholders that a renderer has left in its output.
func (u *usage) explainLeft(name string, left []render.Placeholder) error {
	first := left[0]
	if _, ok := u.lookup(first.Key); ok {
		return fmt.Errorf("%s: the renderer left {{%s}} at line %d of its output", name, first.Key, first.Line)
	}
	unresolved := &render.UnresolvedError{Name: name}
	for _, p := range left {
		if _, ok := u.lookup(p.Key); !ok {
			unresolved.Missing = append(unresolved.Missing, p)
		}
	}
	return unresolved
}

// usage watches which values one template uses.
type usage struct {
	values        *values.Set
	secretAllowed bool
	private       bool
	refused       string
	// unopened says why a value that the template uses is not to be had: it is encrypted, or not generated yet.
	unopened error

	// beyondASCII is a key whose value has other letters than those of ASCII.
	beyondASCII string
}

func (u *usage) options(syntax string, keepUnresolved bool) render.Options {
	return render.Options{Lookup: u.lookup, Known: u.values.Known, Syntax: syntax, KeepUnresolved: keepUnresolved}
}

func (u *usage) lookup(key string) (string, bool) {
	v, ok := u.values.Lookup(key)
	if v.Err != nil && (u.secretAllowed || !v.Secret) {
		_, _, u.unopened = u.values.Use(key)
	} else if v.Secret && !u.secretAllowed {
		u.refused = key
		return "", true
	}
	u.private = u.private || v.Private
	if isBeyondASCII(v.Text) {
		u.beyondASCII = key
	}
	return v.Text, ok
}

// orMissing explains a renderer's failure by the keys that the release declares,
// the template uses and the host lacks, if there are any.
func (u *usage) orMissing(name string, template []byte, err error) error {
	var missing []render.Placeholder
	for _, p := range render.Placeholders(template) {
		if _, found := u.values.Lookup(p.Key); !found && u.values.Known(p.Key) {
			missing = append(missing, p)
		}
	}
	if len(missing) == 0 {
		return err
	}
	return &render.UnresolvedError{Name: name, Missing: missing}
}

// judge turns a render's outcome into the error to report, with its blame.
func (u *usage) judge(m *manifest.Manifest, name string, err error, blame func(error) error) error {
	if u.unopened != nil {
		return driver.Final{Err: u.unopened}
	}
	if u.refused != "" {
		err = fmt.Errorf("%s: %s is a secret, which only a secret surface may use", name, u.refused)
		err = report.Hint(err, "give the surface secret_surface: true")
		if !slices.Contains(m.Schema.SecretKeys, u.refused) {
			return err // it is this host that made it a secret
		}
	}
	if unresolved, ok := errors.AsType[*render.UnresolvedError](err); ok {
		missing := &values.MissingError{}
		for _, p := range unresolved.Missing {
			missing.Add(p.Key, fmt.Sprintf("%s:%d", name, p.Line))
		}
		return missing
	}
	return blame(err)
}
