package reconcile

import "context"

// Supervisor is all that a supervisor tells the engine, and all that the engine may ask of it.
// Each member may be left out. With the zero value, a release stands once it is committed.
type Supervisor struct {
	// Standing must still hold when Apply has waited its turn. Proceed is the place to make sure of that.
	Standing Standing
	// Version is the name under which the evidence of a failure is kept.
	Version string
	// Unattended has evidence kept even if a converge fails before it has planned a change.
	Unattended bool
	// Refuse is the Fingerprint of a change that failed. If the same change is
	// planned again, Apply returns ErrRepeat and does not try it.
	Refuse string
	// Proceed is called once Apply has waited its turn. If it fails, Apply does
	// nothing, and returns that error.
	Proceed func() error
	// Permit is asked before a converge's first prepare command, and again just before its
	// first change. If it fails, the converge ends with that error. It is not asked when
	// there is nothing to change, nor in a rollback.
	Permit func(context.Context) error
	// PermitBoot is asked before a version on trial changes what the host boots from, or its mounts.
	// If it fails, the converge ends with that error.
	PermitBoot func() error
	// Reachable, if it passes before a commit, must also pass after it. If it
	// passes again once the commit is undone, the release is at fault.
	Reachable func(context.Context) error
	// Reached, if set, reports whether that first call of Reachable met an answer,
	// and did not pass only because there was nothing to lose.
	Reached func() bool
	// BootHealthy says that the host has proved healthy in this boot,
	// so the boot files that it tries become its default.
	BootHealthy bool
	// Watch is called with Result.Paths before a prepare that a rollback has put off is tried again. Meanwhile
	// another goroutine asks due whether something has called for a converge since, to which the prepare gives way.
	Watch func(paths []string) (due func() bool)
}

// supervisor returns o.Supervisor, with what it leaves out taken from the deprecated members of o.
func (o Options) supervisor() Supervisor {
	s := o.Supervisor
	if s.Refuse == "" {
		s.Refuse = o.Refuse
	}
	if s.Proceed == nil {
		s.Proceed = o.Proceed
	}
	if s.Reachable == nil {
		s.Reachable = o.Reachable
	}
	if s.Reached == nil {
		s.Reached = o.Reached
	}
	return s
}
