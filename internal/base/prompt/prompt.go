// Package prompt reads secrets and passwords, which do not belong on a command line.
package prompt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/term"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// PasswordVar is the environment variable that holds the password of a signing key.
const PasswordVar = "HOLDFAST_KEY_PASSWORD"

// Password returns a signing key's password, from PasswordVar or else from the terminal.
func Password(ctx context.Context, prompt string) (string, error) {
	if word, ok := os.LookupEnv(PasswordVar); ok {
		return word, nil
	}
	// Standard input may be the key.
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", report.Hint(errors.New("the key needs a password, and there is no terminal to ask on"),
			"set %s", PasswordVar)
	}
	return askHidden(ctx, tty, tty, prompt)
}

// Secret returns all of standard input or, on a terminal, the answer to a prompt that does not echo.
func Secret(ctx context.Context, name string) (data []byte, err error) {
	if term.IsTerminal(int(os.Stdin.Fd())) {
		var line string
		line, err = askHidden(ctx, os.Stdin, os.Stderr, name+" (one line, not shown)")
		data = []byte(line)
	} else {
		data, err = io.ReadAll(durable.Limit(os.Stdin, "the secret", envfile.SizeLimit))
	}
	if ctx.Err() != nil { // the signal may have ended the writer too, halfway through
		return nil, errors.New("interrupted")
	}
	if err != nil {
		return nil, err
	}
	err = CheckSecret(data)
	if errors.Is(err, errEmpty) {
		err = report.Hint(err, "give it on standard input")
	}
	return data, err
}

var errEmpty = errors.New("the secret is empty, so nothing was changed")

// CheckSecret refuses content that cannot be the secret that was meant.
func CheckSecret(data []byte) error {
	// This is what a pipe gives when the command before it has failed.
	if len(bytes.TrimSpace(data)) == 0 {
		return errEmpty
	}
	if damagedAsText(data) {
		err := errors.New("the secret is binary, and would lose bytes that look like line ends, so nothing was changed")
		return report.Hint(err, "encode it as text, such as base64, and have its user decode it")
	}
	return nil
}

// damagedAsText reports whether data is not text, and has bytes that are dropped from a secret as an
// editor's additions.
func damagedAsText(data []byte) bool {
	binary := slices.ContainsFunc(data, func(b byte) bool { return b < ' ' && b != '\t' && b != '\r' && b != '\n' })
	trimmed := bytes.TrimRight(textfile.TrimBOM(data), "\r\n")
	return binary && (len(trimmed) < len(data) || bytes.Contains(data, []byte("\r\n")))
}

// askHidden reads one line from a terminal, without echo.
func askHidden(ctx context.Context, tty, screen *os.File, prompt string) (string, error) {
	fd := int(tty.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprintf(screen, "%s: ", report.OneLine(prompt))
	defer fmt.Fprintln(screen)
	// Ctrl-C only cancels ctx, and must not leave the terminal without its echo.
	var word []byte
	typed := make(chan error, 1)
	go func() {
		var err error
		word, err = term.ReadPassword(fd)
		typed <- err
	}()
	select {
	case err := <-typed:
		return string(word), err
	case <-ctx.Done():
		return "", errors.Join(errors.New("interrupted"), term.Restore(fd, before))
	}
}
