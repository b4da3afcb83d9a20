package driver

import (
	"fmt"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
)

// SurfaceError is the failure of one of several surfaces that share a step.
type SurfaceError struct {
	Surface *manifest.Surface
	// Wait is set if the surface may work once those before it are made, in a round of their own.
	Wait bool
	Err  error
}

func (e *SurfaceError) Error() string { return e.Err.Error() }
func (e *SurfaceError) Unwrap() error { return e.Err }

// Skipped is a driver's answer that it needs the real host. The surface is skipped, and the text is reported.
type Skipped string

func (s Skipped) Error() string { return string(s) }

// Unavailable wraps a failure that a later release may have caused, as with its firewall: that of a download
// or of a command that a plan needs, or the lack of an account. A rollback goes on without that surface.
type Unavailable struct{ Err error }

func (u Unavailable) Error() string { return u.Err.Error() }
func (u Unavailable) Unwrap() error { return u.Err }

// Final wraps an error that no earlier round could mend, so that it stops the converge before any change.
type Final struct{ Err error }

func (f Final) Error() string { return f.Err.Error() }
func (f Final) Unwrap() error { return f.Err }

// Moved returns the error for a target that someone changed during a converge.
func Moved(target string) error {
	return report.Hint(fmt.Errorf("%s was changed by someone else during the converge", target), "converge again")
}

// Stuck says that a repair cannot finish what a rollback has left of some surfaces.
// The others are then repaired without it.
type Stuck struct {
	Surfaces []string
	Err      error
}

func (e Stuck) Error() string { return e.Err.Error() }
func (e Stuck) Unwrap() error { return e.Err }
