package live

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	ps "github.com/mitchellh/go-ps"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

const commandLineLimit = 64 << 10

// VersionOf returns the version that the program at exe, as /proc names it,
// belongs to, or "" if it lies outside the host's versions.
func VersionOf(host layout.Layout, exe string) string {
	dir := filepath.Dir(exe)
	if !durable.SameFile(filepath.Dir(dir), host.Versions()) {
		return ""
	}
	return filepath.Base(dir)
}

// find returns the host's supervisor, or 0. Trying the likely process first
// saves listing them all.
func find(host layout.Layout, likely int) (pid int, version string) {
	if exe, ok := supervises(likely); ok {
		return likely, VersionOf(host, exe)
	}
	all, _ := ps.Processes() // with no /proc, nothing is known to run
	for _, p := range all {
		if p.Executable() != "holdfast" {
			continue
		}
		// Where the program lies tells this host's supervisor from another root's.
		if exe, ok := supervises(p.Pid()); ok {
			if version := VersionOf(host, exe); version != "" {
				return p.Pid(), version
			}
		}
	}
	return 0, ""
}

// supervises returns the program of a process that is some holdfast's run
// command. A zombie has no program, and a container's has another "/".
func supervises(pid int) (exe string, ok bool) {
	dir := fmt.Sprintf("/proc/%d/", pid)
	exe, err := os.Readlink(dir + "exe")
	if err != nil || !durable.SameFile(dir+"root", "/") {
		return "", false
	}
	line, err := durable.ReadFile(dir+"cmdline", commandLineLimit)
	args := strings.Split(string(line), "\x00")
	if i := slices.Index(args, "--root"); i > 0 && i+1 < len(args) {
		args = slices.Delete(args, i, i+2)
	}
	args = slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--root=") })
	exe = strings.TrimSuffix(exe, " (deleted)")
	return exe, err == nil && filepath.Base(exe) == "holdfast" && len(args) > 1 && args[1] == "run"
}
