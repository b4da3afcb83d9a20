package system

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/mitchellh/go-ps"
	"golang.org/x/sys/unix"

	"holdfast/internal/base/report"
)

// signalProcess signals each process that runs the named program, but for the
// workers that such a process forked.
func signalProcess(s *System, a Action) error {
	all, err := ps.Processes()
	if err != nil {
		return err
	}
	base := filepath.Base(a.Name)
	program, _ := exec.LookPath(a.Name)
	program, _ = filepath.EvalSymlinks(program)
	parents := map[int]int{}
	found := map[int]*os.Process{}
	for _, p := range all {
		// The kernel cuts names to 15 bytes and lists zombies, so these are only candidates.
		if p.Executable() != base[:min(len(base), 15)] {
			continue
		}
		// This holds a pidfd, so the process that is checked is the one that is signalled.
		process, err := os.FindProcess(p.Pid())
		if err != nil {
			return err
		}
		defer func() { _ = process.Release() }()
		exe, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.Pid()))
		exe = strings.TrimSuffix(exe, " (deleted)")
		if err == nil && (exe == program || filepath.Base(exe) == a.Name) {
			found[p.Pid()] = process
			parents[p.Pid()] = p.PPid()
		}
	}
	if len(found) == 0 {
		s.Note(report.Infof("not-running", "no process runs %s, so none was signalled", a.Name))
	}
	for pid, process := range found {
		if found[parents[pid]] != nil {
			continue
		}
		if err := process.Signal(unix.SignalNum(a.Signal)); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	return nil
}
