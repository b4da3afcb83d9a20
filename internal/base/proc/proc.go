// Package proc is the only code that runs a command. Each gets a process group
// of its own, a deadline, and a bound on the output that is kept.
package proc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/signals"
)

const (
	// DefaultTimeout applies to a command that sets none.
	DefaultTimeout = time.Minute
	// OutputLimit bounds what Output returns.
	OutputLimit = 16 << 20
	// tailLimit bounds what an error quotes.
	tailLimit = 2 << 10
	// lingerTime is how long a daemon that a command leaves behind may go on printing.
	lingerTime = 250 * time.Millisecond
)

// Command is a program to run, and how.
type Command struct {
	Args    []string
	Dir     string
	Env     []string // added to holdfast's own environment
	Stdin   io.Reader
	Stdout  io.Writer // if nil, standard output is only quoted in a failure
	Stderr  io.Writer // if set, it gets a copy of what a failure would quote
	Timeout time.Duration
	// Root, if set, is the only directory that the command can change, besides the temporary ones.
	// Its /run is empty. If the kernel cannot see to that, the command fails with report.ErrUnconfined.
	Root string
	// Hidden holds directories that look empty to a command with a Root.
	Hidden []string
	// Recorded has the context's Recorder keep what the command prints.
	Recorded bool
}

// Shell returns the arguments that run text by sh, with args as "$@".
func Shell(text string, args ...string) []string {
	return append([]string{"/bin/sh", "-c", text, "sh"}, args...)
}

// Error is a command's failure.
type Error struct {
	Cause error
	// Output is the end of what the command printed.
	Output string
	// Transcript is more of it, for the evidence of the failure.
	Transcript Transcript
}

func (e *Error) Error() string {
	if e.Output == "" {
		return e.Cause.Error()
	}
	return e.Cause.Error() + ": " + e.Output
}

func (e *Error) Unwrap() error { return e.Cause }

// HideOutput passes what the command behind err printed through hide, and returns err.
func HideOutput(err error, hide func(string) string) error {
	if failure, ok := errors.AsType[*Error](err); ok {
		failure.Output = hide(failure.Output)
	}
	return err
}

// ExitCode returns the status that the command behind err exited with, or -1.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

// Run runs the command to its end. A failure is an *Error.
func (c Command) Run(ctx context.Context) error {
	printed, err := c.Transcribe(ctx)
	if err == nil && c.Recorded {
		record(ctx, printed)
	}
	return err
}

// Transcribe is Run, and also returns the end of what the command printed.
func (c Command) Transcribe(ctx context.Context) (Transcript, error) {
	timeout := cmp.Or(c.Timeout, DefaultTimeout)
	report.Step(ctx, "running a command", timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
	defer cancel()

	var printed tail
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	cmd.Dir = c.Dir
	cmd.Stdin = c.Stdin
	cmd.Env = append(slices.DeleteFunc(cmd.Environ(), supervisorOnly), c.Env...)
	cmd.SysProcAttr = childAttributes()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = lingerTime

	var messages io.Writer = &printed
	if c.Stderr != nil {
		messages = io.MultiWriter(&printed, c.Stderr)
	}
	signals.Catch()
	run := func() error { return runPiped(ctx, cmd, c.Stdout, messages) }
	var err error
	if c.Root == "" {
		err = run()
	} else {
		err = runConfined(cmd, c.Root, c.Hidden, run)
	}
	if err == nil {
		return printed.transcript(), nil
	}
	output := strings.TrimSpace(strings.ToValidUTF8(printed.quoted(), "?"))
	err = withHostFault(cmd, cmp.Or(context.Cause(ctx), err))
	if c.Root != "" && strings.Contains(output, "Read-only file system") {
		const hint = `under a root, a command can change only that root: start its paths with "$HOLDFAST_ROOT"`
		err = report.Hint(err, hint)
	}
	return printed.transcript(), &Error{Cause: err, Output: output, Transcript: printed.transcript()}
}

// runPiped runs cmd. Its standard error goes to printed, and so does its standard output if stdout is nil.
func runPiped(ctx context.Context, cmd *exec.Cmd, stdout, printed io.Writer) error {
	messages, err := newPipe(printed)
	if err != nil {
		return err
	}
	var result *pipe
	cmd.Stdout = messages.w
	cmd.Stderr = messages.w
	if stdout != nil {
		if result, err = newPipe(stdout); err != nil {
			return errors.Join(err, messages.finish(ctx))
		}
		cmd.Stdout = result.w
	}
	if err = cmd.Run(); errors.Is(err, exec.ErrWaitDelay) {
		err = nil // only its input was still open
	}
	lingering, cancel := context.WithTimeout(ctx, lingerTime)
	defer cancel()
	_ = messages.finish(lingering) // a daemon may hold it open
	if result == nil {
		return err
	}
	if err != nil {
		_ = result.finish(lingering)
		return err
	}
	return result.finish(ctx) // a result counts only once it has ended
}

// Output runs the command and returns its standard output.
func (c Command) Output(ctx context.Context) ([]byte, error) {
	var out bounded
	c.Stdout = &out
	err := c.Run(ctx)
	return out.buf.Bytes(), cmp.Or(out.err, err)
}

// Interactive runs a program, such as an editor, on the user's terminal for as long as they like.
func Interactive(args ...string) error {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

// supervisorOnly picks out what systemd meant for the supervisor alone, and the signing password.
func supervisorOnly(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	switch name {
	case "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM", "HOLDFAST_KEY_PASSWORD":
		return true
	}
	return false
}

type bounded struct {
	buf bytes.Buffer
	err error
}

func (b *bounded) Write(p []byte) (int, error) {
	if b.buf.Len()+len(p) > OutputLimit {
		b.err = &durable.LimitError{Name: "the command's output", Limit: OutputLimit}
		return 0, b.err
	}
	return b.buf.Write(p)
}
