package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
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
		found = hints(found, e.error)
		if e.next != "" && !slices.Contains(found, e.next) {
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
	if !ok || !b.release {
		return false
	}
	return !slices.ContainsFunc(hostErrnos, func(e syscall.Errno) bool { return errors.Is(err, e) })
}
