package footprint

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/proc"
	"holdfast/internal/host/units"
)

// A script may start a daemon itself, and not through systemd. Such a stray is known by its environment.

// RunVariable is in the environment of every program of a run, with the run's ID as its value.
const RunVariable = "HOLDFAST_DPKG_RUN"

type process struct {
	pid     int
	program string
}

func processes() (all []process) {
	for _, dir := range children("/proc") {
		pid, err := strconv.Atoi(filepath.Base(dir))
		if err != nil {
			continue
		}
		if program, err := os.Readlink(dir + "/exe"); err == nil {
			all = append(all, process{pid, strings.TrimSuffix(program, " (deleted)")})
		}
	}
	return all
}

// list returns the process's "environ" or its "cmdline".
func (p process) list(name string) []string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.pid, name)) // it may have ended
	return strings.Split(string(data), "\x00")
}

func (p process) cameFrom(run string) bool {
	return slices.Contains(p.list("environ"), RunVariable+"="+run)
}

// newPrograms returns the programs that a run has left running, and whether it has left any process at all.
// A daemon that the run has only restarted, such as sshd on a host without systemd, is not among them.
func (s services) newPrograms(run string) (programs []string, left bool) {
	now := processes()
	ended := maps.Clone(s.Programs)
	for _, p := range now {
		delete(ended, p.pid)
	}
	restarted := slices.Collect(maps.Values(ended))
	for _, p := range now {
		if !p.cameFrom(run) {
			continue
		}
		left = true
		if !slices.Contains(restarted, p.program) {
			programs = append(programs, p.program)
		}
	}
	return units.Sorted(programs), left
}

// strayGrace is how long a program that is asked to end may take.
const strayGrace = 10 * time.Second

// endStrays ends the programs that the footprint's runs started outside systemd.
func (u *Undo) endStrays(ctx context.Context) {
	isStray := func(p process) bool {
		for run, programs := range u.undone.Strays {
			if !p.cameFrom(run) {
				continue
			}
			isNew := slices.Contains(programs, p.program) && u.Chosen(p.program, false)
			return isNew || slices.ContainsFunc(append(p.list("cmdline"), p.program), u.takesAway)
		}
		return false
	}
	if len(u.undone.Strays) == 0 {
		return
	}
	signal := unix.SIGTERM
	deadline := time.Now().Add(strayGrace)
	for {
		left := slices.DeleteFunc(processes(), func(p process) bool { return !isStray(p) })
		overdue := time.Now().After(deadline)
		if overdue {
			signal = unix.SIGKILL
		}
		for _, p := range left {
			_ = unix.Kill(p.pid, signal) // it may have ended
		}
		if len(left) == 0 || overdue {
			return
		}
		signal = 0 // they have been asked, and from now on are only looked for
		proc.Pause(ctx, 50*time.Millisecond)
	}
}
