package proc

import (
	"syscall"

	"golang.org/x/sys/unix"
)

const readOnlyFlag = unix.ST_RDONLY

// childAttributes end a command with holdfast, since one that outlived it would race with the recovery.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
