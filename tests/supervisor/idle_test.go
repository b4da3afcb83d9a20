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

// readEachInterval returns how many bytes the idle supervisor reads in an interval.
// That is a converge and a round of health checks, and by default a minute.
func (h *host) readEachInterval() int {
	interval := func() {
		last := h.live().Converge.Time
		h.await("the next converge", func(l live) bool { return l.Converge.Time.After(last) })
	}
	interval()
	before := h.figure("io", "rchar")
	for range 3 {
		interval()
	}
	return (h.figure("io", "rchar") - before) / 3
}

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
	read := h.readEachInterval()
	t.Logf("with a file of %d MiB: %d bytes read each interval, and %d KiB resident", size>>20, read, h.figure("status", "VmRSS"))
	testkit.Target(t, read < 1e6, "idle, one large file: reads each interval", fmt.Sprint(read, " bytes"), "1 MB")
}

func TestAnIdleSupervisorNeitherReadsNorWritesATree(t *testing.T) {
	count := 1000
	if os.Getenv("HOLDFAST_LONG") != "" {
		count = 10_000
	}
	h := newHost(t)
	h.write(config, "settle: 0s\ninterval: 1s\n")
	files := site("#surfaces", "- {id: tree, kind: sync_verified, source: tree/, out: /srv/tree/}")
	for i := range count {
		files[fmt.Sprintf("tree/%d/%d", i/100, i)] = fmt.Sprintf("%10000d", i)
	}
	h.deliver("A", files, "--program", h.program)
	h.must("converge")
	h.boot()
	h.runs("A")
	h.reconverge()
	read := h.readEachInterval()
	limit := count * 100
	what := fmt.Sprintf("idle, %d copied files: reads each interval", count)
	testkit.Target(t, read < limit, what, fmt.Sprint(read, " bytes"), fmt.Sprint("under ", limit))
	t.Logf("%d KiB are resident", h.figure("status", "VmRSS"))

	h.write("mark", "")
	h.reconverge()
	testkit.Shell(t, `cd "$1"; changed=$(find etc srv usr var -cnewer mark); echo "$changed"; [ -z "$changed" ]`, h.root)

	// Only the change time shows this edit.
	testkit.Shell(t, `cd "$1"; touch -r srv/tree/0/7 mark; printf x 1<>srv/tree/0/7; touch -r mark srv/tree/0/7`, h.root)
	h.awaitText("log", "/srv/tree/0/7 was edited by hand")
	testkit.Eventually(t, "the repair", func() bool { return !strings.Contains(h.read("srv/tree/0/7"), "x") })
}
