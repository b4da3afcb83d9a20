//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"
)

// soakSample is what a host uses, just after a good upgrade.
type soakSample struct {
	Versions, Descriptors, InitDescriptors, Processes, MemoryKiB, Files, DiskKiB int64
}

func (s nginxSite) soakSample() (u soakSample) {
	s.t.Helper()
	s.Wait(`[ "$(ls -A /usr/lib/holdfast/versions | wc -l)" -le 2 ]`)
	// Failures and events are kept up to a bound, and so are measured apart.
	out := s.Must(supervisorProc + `dirs="/usr/lib/holdfast /var/lib/holdfast /run/holdfast /etc/holdfast /etc/nginx /var/www"
		ls -A /usr/lib/holdfast/versions | wc -l
		ls fd | wc -l
		ls /proc/1/fd | wc -l
		wc -l <"/sys/fs/cgroup$(systemctl show -P ControlGroup holdfast)/cgroup.procs"
		awk '$1 == "RssAnon:" {print $2}' status
		find $dirs ! -path '*/failed/*' | wc -l
		du -skc --exclude=failed --exclude=events.json $dirs | tail -n 1 | cut -f 1`)
	if _, err := fmt.Sscan(out, &u.Versions, &u.Descriptors, &u.InitDescriptors, &u.Processes, &u.MemoryKiB, &u.Files, &u.DiskKiB); err != nil {
		s.t.Fatalf("%v in:\n%s", err, out)
	}
	return u
}

// TestSoak takes a host through SOAK_UPGRADES upgrades under load, every third one bad.
func TestSoak(t *testing.T) {
	t.Parallel()
	upgrades, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_UPGRADES"), "10"))
	if err != nil || upgrades < 10 {
		t.Fatal("SOAK_UPGRADES must be a number, 10 or more")
	}
	s := bootSite(t)
	s.Settle(0)
	bad := []struct {
		name, edit         string
		flags              []string
		count, failedCalls int
	}{
		{name: "bad syntax", edit: editBadSyntax},
		{name: "crashing program", flags: []string{"--program", s.fakeProgram("exit 1")}},
		{name: "unhealthy", edit: editUnhealthy},
	}
	load, began, good, requests := s.load(), time.Now(), "A", 0
	var first, last soakSample
	for i := 1; i <= upgrades; i++ {
		version := "v" + strconv.Itoa(i)
		if i%3 == 0 {
			b := &bad[(i/3-1)%len(bad)]
			s.offer(version, b.edit, b.flags...)
			s.leaves(version, good)
			// Workers that still have the bad configuration count against this upgrade, not the next.
			s.Wait(`[ "$(pgrep -cf '^nginx: worker')" = "$(getconf _NPROCESSORS_ONLN)" ]`)
			n, failures := load.take(t)
			requests, b.count, b.failedCalls = requests+n, b.count+1, b.failedCalls+len(failures)
			continue
		}
		s.upgrade(version)
		n, failures := load.take(t)
		if good, requests = version, requests+n; len(failures) > 0 {
			t.Errorf("good upgrade %s failed %d requests, first: %v", version, len(failures), failures[0])
		}
		if i == 4 || i%99 == 1 && i > 1 || i > upgrades-2 {
			last = s.soakSample()
			first = cmp.Or(first, last)
			t.Logf("after %d upgrades, %s: %+v", i, time.Since(began).Round(time.Second), last)
		}
	}

	failures, history := s.number(`ls /var/lib/holdfast/failed | wc -l`), s.number(`du -k /var/lib/holdfast/events.json | cut -f 1`)
	t.Logf("%d upgrades and %d requests in %s; %d failures remembered, history %d KiB", upgrades, requests, time.Since(began).Round(time.Second), failures, history)
	for _, b := range bad {
		t.Logf("%d upgrades of the kind %q failed %d requests", b.count, b.name, b.failedCalls)
	}
	// The margins are for a sample that falls within a converge.
	if last.Descriptors > first.Descriptors+8 || last.InitDescriptors > first.InitDescriptors+16 || last.Processes > first.Processes+2 ||
		last.MemoryKiB > first.MemoryKiB+4096 || last.Files > first.Files+4 || last.DiskKiB > first.DiskKiB+256 {
		t.Errorf("use grew from %+v to %+v", first, last)
	}
	// At most 64 failures of versions that are gone, and 200 events of 4 KiB.
	if failures > 64+1 || history > 1024 {
		t.Errorf("%d failures and %d KiB of history are past their bounds", failures, history)
	}
}
