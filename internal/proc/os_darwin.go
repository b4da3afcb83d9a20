package proc

import (
	"syscall"

	"golang.org/x/sys/unix"
)

const readOnlyFlag = unix.MNT_RDONLY

// childAttributes cannot end a command with holdfast, as on Linux. On macOS the only command is git.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
