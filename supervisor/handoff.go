//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/versions"
)

const (
	// noHandOffVar makes a program do the work itself.
	noHandOffVar = "HOLDFAST_NO_HANDOFF"
	// handedToVar names the version that a command was handed to, whose program may be a wrapper.
	handedToVar = "HOLDFAST_HANDED_TO"
)

// errReselect says that another version has been selected since the hand-off.
var errReselect = errors.New("another version is selected")

// handOff replaces this process with the selected version's own program, so that
// the command line and the supervisor cannot disagree about a release. If this
// program is the one to go on, it returns the versions as it found them.
func (a *app) handOff() (versions.State, error) {
	a.noHandOff = a.noHandOff || os.Getenv(noHandOffVar) != ""
	handedTo := os.Getenv(handedToVar)
	// A holdfast that one of the release's commands runs decides for itself.
	if err := errors.Join(os.Unsetenv(noHandOffVar), os.Unsetenv(handedToVar)); err != nil {
		return versions.State{}, err
	}
	st := versions.On(a.host).Read()
	v, ok := st.Select()
	if !ok || a.noHandOff || v.Name == handedTo || durable.SameFile("/proc/self/exe", v.Program()) {
		return st, nil
	}
	const wayOut = "go back with holdfast-rollback, or use this program instead by setting " + noHandOffVar + "=1"
	if st.Starts(v.Name) >= versions.StartLimit {
		// After the exec, this program can no longer explain a crash.
		fmt.Fprintf(os.Stderr, "holdfast: handing over to version %s, which has trouble starting\n", v.Name)
		fmt.Fprintf(os.Stderr, "  if this fails, %s\n", wayOut)
	}
	args := append([]string{v.Program()}, os.Args[1:]...)
	env := append(os.Environ(), handedToVar+"="+v.Name)
	err := syscall.Exec(v.Program(), args, env)
	if a.selectedVersion().Name != v.Name { // and v is retired by now
		return a.handOff()
	}
	err = fmt.Errorf("cannot run the program of the selected version, %s: %w", v.Program(), err)
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return st, err
	}
	return st, report.Hint(err, wayOut)
}
