//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// The benchmarks run one at a time, with the unit as it ships. They print their
// figures beside the targets, and fail if one is missed. Times are judged by their median.

func wantWithin(t *testing.T, what string, times []time.Duration, target time.Duration) {
	t.Helper()
	slices.Sort(times)
	median := times[len(times)/2]
	spread := fmt.Sprintf("median %s, worst %s of %d", median.Round(time.Millisecond), slices.Max(times).Round(time.Millisecond), len(times))
	testkit.Target(t, median <= target, what, spread, target.String())
}

// number runs a script that prints one.
func (s nginxSite) number(script string) int64 {
	s.t.Helper()
	n, err := strconv.ParseInt(s.Must(script), 10, 64)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

// supervisorProc starts a script in the supervisor's directory under /proc.
const supervisorProc = `cd "/proc/$(systemctl show -P MainPID holdfast)"; `

func TestBenchRecovery(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	for _, c := range []struct {
		name, run string
		target    time.Duration
		rounds    int
	}{
		{"crashing", "exit 1", 2 * time.Second, 9},
		{"hanging", runHangs, time.Minute, 1},
		{"freezing", runFreezes, time.Minute, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := bootSite(t)
			root := "/proc/" + s.PID() + "/root"
			var times []time.Duration
			for round := range c.rounds {
				version := c.name + strconv.Itoa(round)
				s.offer(version, `date +%s%N >/root/began`, "--program", s.fakeProgram(c.run))
				// Looking from outside starts no process that would compete with the recovery.
				testkit.Eventually(t, version+" to fail", func() bool {
					_, err := os.Stat(root + "/var/lib/holdfast/failed/" + version)
					return err == nil
				})
				s.leaves(version)
				times = append(times, time.Duration(s.number(`ready=$(systemctl show --timestamp=us+utc -P ActiveEnterTimestamp holdfast)
				echo $(($(date -d "$ready" +%s%N) - $(cat /root/began)))`)))
			}
			wantWithin(t, c.name+" program: delivery to known-good ready", times, c.target)
		})
	}
}

func TestBenchSupervisor(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	s, dir := nginxSite{Boot(t)}, t.TempDir()
	files := map[string]string{"manifest.yaml": "manifest_version: 1\nvalues: {NAME: {default: example}}\nsurfaces:\n"}
	for i := range 100 {
		files["manifest.yaml"] += fmt.Sprintf("  - {id: f%d, kind: render_from_state, template: %[1]d.tpl, out: /etc/bench/%[1]d.conf}\n", i)
		files[fmt.Sprintf("%d.tpl", i)] = strings.Repeat(fmt.Sprintf("setting_%03d = {{NAME}} # padding\n", i), 64)
	}
	testkit.WriteTree(t, dir, files)
	s.Install()
	s.Copy(dir, "/root/release")
	s.Must(`holdfast deliver /root/release --version A --wait`)
	s.runs("A")

	var times []time.Duration
	root := "/proc/" + s.PID() + "/root"
	for i := range 9 {
		path := fmt.Sprintf("%s/etc/bench/%d.conf", root, i)
		time.Sleep(2 * time.Second) // an edit to a host at rest
		began := time.Now()
		if err := os.WriteFile(path, []byte("edited\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		for data := []byte{}; !strings.HasPrefix(string(data), "setting_"); data, _ = os.ReadFile(path) {
			if time.Sleep(time.Millisecond); time.Since(began) > testkit.Patience {
				t.Fatal("the edit was not repaired")
			}
		}
		times = append(times, time.Since(began))
	}
	wantWithin(t, "hand edit repaired, 100 files", times, time.Second)

	// By default the watch spans two of the converges that come every minute.
	watch, err := time.ParseDuration(cmp.Or(os.Getenv("BENCH_IDLE"), "2m"))
	if err != nil {
		t.Fatal("BENCH_IDLE: ", err)
	}
	const ticks = supervisorProc + `awk '{print $14 + $15 + $16 + $17}' stat`
	const written = supervisorProc + `awk '$1 == "write_bytes:" {print $2}' io`
	time.Sleep(2 * time.Second)
	pid, ticksBefore, writtenBefore := s.Must(supervisorProc+`pwd`), s.number(ticks), s.number(written)
	time.Sleep(watch)
	s.Want(pid, supervisorProc+`pwd`)
	busy := float64(s.number(ticks)-ticksBefore) / float64(s.number(`getconf CLK_TCK`))
	memory, share, wrote := float64(s.number(supervisorProc+`awk '$1 == "VmRSS:" {print $2}' status`))/1024, 100*busy/watch.Seconds(), s.number(written)-writtenBefore
	testkit.Target(t, memory <= 20, "idle, 100 files: resident memory", fmt.Sprintf("%.1f MiB", memory), "20 MiB")
	testkit.Target(t, share <= 0.1, "idle, 100 files: processor", fmt.Sprintf("%.3f%% of a core over %s", share, watch), "0.1%")
	testkit.Target(t, wrote == 0, "idle, 100 files: disk writes", fmt.Sprintf("%d bytes over %s", wrote, watch), "none")
}
