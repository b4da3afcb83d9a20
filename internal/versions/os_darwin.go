package versions

import "golang.org/x/sys/unix"

// macOS keeps no versions. These only let the commands that make releases compile there.
const (
	sinceBoot = unix.CLOCK_MONOTONIC
	setLease  = -1
)
