package surface

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
)

// fillJinja gives a renderer command the result, and not the template.
func fillJinja(ctx context.Context, in *Inputs, s *manifest.Surface, source []byte, r *rendering) error {
	scope := in.Values.Scope(ctx, s.Item, s.Secret).In(s.Component)
	scope.Overridden = r.overridden
	data, err := renderJinja(in, s, scope, source)
	r.data = data
	r.overridden = scope.Overridden
	r.private = scope.Private
	r.fromHost = scope.Host
	if err != nil {
		return driver.Final{Err: err}
	}
	if render.Builtin(s.Renderer) {
		return nil
	}
	if r.isPrivate(s) {
		in.System.Hider.Private = append(in.System.Hider.Private, slices.Clone(data))
	}
	r.data, err = runRenderer(ctx, in, s, data)
	return r.blame(err)
}

// renderJinja renders source, which is a surface's template or the override of it. The result is valid
// until the next render. The scope then says what it is made from, and the error carries its blame.
func renderJinja(in *Inputs, s *manifest.Surface, scope *values.Scope, source []byte) ([]byte, error) {
	state := &in.jinja
	if err := state.endless[s.TemplateName()]; err != nil {
		return nil, err
	}
	var data []byte
	template, err := parsed(in, s.TemplateName(), source, scope.Overridden)
	if err == nil {
		load := func(name string) ([]byte, error) { return included(in, s, scope, name) }
		data, err = scope.Render(template, in.rendered[:0], load)
		in.rendered = data
	}
	decrypted := in.Values.Decrypted()
	in.System.Hider.Secrets = append(in.System.Hider.Secrets, decrypted[state.hidden:]...)
	state.hidden = len(decrypted)

	if unusable, ok := errors.AsType[OverrideError](err); ok {
		return nil, unusable
	}
	if at, ok := errors.AsType[*jinja.Error](err); ok && scope.Overridden {
		err = withoutOverrides(in, s, at)
	}
	err = scope.Judge(err)
	if errors.Is(err, jinja.ErrLimit) {
		if state.endless == nil {
			state.endless = map[string]error{}
		}
		state.endless[s.TemplateName()] = fmt.Errorf("not tried, since for %s: %w", s.ID, err)
	}
	return data, err
}

// parsed parses a template, unless the last render used the same one, or it was parsed ahead.
func parsed(in *Inputs, name string, source []byte, overridden bool) (_ *jinja.Template, err error) {
	state := &in.jinja
	if state.lastName == name && state.last != nil {
		return state.last, nil
	}
	state.lastName = name
	state.last = in.template.Parsed
	if state.last == nil || overridden {
		state.last, err = jinja.Parse(name, source)
	}
	return state.last, err
}

// included reads a file that a template asks for, or the override of it.
func included(in *Inputs, s *manifest.Surface, scope *values.Scope, name string) ([]byte, error) {
	data, err := in.Release.ReadFile(name, textLimit)
	if err == nil && !in.jinja.public[name] {
		if in.jinja.public == nil {
			in.jinja.public = map[string]bool{}
		}
		in.jinja.public[name] = true
		in.System.Hider.Public = append(in.System.Hider.Public, data)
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

// withoutOverrides rewords the failure of a render that has read an override, since a message spells
// names from its template.
func withoutOverrides(in *Inputs, s *manifest.Surface, at *jinja.Error) error {
	hider := in.System.Hider
	hider.Public = append(slices.Clip(hider.Public), in.template.Text)
	file := at.File
	if _, own, _ := in.Overrides.Use(s, file); own {
		file = "the override of " + file
	}
	return &jinja.Error{File: file, Line: at.Line, Err: report.Reword(at.Err, hider.Hide(at.Err.Error()))}
}
