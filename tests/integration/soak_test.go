//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// soakSample is what a host uses beyond the supervisor's own process, just after a good upgrade.
type soakSample struct {
	Versions, InitDescriptors, Processes, Files, DiskKiB int64
}

func (s nginxSite) soakSample() (u soakSample) {
	s.t.Helper()
	s.Wait(`[ "$(ls -A /usr/lib/holdfast/versions | wc -l)" -le 2 ]`)
	// Failures and events are kept up to a bound, and so are measured apart.
	out := s.Must(`dirs="/usr/lib/holdfast /var/lib/holdfast /run/holdfast /etc/holdfast /etc/nginx /var/www"
		ls -A /usr/lib/holdfast/versions | wc -l
		ls /proc/1/fd | wc -l
		wc -l <"/sys/fs/cgroup$(systemctl show -P ControlGroup holdfast)/cgroup.procs"
		find $dirs ! -path '*/failed/*' | wc -l
		du -skc --exclude=failed --exclude=events.json $dirs | tail -n 1 | cut -f 1`)
	if _, err := fmt.Sscan(out, &u.Versions, &u.InitDescriptors, &u.Processes, &u.Files, &u.DiskKiB); err != nil {
		s.t.Fatalf("%v in:\n%s", err, out)
	}
	return u
}

// TestSoak takes a host through SOAK_UPGRADES upgrades under load, every third one bad.
func TestSoak(t *testing.T) {
	if os.Getenv("SOAK_UPGRADES") == "" {
		testkit.Long(t, "HOLDFAST_LONG")
	}
	t.Parallel()
	upgrades, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_UPGRADES"), "10"))
	if err != nil || upgrades < 10 {
		t.Fatal("SOAK_UPGRADES must be a number, 10 or more")
	}
	s := bootSite(t)
	s.Settle(0)
	// The host has a past, so that even a short soak meets the bound on failures.
	s.Must(`mkdir -p /var/lib/holdfast/failed; cd /var/lib/holdfast/failed; for i in $(seq 70); do echo "it failed long ago" >old$i; done; touch -d 2001-01-01 old*`)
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

	s.upgrade("last")
	s.soakOneProcess(max(240, 2*upgrades))
	failures, history := s.number(`ls /var/lib/holdfast/failed | wc -l`), s.number(`python3 -c 'import json; print(len(json.load(open("/var/lib/holdfast/events.json"))["events"]))'`)
	t.Logf("%d upgrades and %d requests in %s; %d failures remembered, %d events", upgrades, requests, time.Since(began).Round(time.Second), failures, history)
	for _, b := range bad {
		t.Logf("%d upgrades of the kind %q failed %d requests", b.count, b.name, b.failedCalls)
	}
	// The margins are for a sample that falls within a converge.
	if last.InitDescriptors > first.InitDescriptors+16 || last.Processes > first.Processes+2 ||
		last.Files > first.Files+4 || last.DiskKiB > first.DiskKiB+256 {
		t.Errorf("use grew from %+v to %+v", first, last)
	}
	// More of each have happened than are kept.
	if failures != 64 || history != 200 {
		t.Errorf("%d failures and %d events are kept, want 64 and 200", failures, history)
	}
}

// soakOneProcess looks for leaks in the supervisor itself, which every upgrade
// replaces. One process repairs a file again and again, with a health check each
// time, and every tenth time also reloads nginx and answers a status.
func (s nginxSite) soakOneProcess(repairs int) {
	s.t.Helper()
	const batch = 40
	// Repairs that only the watcher asks for slow down, as they must in a fight with another program.
	s.Must(`echo "interval: 20ms" >>/etc/holdfast/config.yaml`)
	repair := func() {
		s.Must(`for i in $(seq "$1"); do
			file=/var/www/site/index.html
			[ $((i % 10)) != 0 ] || { file=/etc/nginx/conf.d/site.conf; holdfast status >/dev/null; }
			flock /run/holdfast/converge.lock sh -c 'echo "# edit" >>"$1"' sh $file
			while grep -q '# edit' $file; do sleep 0.01; done
		done`, strconv.Itoa(batch))
	}
	sample := func() (descriptors, memoryKiB int64) {
		// The lock keeps a converge's own descriptors out of the count.
		return s.number(supervisorProc + `flock /run/holdfast/converge.lock ls fd | wc -l`), s.number(supervisorProc + `awk '$1 == "RssAnon:" {print $2}' status`)
	}
	process := s.Must(supervisorProc + `pwd`)
	repair() // the heap grows to its working size
	descriptorsBefore, memoryBefore := sample()
	for done := batch; done < repairs; done += batch {
		repair()
	}
	descriptors, memory := sample()
	s.Want(process, supervisorProc+`pwd`)
	s.t.Logf("one process, from %d to %d repairs: %d to %d descriptors, %d to %d KiB", batch, repairs, descriptorsBefore, descriptors, memoryBefore, memory)
	if descriptors > descriptorsBefore+4 || memory > memoryBefore+4096 {
		s.t.Error("the supervisor leaks")
	}
}
