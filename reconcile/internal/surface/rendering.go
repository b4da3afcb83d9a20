package surface

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/reconcile/internal/driver"
)

// rendering is what has come of one template.
type rendering struct {
	template string
	data     []byte

	// These say what went into it: an override, a hidden value, a variable of the host's own.
	overridden, private, fromHost bool
}

func (r *rendering) name() string {
	if r.overridden {
		return "the override of " + r.template
	}
	return r.template
}

// isPrivate reports whether the result holds something that no output may show.
func (r *rendering) isPrivate(s *manifest.Surface) bool { return s.Secret || r.overridden || r.private }

// blame does not hold the operator's own mistakes against the release.
func (r *rendering) blame(err error) error {
	if r.overridden || r.fromHost {
		return report.BlameHost(err)
	}
	return report.BlameRelease(err)
}

// runRenderer gives a surface's renderer command a template, and returns what it wrote.
func runRenderer(ctx context.Context, in *Inputs, s *manifest.Surface, template []byte) ([]byte, error) {
	dir, remove, err := durable.Scratch()
	if err != nil {
		return nil, report.BlameHost(err)
	}
	defer remove()
	src := in.Release.Path(s.Template)
	dst := filepath.Join(dir, "out")
	if s.Content != nil || !bytes.Equal(template, in.template.Text) {
		src = filepath.Join(dir, "override"+filepath.Ext(s.Template))
		if err := durable.WriteFile(src, template, 0o600); err != nil {
			return nil, err
		}
	}
	env := in.Env.WithValues(in.Values.Environ(false)...) // with the hashes derived so far
	command := proc.Command{Args: proc.Shell(s.Renderer+` "$@"`, "--tpl", src, "--out", dst), Timeout: s.Timeout}
	if err := in.System.Run(ctx, env, command, s.Secret); err != nil {
		return nil, driver.Unavailable{Err: fmt.Errorf("renderer: %w", err)}
	}
	data, err := durable.ReadFile(dst, textLimit)
	if err != nil {
		return nil, fmt.Errorf("the renderer's output: %w", err)
	}
	return data, nil
}
