package surface

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/jinja"
	"holdfast/internal/manifest"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/driver"
)

// fillJinja gives a renderer command the result, and not the template.
func fillJinja(ctx context.Context, in *Inputs, s *manifest.Surface, source []byte, r *rendering) error {
	data, scope, err := renderJinja(ctx, in, s, source, r.overridden)
	if r.data, r.overridden, r.private, r.hosts = data, scope.Overridden, scope.Private, scope.Host; err != nil {
		return driver.Firm{Err: err}
	} else if render.Builtin(s.Renderer) {
		return nil
	}
	if s.Secret || r.overridden || r.private {
		in.System.Hider.Private = append(in.System.Hider.Private, slices.Clone(data))
	}
	r.data, err = runRenderer(ctx, in, s, data)
	return r.blame(err)
}

// renderJinja renders source, which is a surface's template or the override of it.
// The result is valid until the next render. The scope says what it is made from, and the error carries its blame.
func renderJinja(ctx context.Context, in *Inputs, s *manifest.Surface, source []byte, overridden bool) (data []byte, scope *values.Scope, err error) {
	scope, state := in.Values.Scope(ctx, s.Item, s.Secret), &in.jinja
	if scope.Overridden = overridden; state.endless[s.Template] != nil {
		return nil, scope, state.endless[s.Template]
	}
	if state.lastName != s.Template || state.last == nil {
		if state.lastName, state.last = s.Template, in.template.Parsed; state.last == nil || overridden {
			state.last, err = jinja.Parse(s.Template, source)
		}
	}
	if err == nil {
		load := func(name string) ([]byte, error) { return included(in, s, scope, name) }
		data, err = scope.Render(state.last, in.rendered[:0], load)
		in.rendered = data
	}
	decrypted := in.Values.Decrypted()
	in.System.Hider.Secrets, state.hidden = append(in.System.Hider.Secrets, decrypted[state.hidden:]...), len(decrypted)

	if unusable, ok := errors.AsType[OverrideError](err); ok {
		return nil, scope, unusable
	}
	if at, ok := errors.AsType[*jinja.Error](err); ok && scope.Overridden {
		err = withoutOverrides(in, s, at)
	}
	if err = scope.Judge(err); errors.Is(err, jinja.ErrLimit) {
		if state.endless == nil {
			state.endless = map[string]error{}
		}
		state.endless[s.Template] = fmt.Errorf("not tried, since for %s: %w", s.ID, err)
	}
	return data, scope, err
}

// included reads a file that a template asks for, or the override of it.
func included(in *Inputs, s *manifest.Surface, scope *values.Scope, name string) ([]byte, error) {
	data, err := in.Release.ReadFile(name, textLimit)
	if err == nil && !in.jinja.public[name] {
		if in.jinja.public == nil {
			in.jinja.public = map[string]bool{}
		}
		in.jinja.public[name], in.System.Hider.Public = true, append(in.System.Hider.Public, data)
		if err := in.budget.Spend(len(data), 0, false, nil); err != nil {
			return nil, err
		}
	}
	if own, found, err := in.override(s, name); found || err != nil {
		scope.Overridden = true
		return own, err
	}
	return data, err
}

// withoutOverrides rewords the failure of a render that has read an override, since a message spells names from its template.
func withoutOverrides(in *Inputs, s *manifest.Surface, at *jinja.Error) error {
	hider := in.System.Hider
	hider.Public = append(hider.Public[:len(hider.Public):len(hider.Public)], in.template.Text)
	file := at.File
	if _, own, _ := in.Overrides.Use(s, file); own {
		file = "the override of " + file
	}
	return &jinja.Error{File: file, Line: at.Line, Err: report.Reword(at.Err, hider.Hide(at.Err.Error()))}
}
