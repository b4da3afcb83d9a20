// Package bench times holdfast side by side with CFEngine and rsync, and checks what each wrote.
package bench

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/testkit"
)

// tool is one program, set up to converge one workload.
type tool struct {
	args, env []string
	out       string
	// memory is what it keeps of earlier runs' files, which a first converge does not have.
	memory   string
	expected map[string]string
}

func workload(t *testing.T, files int) (holdfast, cfengine tool) {
	dir := t.TempDir()
	testkit.Shell(t, `"$@"`, testkit.Source("tests", "bench", "workload"), dir, strconv.Itoa(files))
	expected, root := testkit.ReadTree(t, dir+"/expected"), dir+"/holdfast/root"
	if len(expected) != files {
		t.Fatalf("the workload has %d files", len(expected))
	}
	holdfast = tool{
		args: []string{testkit.Build(t, "holdfast/supervisor"), "converge", "--root", root, "--from", dir + "/holdfast/release"},
		out:  root + "/out", memory: root + "/var", expected: expected,
	}
	cfengine = tool{
		args: []string{"cf-agent", "-K", "-f", dir + "/cfengine/promises.cf"},
		env:  []string{"CFENGINE_TEST_OVERRIDE_WORKDIR=" + dir + "/cfengine/work"},
		out:  dir + "/cfengine/out", expected: expected,
	}
	return holdfast, cfengine
}

// withJinja returns holdfast, set up for the same workload in Jinja.
func (c tool) withJinja() tool {
	last := len(c.args) - 1
	c.args = append(c.args[:last:last], filepath.Dir(c.args[last])+"/jinja")
	return c
}

// converge runs the tool, after any wrapper, and returns how long it took.
func (c tool) converge(t *testing.T, first bool, wrapper ...string) time.Duration {
	if first {
		// Moved, not deleted: ext4 is slow to hand out inodes near ones that were just freed.
		testkit.Shell(t, `mv "$1" ${2:+"$2"} "$3"; mkdir "$1"; sync -f "$1"`, c.out, c.memory, t.TempDir())
	}
	args := slices.Concat(wrapper, c.args)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, c.env...)
	began := time.Now()
	printed, err := cmd.CombinedOutput()
	took := time.Since(began)
	if err != nil || !maps.Equal(testkit.ReadTree(t, c.out), c.expected) {
		t.Fatalf("%s did not write the expected files: %v\n%s", filepath.Base(c.args[0]), err, printed)
	}
	return took
}

func milliseconds(t *testing.T, c tool, first bool) float64 {
	return c.converge(t, first).Seconds() * 1000
}

// mebibytes goes through time(1), because a child's peak starts at its parent's.
func mebibytes(t *testing.T, c tool, first bool) float64 {
	file := filepath.Join(t.TempDir(), "peak")
	c.converge(t, first, "time", "-f", "%M", "-o", file)
	text, _ := os.ReadFile(file)
	peak, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if err != nil {
		t.Fatal(err)
	}
	return peak / 1024
}

// medians measures two tools in turns, so that both meet the same noise.
func medians(t *testing.T, measure func(*testing.T, tool, bool) float64, first bool, rounds int, a, b tool) (ofA, ofB float64) {
	a.converge(t, false)
	b.converge(t, false)
	testkit.Shell(t, `sync -f "$1"`, a.out)
	var as, bs []float64
	for range rounds {
		as, bs = append(as, measure(t, a, first)), append(bs, measure(t, b, first))
	}
	return median(as), median(bs)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// target is what a ratio must be.
type target struct {
	text string
	met  func(ratio float64) bool
}

func atLeast(n float64) target {
	return target{fmt.Sprint(n, " or more"), func(ratio float64) bool { return ratio >= n }}
}

func atMost(n float64) target {
	return target{fmt.Sprint(n, " or less"), func(ratio float64) bool { return ratio <= n }}
}

// The quick form keeps the workload and the manifest in step.
func TestHoldfastWritesTheWorkload(t *testing.T) {
	holdfast, _ := workload(t, 20)
	holdfast.converge(t, false)
	holdfast.converge(t, true)
	holdfast.withJinja().converge(t, true)
}

// TestBenchConverge prints its figures beside the targets, and fails on a missed target or a wrong output.
func TestBenchConverge(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	testkit.Need(t, "root", "cf-agent", "time")
	small, smallPeer := workload(t, 100)
	medium, mediumPeer := workload(t, 1000)
	large, _ := workload(t, 10_000)
	// cf-agent looks around the network as it starts. What this thread runs has none.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}

	for _, row := range []struct {
		what    string
		target  target
		measure func(*testing.T, tool, bool) float64
		unit    string
		first   bool
		rounds  int
		a, b    tool
	}{
		{"no change, 100 files: CFEngine / holdfast", atLeast(10), milliseconds, "ms", false, 101, smallPeer, small},
		{"no change, 1,000 files: CFEngine / holdfast", atLeast(15), milliseconds, "ms", false, 51, mediumPeer, medium},
		{"no change, 1,000 in Jinja: CFEngine / holdfast", atLeast(8), milliseconds, "ms", false, 51, mediumPeer, medium.withJinja()},
		{"first, 100 files: CFEngine / holdfast", atLeast(0), milliseconds, "ms", true, 15, smallPeer, small},
		{"first, 1,000 files: CFEngine / holdfast", atLeast(3), milliseconds, "ms", true, 15, mediumPeer, medium},
		{"memory, no change, 1,000: CFEngine / holdfast", atLeast(1), mebibytes, "MiB", false, 5, mediumPeer, medium},
		{"no change: 10,000 files / 1,000", atMost(12), milliseconds, "ms", false, 15, large, medium},
		{"first: 10,000 files / 1,000", atMost(12), milliseconds, "ms", true, 7, large, medium},
	} {
		a, b := medians(t, row.measure, row.first, row.rounds, row.a, row.b)
		testkit.Target(t, row.target.met(a/b), row.what, fmt.Sprintf("%.1f / %.1f %s = %.1f, medians of %d", a, b, row.unit, a/b, row.rounds), row.target.text)
	}
	peaks := make([]float64, 5)
	for i := range peaks {
		peaks[i] = mebibytes(t, medium, true)
	}
	peak := median(peaks)
	testkit.Target(t, peak <= 32, "memory, first, 1,000 files", fmt.Sprintf("%.1f MiB, median of 5", peak), "32 MiB or less")
}
