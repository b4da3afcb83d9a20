package evidence

import (
	"os"
	"time"

	"holdfast/internal/base/layout"
)

// Changed returns when the host last stored or deleted evidence, or the zero time if it never has.
func Changed(host layout.Layout) time.Time {
	info, err := os.Stat(host.State(dirName))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
