package reconcile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/release/values"
	"holdfast/reconcile/internal/driver"
	"holdfast/reconcile/internal/order"
	"holdfast/reconcile/internal/plan"
	"holdfast/reconcile/internal/surface"
	"holdfast/reconcile/internal/system"
)

// messagesLimit bounds what is searched of a generate command's standard error.
const messagesLimit = 64 << 10

// mayGenerate reports whether the packages and accounts are there, which a generate command may need.
// If the release changes none, the commands therefore run before the first change.
func mayGenerate(p *plan.Plan, round plan.Round) bool {
	installs := func(st *driver.Step) bool { return st.Stage <= order.System && st.Driver != "" }
	return round.Last || !slices.ContainsFunc(p.Steps, installs)
}

// generateValues makes the secrets that the host lacks, and asks for a new plan.
func (c *converge) generateValues(ctx context.Context, p *plan.Plan, round plan.Round) error {
	if len(p.Ungenerated.Keys) == 0 || !mayGenerate(p, round) {
		return nil
	}
	if err := c.permit(ctx); err != nil {
		return err
	}
	env := p.Planning.Env
	for _, key := range p.Ungenerated.Keys {
		declared := p.Planning.Release.Manifest.Values[key]
		text, err := c.generateValue(ctx, env, declared.Generate, declared.Timeout)
		if err != nil {
			err = report.BlameRelease(fmt.Errorf("%s: the generate command of %s: %w", declared.GenerateAt, key, err))
			return c.goOnUngenerated(ctx, p, err)
		}
		if err := values.StoreGenerated(c.sys.Host, key, text); err != nil {
			return c.goOnUngenerated(ctx, p, fmt.Errorf("store the generated %s: %w", key, err))
		}
		c.sys.Note(report.Infof("generated", "%s is generated, and kept in %s", key, values.GeneratedDir))
		env = env.WithSecrets(key + "=" + text)
	}
	return errReplan
}

// goOnUngenerated returns err, unless this is a rollback, which goes on without the surfaces that need the value.
func (c *converge) goOnUngenerated(ctx context.Context, p *plan.Plan, err error) error {
	if !p.Planning.RollingBack() || ctx.Err() != nil {
		return err
	}
	c.past.NotGenerated = err
	return errReplan
}

func (c *converge) generateValue(
	ctx context.Context, env system.Env, command string, timeout time.Duration,
) (string, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tooMuch := &durable.LimitError{Name: "what it printed", Limit: envfile.SizeLimit}
	printed := &headBuffer{limit: envfile.SizeLimit, full: func() { stop(tooMuch) }}
	err := c.runGenerate(ctx, env, proc.Command{Args: proc.Shell(command), Stdout: printed, Timeout: timeout})
	c.sys.Hider.Private = append(c.sys.Hider.Private, printed.data)
	if err != nil {
		return "", proc.HideOutput(err, c.sys.Hider.Hide)
	}
	text, err := values.GeneratedText(printed.data)
	if err == nil {
		c.sys.Hider.Secrets = append(c.sys.Hider.Secrets, text)
	}
	return text, err
}

// generateFiles makes the files that the host lacks, once every prepare command has run, and asks for a new plan.
func (c *converge) generateFiles(ctx context.Context, p *plan.Plan, round plan.Round) error {
	if len(p.Ungenerated.Files) == 0 || len(p.Unprepared) > 0 || !mayGenerate(p, round) {
		return nil
	}
	if err := c.permit(ctx); err != nil {
		return err
	}
	for _, file := range p.Ungenerated.Files {
		data, err := c.generateFile(ctx, p.Planning.Env, file)
		if err == nil {
			err = keepGenerated(file.Path, data)
		}
		if err != nil {
			err = fmt.Errorf("%s: generate: %w", file.Surface.Persisted().GenerateAt, err)
			return c.failed(file.Surface, driver.Unavailable{Err: err})
		}
	}
	return errReplan
}

func (c *converge) generateFile(ctx context.Context, env system.Env, file surface.UngeneratedFile) ([]byte, error) {
	dir, remove, err := durable.Scratch()
	if err != nil {
		return nil, err
	}
	defer remove()
	s := file.Surface
	candidate := filepath.Join(dir, filepath.Base(s.Out))
	// What it prints by mistake may well be the key.
	command := proc.Command{Args: proc.Shell(s.Persisted().Generate), Stdout: io.Discard, Timeout: s.Timeout}
	if err := c.runGenerate(ctx, env.WithValues("HOLDFAST_CANDIDATE="+candidate), command); err != nil {
		c.sys.HideFile(candidate)
		return nil, report.BlameRelease(proc.HideOutput(err, c.sys.Hider.Hide))
	}
	data, err := durable.ReadFile(candidate, surface.GeneratedLimit)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(bytes.TrimSpace(data)) == 0) {
		err = report.Hint(errors.New("it wrote nothing"), `have the command write to "$HOLDFAST_CANDIDATE"`)
	}
	return data, report.BlameRelease(err)
}

func keepGenerated(path string, data []byte) error {
	if err := durable.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(path, data, 0o600)
}

// runGenerate runs a generate command. sh passes over a program that is missing in the middle of a
// pipeline, and the rest could then give every host the same secret, so that counts as a failure too.
func (c *converge) runGenerate(ctx context.Context, env system.Env, command proc.Command) error {
	defer c.sys.FreeDaemons(ctx)
	messages := &headBuffer{limit: messagesLimit}
	command.Stderr = messages
	if err := c.sys.Run(report.During(ctx, "running a generate command"), env, command, true); err != nil {
		return err
	}
	for line := range bytes.Lines(messages.data) {
		line = bytes.TrimSpace(line)
		if bytes.HasSuffix(line, []byte(": not found")) || bytes.HasSuffix(line, []byte(": command not found")) {
			return &proc.Error{Cause: errors.New("a program is missing"), Output: string(line)}
		}
	}
	return nil
}

// headBuffer keeps the start of what is written to it.
type headBuffer struct {
	data  []byte
	limit int
	// full, if set, is called when the limit is reached.
	full func()
}

func (b *headBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), b.limit-len(b.data))]...)
	if len(b.data) == b.limit && b.full != nil {
		b.full()
	}
	return len(p), nil
}
