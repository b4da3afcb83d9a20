package surface

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"holdfast/internal/durable"
	"holdfast/internal/manifest"
	"holdfast/internal/proc"
	"holdfast/internal/release"
	"holdfast/internal/render"
	"holdfast/internal/report"
	"holdfast/internal/values"
	"holdfast/reconcile/internal/driver"
)

// textLimit bounds a template, and any file that is held in memory.
const textLimit = 16 << 20

// rendering is what has come of one template.
type rendering struct {
	template string
	data     []byte
	// overridden is set if an override went into it, private if a hidden value did, and hosts if a variable of the host's own did.
	overridden, private, hosts bool
}

func (r *rendering) name() string {
	if r.overridden {
		return "the override of " + r.template
	}
	return r.template
}

// blame does not hold the operator's own mistakes against the release.
func (r *rendering) blame(err error) error {
	if r.overridden || r.hosts {
		return report.BlameHost(err)
	}
	return report.BlameRelease(err)
}

// render fills in a surface's template, or the override of it. The result is
// private if it holds something that no output may show.
func (in *Inputs) render(ctx context.Context, s *manifest.Surface) (data []byte, private bool, err error) {
	if err := in.budget.Err(); err != nil {
		return nil, false, report.BlameRelease(err)
	}
	if !in.Swap(s.Template, &in.template) {
		in.template.Parsed = nil
		in.template.Text, err = durable.ReadInto(in.template.Text, in.Release.Dir+"/"+s.Template, textLimit)
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, false, err
	} else if err != nil {
		return nil, false, report.BlameRelease(err)
	}
	source, overridden, err := in.override(s, s.Template)
	if err != nil {
		return nil, false, err
	} else if !overridden {
		source = in.template.Text
	}
	r := rendering{template: s.Template, overridden: overridden}
	if s.Syntax == manifest.Jinja {
		err = in.fillJinja(ctx, s, source, &r)
	} else {
		err = in.fillPlaceholders(ctx, s, source, &r)
	}
	if data, private = r.data, s.Secret || r.overridden || r.private; private {
		in.System.Hider.Public = append(in.System.Hider.Public, slices.Clone(in.template.Text), []byte(s.Out))
	}
	if err := in.budget.Spend(max(len(source), len(in.template.Text)), len(data), private, err); err != nil {
		return nil, false, report.BlameRelease(err)
	}
	if err != nil {
		return nil, false, err
	}
	if s.SHAKey != "" {
		hash := release.Hash(data)
		in.Values.Derive(s.SHAKey, hash, private)
		data = bytes.ReplaceAll(data, []byte("__"+s.SHAKey+"__"), []byte(hash))
	}
	if render.Builtin(s.Renderer) {
		err = r.blame(render.CheckSyntax(s.Renderer, r.name(), data))
	}
	return data, private, err
}

func (in *Inputs) fillPlaceholders(ctx context.Context, s *manifest.Surface, source []byte, r *rendering) (err error) {
	use := usage{values: in.Values, secretAllowed: s.Secret}
	if render.Builtin(s.Renderer) {
		in.rendered, err = render.Template(in.rendered[:0], r.name(), source, use.options(s.Renderer, !s.Complete()))
		r.data = in.rendered
	} else {
		r.data, err = in.renderByCommand(ctx, s, r.name(), source, &use)
	}
	r.private = use.private
	return use.judge(in.Release.Manifest, r.name(), err, r.blame)
}

// runRenderer gives a surface's renderer command a template, and returns what it wrote.
func (in *Inputs) runRenderer(ctx context.Context, s *manifest.Surface, template []byte) ([]byte, error) {
	dir, remove, err := durable.Scratch()
	if err != nil {
		return nil, report.BlameHost(err)
	}
	defer remove()
	src, dst := filepath.Join(in.Release.Dir, s.Template), filepath.Join(dir, "out")
	if !bytes.Equal(template, in.template.Text) {
		src = filepath.Join(dir, "override"+filepath.Ext(s.Template))
		if err := durable.WriteFile(src, template, 0o600); err != nil {
			return nil, err
		}
	}
	in.System.Env = in.Values.Environ(false) // with the hashes derived so far
	command := proc.Command{Args: proc.Shell(s.Renderer+` "$@"`, "--tpl", src, "--out", dst), Timeout: s.Timeout}
	if err := in.System.Run(ctx, command, s.Secret); err != nil {
		return nil, fmt.Errorf("renderer: %w", err)
	}
	data, err := durable.ReadFile(dst, textLimit)
	if err != nil {
		return nil, fmt.Errorf("the renderer's output: %w", err)
	}
	return data, nil
}

func (in *Inputs) renderByCommand(ctx context.Context, s *manifest.Surface, name string, template []byte, use *usage) ([]byte, error) {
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
	data, err := in.runRenderer(ctx, s, template)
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

// Expand fills in the placeholders of one of the manifest's own fields.
func (in *Inputs) Expand(field, text string, secretAllowed bool) (string, error) {
	use := usage{values: in.Values, secretAllowed: secretAllowed}
	out, err := render.Template(nil, field, []byte(text), use.options("", false))
	return string(out), use.judge(in.Release.Manifest, field, err, report.BlameRelease)
}

// usage watches which values one template uses.
type usage struct {
	values        *values.Set
	secretAllowed bool
	private       bool
	refused       string
	// unopened is the failure of an encrypted value that the template uses.
	unopened error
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
