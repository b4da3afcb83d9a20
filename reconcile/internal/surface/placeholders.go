package surface

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/manifest"
	"holdfast/internal/proc"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/driver"
)

// fillPlaceholders renders a plain template into buf, which it returns for the next one to use.
func fillPlaceholders(ctx context.Context, in *Inputs, s *manifest.Surface, source []byte, r *rendering, buf []byte) (_ []byte, err error) {
	if err := render.CheckPlain(in.Release.Manifest, s, s.Template, in.template.Text); err != nil && !in.Release.IsFirstFormat() {
		return buf, report.BlameRelease(err)
	}
	use := usage{values: in.Values, secretAllowed: s.Secret}
	if render.Builtin(s.Renderer) {
		buf, err = render.Template(buf, r.name(), source, use.options(s.Renderer, !s.Complete()))
		r.data = buf
		if wrong := checkEncoding(r, source, use.beyondASCII); wrong != nil && !in.Release.IsFirstFormat() {
			return buf, wrong
		}
	} else {
		r.data, err = renderByCommand(ctx, in, s, r.name(), source, &use)
	}
	r.private = use.private
	return buf, use.judge(in.Release.Manifest, r.name(), err, r.blame)
}

func renderByCommand(ctx context.Context, in *Inputs, s *manifest.Surface, name string, template []byte, use *usage) ([]byte, error) {
	// The command may fill in any of these, from its environment.
	asked, inValues := map[string]bool{}, map[string]bool{}
	for _, p := range render.Placeholders(template) {
		if text, _ := use.lookup(p.Key); !asked[p.Key] {
			asked[p.Key] = true
			for _, inner := range render.Placeholders([]byte(text)) {
				inValues[inner.Key] = true
			}
		}
	}
	if use.unopened != nil {
		return nil, use.unopened
	}
	data, err := runRenderer(ctx, in, s, template)
	if _, failed := errors.AsType[*proc.Error](err); failed {
		return nil, use.orMissing(name, template, err)
	} else if err != nil {
		return nil, err
	}
	// Braces inside a value are text.
	left := slices.DeleteFunc(render.Placeholders(data), func(p render.Placeholder) bool { return inValues[p.Key] && !asked[p.Key] })
	if len(left) == 0 || !s.Complete() {
		return data, nil
	}
	if _, ok := use.lookup(left[0].Key); ok {
		return nil, fmt.Errorf("%s: the renderer left {{%s}} at line %d of its output", name, left[0].Key, left[0].Line)
	}
	left = slices.DeleteFunc(left, func(p render.Placeholder) bool { _, ok := use.lookup(p.Key); return ok })
	return nil, &render.UnresolvedError{Name: name, Missing: left}
}

// usage watches which values one template uses.
type usage struct {
	values        *values.Set
	secretAllowed bool
	private       bool
	refused       string
	// unopened is the failure of an encrypted value that the template uses.
	unopened error
	// beyondASCII is a key whose value has other letters than those of ASCII.
	beyondASCII string
}

func (u *usage) options(syntax string, keepUnresolved bool) render.Options {
	return render.Options{Lookup: u.lookup, Known: u.values.Known, Syntax: syntax, KeepUnresolved: keepUnresolved}
}

func (u *usage) lookup(key string) (string, bool) {
	v, ok := u.values.Lookup(key)
	if v.Err != nil && u.secretAllowed {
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
	missing := slices.DeleteFunc(render.Placeholders(template), func(p render.Placeholder) bool {
		_, found := u.values.Lookup(p.Key)
		return found || !u.values.Known(p.Key)
	})
	if len(missing) == 0 {
		return err
	}
	return &render.UnresolvedError{Name: name, Missing: missing}
}

// judge turns a render's outcome into the error to report, with its blame.
func (u *usage) judge(m *manifest.Manifest, name string, err error, blame func(error) error) error {
	if u.unopened != nil {
		return driver.Firm{Err: u.unopened}
	} else if u.refused != "" {
		err = report.Hint(fmt.Errorf("%s: %s is a secret, which only a secret surface may use", name, u.refused), "give the surface secret_surface: true")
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
