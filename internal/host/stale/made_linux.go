package stale

import (
	"time"

	"golang.org/x/sys/unix"
)

// madeAt is ChangedAt for a file that may gain and lose hard links, as a kernel does for its try.
func madeAt(path string) time.Time {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &st); err != nil || st.Mask&unix.STATX_BTIME == 0 {
		return ChangedAt(path)
	}
	return time.Unix(st.Btime.Sec, int64(st.Btime.Nsec))
}
