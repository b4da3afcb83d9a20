//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// bootChurning returns a host whose service keeps changing a hundredth of so many files, which are 1 GiB in all.
func bootChurning(t *testing.T, filesystem string, files int) bareHost {
	h := bootBare(t)
	h.mountDisk(filesystem, "5G", "/srv/disk")
	h.Copy(testkit.Source("tests", "integration", "testdata", "churn.py"), "/usr/local/lib/churn.py")
	run := "python3 /usr/local/lib/churn.py " + strconv.Itoa(files)
	h.Write("/etc/systemd/system/app.service", "[Service]\nType=notify\nLimitNOFILE=4096\nExecStart="+run+"\n[Install]\nWantedBy=multi-user.target\n")
	h.Must(run + ` make; sync -f /srv/disk; systemctl enable -q --now app`)
	return h
}

// raises converges to a schema under a wrapper, and fails unless the snapshot has every file at its full size.
// Only the label is left out, which the data gets after its first migration.
func (h bareHost) raises(schema int, wrapper string) string {
	h.t.Helper()
	h.declare(fmt.Sprintf("- {id: db, kind: data, out: /srv/disk/db, schema: %d, stop: [app], migrate: 'true'}", schema))
	out := h.Must(wrapper + ` holdfast converge --from /src`)
	h.Must(`systemctl is-active app
		sizes() { find "$1" -type f ! -name .holdfast.label -printf '%P %s\n' | sort; }
		sizes /srv/disk/db >/run/live
		sizes "$(holdfast data list db | awk 'END {print $NF}')" | diff /run/live -`)
	return out
}

func TestBenchDataStop(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	for _, c := range []struct {
		filesystem   string
		files, ratio int
	}{{"xfs", 10_000, 20}, {"xfs", 1, 20}, {"ext4", 10_000, 5}, {"ext4", 1, 1}} {
		t.Run(fmt.Sprint(c.filesystem, " ", c.files), func(t *testing.T) {
			h := bootChurning(t, c.filesystem, c.files)
			number := nginxSite(h).number
			var stops, copies []time.Duration
			for round := range 3 {
				h.raises(round+1, "")
				// Python's own start is no part of it, so the time ends when systemd has started the process.
				stops = append(stops, time.Microsecond*time.Duration(number(
					`echo $(($(systemctl show -P ExecMainStartTimestampMonotonic app) - $(systemctl show -P ActiveExitTimestampMonotonic app)))`)))
				copies = append(copies, time.Duration(number(`cd /srv/disk; systemctl stop app; sync -f .
					began=$(date +%s%N); cp -a --reflink=never db plain; sync -f .; echo $(($(date +%s%N) - began))
					rm -r plain; sync -f .; systemctl start app`)))
			}
			slices.Sort(stops)
			slices.Sort(copies)
			ratio := float64(copies[1]) / float64(stops[1])
			testkit.Target(t, ratio >= float64(c.ratio), fmt.Sprintf("data on %s, %d files: service stopped", c.filesystem, c.files),
				fmt.Sprintf("%s; cp and sync %s; ratio %.1f", stops[1].Round(time.Millisecond), copies[1].Round(time.Millisecond), ratio), fmt.Sprint("a ratio of ", c.ratio))
		})
	}
}

func TestBenchDataMemory(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	h := bootChurning(t, "ext4", 100_000)
	const peak = `python3 -c 'import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)'`
	kib, err := strconv.Atoi(h.raises(1, peak))
	if err != nil {
		t.Fatal(err)
	}
	testkit.Target(t, kib < 64<<10, "data, 100,000 files: peak memory of a snapshot", fmt.Sprintf("%.1f MiB", float64(kib)/1024), "under 64 MiB")
}
