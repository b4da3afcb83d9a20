package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"holdfast/internal/report"
	"holdfast/internal/versions"
)

// noHandOffVar makes a program do the work itself. A hand-off sets it, so there is never a second.
const noHandOffVar = "HOLDFAST_NO_HANDOFF"

// handOff replaces this process with the selected version's own program, so that
// the command line and the supervisor cannot disagree about a release. It
// returns nil if this program is the one to go on.
func (a *app) handOff() error {
	if os.Getenv(noHandOffVar) != "" {
		// A holdfast that one of the release's commands runs decides for itself.
		return os.Unsetenv(noHandOffVar)
	}
	st := versions.On(a.host).Read()
	v, ok := st.Select()
	if !ok {
		return nil
	}
	self, err1 := os.Stat("/proc/self/exe")
	selected, err2 := os.Stat(v.Program())
	if err1 == nil && err2 == nil && os.SameFile(self, selected) {
		return nil
	}
	const wayOut = "go back with holdfast-rollback, or use this program instead by setting " + noHandOffVar + "=1"
	if st.Starts(v.Name) >= versions.StartLimit {
		// After the exec nobody is left to explain a crash.
		fmt.Fprintf(os.Stderr, "holdfast: handing over to version %s, which has trouble starting\n  if this fails, %s\n", v.Name, wayOut)
	}
	if err := os.Setenv(noHandOffVar, "1"); err != nil {
		return err
	}
	err := syscall.Exec(v.Program(), append([]string{v.Program()}, os.Args[1:]...), os.Environ())
	err = fmt.Errorf("cannot run the program of the selected version, %s: %w", v.Program(), err)
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return err
	}
	return report.Hint(err, wayOut)
}
