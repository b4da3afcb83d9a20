package supervisor

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// figure returns a number from one of the supervisor's files in /proc.
func (h *host) figure(file, name string) int {
	h.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", h.live().PID, file))
	h.check(err)
	n, err := strconv.Atoi(regexp.MustCompile(name + `:\s*(\d+)`).FindStringSubmatch(string(text))[1])
	h.check(err)
	return n
}

// One interval is a converge and a round of health checks, and by default a minute.
func TestAnIdleSupervisorDoesNotReadALargeFileAgain(t *testing.T) {
	size := 20 << 20
	if os.Getenv("HOLDFAST_LONG") != "" {
		size = 500 << 20
	}
	h := newHost(t)
	h.write(config, "settle: 0s\ninterval: 1s\n")
	files := site("#surfaces", "- {id: big, kind: sync_verified, source: big, checksum_source: sums, out: /srv/big}")
	files["big"] = strings.Repeat("x", size)
	files["sums"] = fmt.Sprintf("%x  big\n", sha256.Sum256([]byte(files["big"])))
	h.deliver("A", files, "--program", h.program)
	h.boot()
	h.runs("A")
	interval := func() {
		last := h.live().Converge.Time
		h.await("the next converge", func(l live) bool { return l.Converge.Time.After(last) })
	}
	interval()
	before := h.figure("io", "rchar")
	for range 3 {
		interval()
	}
	read := (h.figure("io", "rchar") - before) / 3
	t.Logf("with a file of %d MiB: %d bytes read each interval, and %d KiB resident", size>>20, read, h.figure("status", "VmRSS"))
	testkit.Target(t, read < 1e6, "idle, one large file: reads each interval", fmt.Sprint(read, " bytes"), "1 MB")
}
