//go:build integration

package integration

import (
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"

	"holdfast/internal/base/evidence"
)

// soakProcess is what the main process of a service uses.
type soakProcess struct {
	PID, Descriptors, MemoryKiB int64
	// CachesKiB is the most that its caches can hold at present.
	CachesKiB int64
}

// server is process for the fleet server. Each of its eight connections to SQLite may cache the whole
// database, which grows with the log of rollouts until that has its 100,000 entries.
func (h *soakHost) server() soakProcess {
	h.t.Helper()
	const connections = 8
	p := h.process("holdfast-fleet")
	var databaseKiB int64
	h.scan(`runuser -u holdfast-fleet -- sqlite3 -readonly -cmd '.timeout 10000' /var/lib/holdfast-fleet/fleet.db \
		'SELECT page_count * page_size / 1024 FROM pragma_page_count, pragma_page_size'`, &databaseKiB)
	p.CachesKiB = connections * databaseKiB
	return p
}

// process takes the least of a few counts, since a poll or a request holds descriptors for a moment.
func (h *soakHost) process(unit string) (p soakProcess) {
	h.t.Helper()
	h.scan(`pid=$(systemctl show -P MainPID "`+unit+`"); echo "$pid"; cd "/proc/$pid"
		for i in 1 2 3 4 5; do flock /run/holdfast/converge.lock ls fd | wc -l; done | sort -n | head -n 1
		awk '$1 == "RssAnon:" {print $2}' status`, &p.PID, &p.Descriptors, &p.MemoryKiB)
	return p
}

func (h *soakHost) scan(script string, numbers ...any) {
	h.t.Helper()
	out := h.Must(script)
	if _, err := fmt.Sscan(out, numbers...); err != nil {
		h.t.Fatalf("%v in:\n%s", err, out)
	}
}

// wantNoLeak fails unless it is still the same process, and has grown by no more than its caches and what a Go heap varies.
func (h *soakHost) wantNoLeak(name string, before, after soakProcess) {
	h.t.Helper()
	allowedKiB := before.MemoryKiB + 4096 + after.CachesKiB - before.CachesKiB
	if after.PID != before.PID {
		h.t.Errorf("%s was restarted", name)
	} else if after.Descriptors > before.Descriptors+4 || after.MemoryKiB > allowedKiB {
		h.t.Errorf("%s leaks: from %+v to %+v", name, before, after)
	}
}

// soakUse is what the host uses, beyond the supervisor's own process.
type soakUse struct {
	Versions, InitDescriptors, Processes, Files, DiskKiB, Evidence int64
	// WrittenCopies are those of the DataCopies that only a person may delete.
	DataCopies, WrittenCopies int64
	Server                    soakProcess
}

// use measures the host on the same releases each time, so that only growth can make a difference.
// Those are the first release again, twice over, with the program, schema, lock and value that the host has reached.
func (h *soakHost) use(name string) (u soakUse) {
	h.t.Helper()
	draws := firstSoakRelease().draws
	for _, part := range []string{"program", "data", "lock", "order"} {
		draws[part] = h.good.draws[part]
	}
	for i := range 2 {
		h.passes(soakRelease{name + "." + strconv.Itoa(i), maps.Clone(draws)})
	}
	h.Wait(`[ "$(ls -A /usr/lib/holdfast/versions | wc -l)" -le 2 ]`)
	// Failures, their evidence, events and copies of the data are kept up to a bound, and so are measured apart.
	h.scan(`dirs="/usr/lib/holdfast /var/lib/holdfast /run/holdfast /etc/holdfast"
		ls -A /usr/lib/holdfast/versions | wc -l
		ls /proc/1/fd | wc -l
		wc -l <"/sys/fs/cgroup$(systemctl show -P ControlGroup holdfast)/cgroup.procs"
		find $dirs ! -path '*/failed/*' ! -path '*/copies/*' ! -path '*/evidence/*' | wc -l
		du -skc --exclude=failed --exclude=events.json --exclude=copies --exclude=evidence $dirs | tail -n 1 | cut -f 1
		find /var/lib/holdfast/data -path '*/copies/*' -name ledger.db | wc -l
		holdfast data list | awk '/ written / {n++} END {print n + 0}'
		find /var/lib/holdfast -path '*/evidence/*' | wc -l`,
		&u.Versions, &u.InitDescriptors, &u.Processes, &u.Files, &u.DiskKiB, &u.DataCopies, &u.WrittenCopies, &u.Evidence)
	u.Server = h.server()
	return u
}

func (h *soakHost) wantNoGrowth(first, last soakUse) {
	h.t.Helper()
	// The margins are for a sample that falls within a converge.
	if last.InitDescriptors > first.InitDescriptors+16 || last.Processes > first.Processes+2 ||
		last.Files > first.Files+4 || last.DiskKiB > first.DiskKiB+256 || last.Evidence > evidence.Kept {
		h.t.Errorf("use grew from %+v to %+v", first, last)
	}
	// One snapshot and three set-aside copies are kept, and every copy that the service has written to.
	if last.DataCopies-last.WrittenCopies > 4 || last.WrittenCopies > h.servedMigrations {
		h.t.Errorf("the service has run on %d failed migrations, and the host keeps %+v", h.servedMigrations, last)
	}
	h.wantNoLeak("the fleet server", first.Server, last.Server)
}

// repair damages the host in several ways at once, and has the supervisor mend it. The look in
// between shows that there was damage, and so that the comparison can fail.
func (h *soakHost) repair(damages ...soakDamage) {
	h.t.Helper()
	var scripts []string
	for _, d := range damages {
		scripts = append(scripts, "{ "+d.script+"; } >/dev/null")
	}
	script := strings.Join(scripts, "\n")
	// Repairs that only the watcher asks for slow down, as they must in a fight with another program. So the socket asks too.
	look := h.Must(`flock /run/holdfast/converge.lock sh -ec "$1; soaklook"
		`+controlCurl+`--fail-with-body -X POST http://localhost/v1/converge >/root/answer || { cat /root/answer; exit 1; }
		holdfast status >/dev/null`, script)
	if differences, _ := h.differences(look); len(differences) < len(damages) {
		h.t.Fatalf("the look shows only %q after:\n%s", differences, script)
	}
	h.matchesGood("the repair of:\n" + script + "\n")
}

// soakOneProcess looks for leaks in the supervisor itself, which every upgrade replaces. One
// process repairs every kind in each round, and the costly ones in each tenth.
func (h *soakHost) soakOneProcess(rounds int) {
	h.t.Helper()
	damages, repairs := h.good.draft().damages, 0
	var cheap []soakDamage
	for _, d := range damages {
		if h.repair(d); !d.costly {
			cheap = append(cheap, d)
		}
	}
	var before soakProcess
	// A Go heap swings by megabytes between collections, and a leak raises its low points too.
	least := int64(math.MaxInt64)
	for round := 1; round <= rounds; round++ {
		these := cheap
		if round%10 == 0 {
			these = damages
		}
		h.repair(these...)
		// By the tenth round, the heap has grown to its working size.
		if repairs += len(these); round == 10 {
			before = h.process("holdfast")
		}
		if round > rounds-5 {
			least = min(least, h.process("holdfast").MemoryKiB)
		}
		if round%50 == 0 {
			h.t.Logf("after %d rounds of repairs, the supervisor: %+v", round, h.process("holdfast"))
		}
	}
	after := h.process("holdfast")
	after.MemoryKiB = least
	h.t.Logf("one supervisor made %d repairs in %d rounds: from %+v to %+v", repairs, rounds, before, after)
	h.wantNoLeak("the supervisor", before, after)
}
