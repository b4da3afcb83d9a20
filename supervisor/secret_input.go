package main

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

// readSecret returns all of standard input or, on a terminal, the answer to a prompt that does not echo.
func readSecret(ctx context.Context, name string) (data []byte, err error) {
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
	// This is what a pipe gives when the command before it has failed.
	if err == nil && len(bytes.TrimSpace(data)) == 0 {
		err = report.Hint(errors.New("the secret is empty, so nothing was changed"), "give it on standard input")
	}
	if err == nil && damagedAsText(data) {
		err = errors.New("the secret is binary, and would lose bytes that look like line ends, so nothing was changed")
		err = report.Hint(err, "encode it as text, such as base64, and have its user decode it")
	}
	return data, err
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
