package report

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"
)

type hinted struct {
	error
	next string
}

func (h hinted) Unwrap() error { return h.error }

// Hint attaches what to do next to err, which may be nil.
func Hint(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return hinted{err, fmt.Sprintf(format, args...)}
}

type reworded struct {
	error
	text string
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.error }

// Reword returns err with another message. Its hints, blame and identity stay.
func Reword(err error, text string) error { return reworded{err, text} }

// NextStep returns the hints anywhere inside err, one a line, innermost first.
func NextStep(err error) string { return strings.Join(hints(nil, err), "\n") }

func hints(found []string, err error) []string {
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case hinted:
		if found = hints(found, e.error); e.next != "" && !slices.Contains(found, e.next) {
			found = append(found, e.next)
		}
	case interface{ Unwrap() error }:
		found = hints(found, e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			found = hints(found, inner)
		}
	}
	return found
}

// Explain returns err's message with its hints indented below it.
func Explain(err error) string { return withNext(err.Error(), NextStep(err)) }

type blamed struct {
	error
	release bool
}

func (b blamed) Unwrap() error { return b.error }

// BlameRelease marks err, which may be nil, as the release's fault: on trial
// it causes a rollback. An error that nobody marks is the host's.
func BlameRelease(err error) error {
	if err == nil {
		return nil
	}
	return blamed{err, true}
}

// BlameHost marks err, which may be nil, as the host's fault, whatever it wraps.
func BlameHost(err error) error {
	if err == nil {
		return nil
	}
	return blamed{err, false}
}

// hostErrnos are failures that no release can be guilty of, wherever they come up.
var hostErrnos = []syscall.Errno{
	syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO,
	syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.EAGAIN, syscall.E2BIG,
}

// ErrUnconfined says that a command under a root was not run. No release is to blame for that.
var ErrUnconfined = errors.New("it was not run, because this machine cannot keep a command within the root")

// ReleaseAtFault reports whether the outermost blame on err is the release's.
func ReleaseAtFault(err error) bool {
	if errors.Is(err, ErrUnconfined) {
		return false
	}
	b, ok := errors.AsType[blamed](err)
	return ok && b.release && !slices.ContainsFunc(hostErrnos, func(e syscall.Errno) bool { return errors.Is(err, e) })
}

// Printable escapes the control characters in text from outside, other than
// newline and tab, so that it cannot drive a terminal.
func Printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// OneLine folds text into one printable line, for a marker, a log or a status.
func OneLine(text string) string { return Printable(strings.Join(strings.Fields(text), " ")) }

// Quote spells text as one word for sh, so that a next step can be pasted.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@%+=:,./_-"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Shorten returns text in at most limit bytes. It cuts out the middle, since a message
// begins with what failed, and a command's output ends with why.
func Shorten(text string, limit int) string {
	const gap = " ... "
	if len(text) <= limit {
		return text
	}
	head := limit / 3
	tail := limit - head - len(gap)
	return strings.ToValidUTF8(text[:head]+gap+text[len(text)-tail:], "")
}
