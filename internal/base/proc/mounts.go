package proc

import (
	"os"
	"strings"
)

// Mount is one line of the kernel's table of mounts.
type Mount struct {
	// From is the path within its filesystem that is mounted, and At is where.
	From, At string
}

// Mounts returns the mounts that the calling thread sees.
func Mounts() (mounts []Mount, err error) {
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			mounts = append(mounts, Mount{From: unescape.Replace(fields[3]), At: unescape.Replace(fields[4])})
		}
	}
	return mounts, err
}
