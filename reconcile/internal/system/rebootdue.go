package system

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/stale"
	"holdfast/internal/host/units"
)

// rebootDueFile lists what runs replaced code and cannot be restarted, as lines of "PID START NAME". It is in /run,
// so a boot ends it. A line holds only while its process lives, so a logout or a restart by hand ends it too.
const rebootDueFile = "reboot-due"

// noteReboot stores what only a reboot renews. On the way back, a process that never left the old code is not among it.
func (s *System) noteReboot(stuck []stale.Process, goingBack bool) {
	var text strings.Builder
	add := func(pid int, start, name string) { fmt.Fprintln(&text, pid, start, report.OneLine(name)) }
	if stale.NewKernel() {
		add(1, stale.StartOf(1), "the kernel")
	}
	// What an interpreter has read shows only at the run of dpkg that replaces it.
	for _, earlier := range s.readRebootDue() {
		listed := slices.ContainsFunc(stuck, func(p stale.Process) bool { return p.PID == earlier.pid })
		if !listed && !goingBack && earlier.pid != 1 {
			add(earlier.pid, earlier.start, earlier.name)
		}
	}
	for _, p := range stuck {
		switch {
		case p.Service == "holdfast.service", goingBack && p.HasSameCode():
		case p.Login:
			add(p.PID, p.Start, "a login")
		case p.Service != "":
			add(p.PID, p.Start, p.Service)
		default:
			add(p.PID, p.Start, p.Program)
		}
	}
	path := s.Host.Run(rebootDueFile)
	var err error
	if text.Len() == 0 {
		err = durable.RemoveIfThere(path)
	} else {
		err = durable.WriteWithDirs(path, []byte(text.String()), 0o644)
	}
	if err != nil {
		s.Note(report.Warnf("reboot-due", "a reboot may be due, and that cannot be recorded: %v", err))
	}
}

// staleLine is one line of the file.
type staleLine struct {
	pid         int
	start, name string
}

// readRebootDue returns the lines that still hold.
func (s *System) readRebootDue() (lines []staleLine) {
	data, _ := durable.ReadFile(s.Host.Run(rebootDueFile), proc.OutputLimit) // usually there is none
	for line := range strings.Lines(string(data)) {
		words := strings.SplitN(strings.TrimSpace(line), " ", 3)
		pid, _ := strconv.Atoi(words[0])
		if len(words) == 3 && words[1] != "" && stale.StartOf(pid) == words[1] {
			lines = append(lines, staleLine{pid, words[1], words[2]})
		}
	}
	return lines
}

// AwaitingReboot names what still runs code that a change of packages has replaced.
func (s *System) AwaitingReboot() (names []string) {
	for _, line := range s.readRebootDue() {
		names = append(names, line.name)
	}
	return units.Sorted(names)
}
