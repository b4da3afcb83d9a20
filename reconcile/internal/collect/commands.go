package collect

import (
	"context"
	"strings"

	"holdfast/internal/base/evidence"
	"holdfast/internal/base/proc"
)

// addCommands adds the output of each command that has failed, and dpkg's.
func (c *Collection) addCommands(ctx context.Context) {
	add := func(name string, failed bool, printed proc.Transcript) {
		l := evidence.Log{Kind: evidence.Command, Name: name, Failed: failed}
		c.add(ctx, l, func() (proc.Transcript, error) { return printed, nil })
	}
	eachCommand(c.Failure, c.Failure, func(message string, failure *proc.Error) {
		// What the message has before the command's own failure says which command it was.
		name, _, found := strings.Cut(message, ": "+failure.Cause.Error())
		if !found {
			name, _, _ = strings.Cut(message, ": ")
		}
		add(name, true, failure.Transcript)
	})
	for _, printed := range c.Dpkg {
		add("dpkg", false, printed)
	}
}

// eachCommand visits the failures of commands inside err, each with the message of the largest error that has no other.
func eachCommand(outer, err error, visit func(message string, failure *proc.Error)) {
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case *proc.Error:
		visit(outer.Error(), e)
	case interface{ Unwrap() error }:
		eachCommand(outer, e.Unwrap(), visit)
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			eachCommand(inner, inner, visit)
		}
	}
}
