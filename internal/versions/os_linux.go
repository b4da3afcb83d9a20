package versions

import "golang.org/x/sys/unix"

const (
	sinceBoot = unix.CLOCK_BOOTTIME
	setLease  = unix.F_SETLEASE
)
