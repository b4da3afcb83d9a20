package surface

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
)

// render fills in a surface's template, or the override of it. The result is
// private if it holds something that no output may show.
func (in *Inputs) render(ctx context.Context, s *manifest.Surface) (data []byte, private bool, err error) {
	if err := in.budget.Err(); err != nil {
		return nil, false, report.BlameRelease(err)
	}
	if err := in.readTemplate(s); err != nil {
		return nil, false, err
	}
	source, overridden, err := in.override(s, s.Template)
	if err != nil {
		return nil, false, err
	}
	if !overridden {
		source = in.template.Text
	}
	r := rendering{template: s.TemplateName(), overridden: overridden}
	if s.Syntax == manifest.Jinja {
		err = fillJinja(ctx, in, s, source, &r)
	} else {
		err = fillPlaceholders(ctx, in, s, source, &r)
	}
	data = r.data
	private = r.isPrivate(s)
	if private {
		in.System.Hider.Public = append(in.System.Hider.Public, slices.Clone(in.template.Text), []byte(s.Out))
	}
	if err := in.budget.Spend(max(len(source), len(in.template.Text)), len(data), private, err); err != nil {
		return nil, false, report.BlameRelease(err)
	}
	if err != nil {
		return nil, false, err
	}
	if key := s.SHAKey(); key != "" {
		hash := release.Hash(data)
		in.Values.Derive(key, hash, private)
		data = bytes.ReplaceAll(data, []byte("__"+key+"__"), []byte(hash))
	}
	if render.Builtin(s.Renderer) {
		err = r.blame(render.CheckSyntax(s.Renderer, r.name(), data))
	}
	return data, private, err
}

// readTemplate puts a surface's template into in.template.
func (in *Inputs) readTemplate(s *manifest.Surface) (err error) {
	if s.Content != nil {
		in.template = Template{Text: append(in.template.Text[:0], *s.Content...)}
		return nil
	}
	if in.Swap(s.Template, &in.template) {
		return nil
	}
	in.template.Parsed = nil
	in.template.Text, err = durable.ReadInto(in.template.Text, in.Release.Path(s.Template), textLimit)
	if errors.Is(err, fs.ErrPermission) {
		return err
	}
	return report.BlameRelease(err)
}

// Expand fills in the placeholders of one of the manifest's own fields.
func (in *Inputs) Expand(field, text string, secretAllowed bool) (string, error) {
	use := usage{values: in.Values, secretAllowed: secretAllowed}
	out, err := render.Template(nil, field, []byte(text), use.options("", false))
	return string(out), use.judge(in.Release.Manifest, field, err, report.BlameRelease)
}
