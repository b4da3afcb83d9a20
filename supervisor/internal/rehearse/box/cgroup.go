package box

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
)

// ownCgroup returns the directory of this process's cgroup. The hosts' cgroups go below it,
// so they need no systemd outside, and whatever limits or ends this process applies to them.
func ownCgroup() (string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if durable.Present(filepath.Join(mount, own, "cgroup.controllers")) {
			return filepath.Join(mount, own), nil
		}
	}
	return "", needsPrivileges(errors.New("this machine has no cgroup v2 under /sys/fs/cgroup"))
}

func needsPrivileges(err error) error {
	return report.Hint(err, "run it on a real or a virtual machine, or in a privileged container")
}

func makeCgroup(dir string) error {
	if err := durable.Mkdir(dir, durable.Perm(0o755)); err != nil {
		return needsPrivileges(fmt.Errorf("cannot make a cgroup for the hosts: %w", err))
	}
	return nil
}

// inCgroup returns a command that runs in a cgroup, which it makes if need be.
func inCgroup(dir string, args ...string) []string {
	const script = `{ [ -d "$1" ] || mkdir -p "$1"; } && echo $$ >"$1/cgroup.procs" && shift && exec "$@"`
	return proc.Shell(script, append([]string{dir}, args...)...)
}

// processesIn lists the processes that are directly in a cgroup.
func processesIn(dir string) (pids []int) {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // one that has gone has none
	for _, field := range strings.Fields(string(text)) {
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// cgroupsBelow lists a cgroup and all below it, the deepest first.
func cgroupsBelow(top string) (dirs []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil // they come and go
	})
	slices.Reverse(dirs)
	return dirs
}

// removeCgroup kills what is in a cgroup and below it, and removes them all.
func removeCgroup(top string) error {
	ctx, cancel := context.WithTimeout(context.Background(), endPatience)
	defer cancel()
	for {
		var failure error
		for _, dir := range cgroupsBelow(top) {
			for _, pid := range processesIn(dir) {
				_ = unix.Kill(pid, unix.SIGKILL) // it may have ended by itself
			}
			if err := durable.RemoveDir(dir); err != nil {
				failure = err
			}
		}
		if failure == nil || !proc.Pause(ctx, 10*time.Millisecond) {
			return failure
		}
	}
}
