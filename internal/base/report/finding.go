// Package report is how holdfast tells people things: findings, errors that
// carry a next step and a blame, and the step that is under way.
package report

import (
	"errors"
	"fmt"
	"strings"
)

// Severity says how much a finding matters.
type Severity string

// The severities. Only an Error makes check exit 1.
const (
	Info    Severity = "info"
	Warning Severity = "warning"
	Error   Severity = "error"
)

// StillDiffers is the code of a finding that names something which an undo or a rollback has not put back.
const StillDiffers = "still-differs"

// Finding is one thing worth telling the operator.
type Finding struct {
	Severity Severity `json:"severity"`
	// Code names the kind of finding for programs, such as "override-stale".
	Code string `json:"code"`
	// Message says what and where. It never quotes a secret or an override.
	Message string `json:"message"`
	// Next is what to do about it.
	Next string `json:"next,omitempty"`

	// path is the one that the finding is about, if that is known.
	path string
}

// About returns the finding as one about a path.
func About(path string, f Finding) Finding {
	f.path = path
	return f
}

// PathOf returns what About was given, or "".
func PathOf(f Finding) string { return f.path }

// Infof makes a finding that only informs.
func Infof(code, format string, args ...any) Finding { return newFinding(Info, code, format, args) }

// Warnf makes a warning.
func Warnf(code, format string, args ...any) Finding { return newFinding(Warning, code, format, args) }

// Errorf makes an error finding.
func Errorf(code, format string, args ...any) Finding { return newFinding(Error, code, format, args) }

func newFinding(s Severity, code, format string, args []any) Finding {
	return Finding{Severity: s, Code: code, Message: fmt.Sprintf(format, args...)}
}

// FromError makes a finding of err and its next step.
func FromError(s Severity, code string, err error) Finding {
	return Finding{Severity: s, Code: code, Message: err.Error(), Next: NextStep(err)}
}

// Then returns the finding with a next step.
func (f Finding) Then(format string, args ...any) Finding {
	f.Next = fmt.Sprintf(format, args...)
	return f
}

func (f Finding) String() string {
	return string(f.Severity) + ": " + withNext(f.Message, f.Next)
}

// Err joins the findings of severity Error into one error, or returns nil.
func Err(findings []Finding) error {
	var errs []error
	for _, f := range findings {
		if f.Severity == Error {
			errs = append(errs, Hint(errors.New(f.Message), "%s", f.Next))
		}
	}
	return errors.Join(errs...)
}

func withNext(message, next string) string {
	if next == "" {
		return message
	}
	return message + "\n  " + strings.ReplaceAll(next, "\n", "\n  ")
}
