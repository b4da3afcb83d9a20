package proc

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/report"
)

const readOnlyFlag = unix.MNT_RDONLY

// childAttributes cannot end a command with holdfast, as on Linux. On macOS the only command is git.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func runConfined(*exec.Cmd, string, []string, func() error) error { return report.ErrUnconfined }
