//go:build integration

package integration

import (
	"testing"
	"time"
)

func TestGoodReleasesTakeOverWithOneReload(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.Want("enabled\nactive", `systemctl is-enabled holdfast; systemctl is-active holdfast`)
	s.Write("/etc/systemd/system/nginx.service.d/count.conf", "[Service]\nExecReload=/bin/sh -c 'echo reload >>/root/reloads'\n")
	master := s.Must(`systemctl daemon-reload; systemctl show -P MainPID nginx`)

	load := s.load()
	s.upgrade("B")
	if requests, failures := load.take(t); len(failures) > 0 {
		t.Errorf("of %d requests, these failed: %v", requests, failures)
	}
	s.Want("reload", `cat /root/reloads`)
	s.Want(master, `systemctl show -P MainPID nginx`)

	s.upgrade("C")
	s.Wait(`ls /usr/lib/holdfast/versions; [ "$(ls /usr/lib/holdfast/versions | xargs)" = "B C" ]`)
}

func TestBadReleasesAreUndoneAndLeft(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	const files = `find /etc/nginx /var/www -type f | sort | xargs sha256sum`
	before := s.Must(files)
	for _, bad := range []struct{ version, edit, why string }{
		{"syntax", editBadSyntax, "no_such_directive"},
		{"unhealthy", editUnhealthy, "health check web"},
	} {
		out, status := s.deliver(bad.version, bad.edit, "--wait")
		if status != 1 {
			t.Errorf("deliver --wait of %s: exit status %d", bad.version, status)
		}
		wantText(t, out, bad.why)
		s.leaves(bad.version)
		s.Want(before, files)
		out, _ = s.Run(`holdfast status`)
		wantText(t, out, bad.version, bad.why)
	}
	s.upgrade("fixed")
}

func TestProgramsThatExitAreLeft(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	for _, status := range []string{"1", "0"} {
		s.offer("exit-"+status, "", "--program", s.fakeProgram("exit "+status))
		s.leaves("exit-" + status)
		s.Want("3", `wc -l </root/fake-starts; rm /root/fake-starts`)
	}
	s.upgrade("fixed")
}

func TestProgramsThatCannotBeExecutedAreLeft(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	for version, damage := range map[string]string{
		"garbage":   `echo garbage >holdfast`,
		"cut-short": `truncate -s 4096 holdfast`,
		"other-cpu": `printf '\052\0' | dd of=holdfast bs=1 seek=18 conv=notrunc`, // e_machine: SuperH
	} {
		s.Must(`cd /usr/lib/holdfast; cp -R versions/A copy; (cd copy; rm arrival; `+damage+`); mv copy "versions/$1"`, version)
		s.leaves(version)
	}
	s.upgrade("fixed")
}

// These hang as runHangs and runFreezes do. To save most of the unit's 15 s, each first shortens
// the timeout of its own start, which leaves the launcher and the good version their full time.
const (
	shortDropIn = "/run/systemd/system/holdfast.service.d/short.conf"
	hangsSoon   = `printf '%s\n' '[Service]' TimeoutStartSec=1ms "ExecStopPost=sh -c 'rm ` + shortDropIn + `; systemctl daemon-reload'" |
install -D -m 644 /dev/stdin ` + shortDropIn + `; systemctl daemon-reload; ` + runHangs
	freezesSoon = `systemd-notify --ready WATCHDOG_USEC=$((WATCHDOG_USEC / 30)); kill -STOP $$`
)

func TestProgramsThatHangAreLeft(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ run, logged string }{
		"before readiness": {hangsSoon, "start operation timed out"},
		"after readiness":  {freezesSoon, "Watchdog timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := bootSite(t)
			s.offer("B", "", "--program", s.fakeProgram(c.run))
			s.leaves("B")
			s.Want("3", `wc -l </root/fake-starts`)
			wantText(t, s.Must(`journalctl -u holdfast`), c.logged)
			s.upgrade("fixed")
		})
	}
}

func TestSlowFirstConvergePasses(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	// That outlasts the time that the unit gives a start, and its watchdog.
	s.offer("B", `sed -i 's/^  - id: site/&\n    prepare: echo prepared >>\/root\/prepared; sleep 17/' manifest.yaml`, "--wait")
	s.serves("B")
	s.Want("prepared", `cat /root/prepared`)
}

func TestProgramThatConvergesThenCrashesIsLeft(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.Settle(time.Hour)
	s.offer("B", "")
	for _, attempt := range []string{"1", "2", "3"} {
		s.serves("B")
		s.WaitMarker("start-attempts", attempt)
		s.Wait(`systemctl is-active holdfast`)
		s.Must(`kill -KILL "$(systemctl show -P MainPID holdfast)"`)
	}
	s.leaves("B")
}

func TestTenRestartsAreNoRollback(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	const restarts = `for i in $(seq 10); do systemctl restart holdfast; done`
	s.Must(restarts)
	s.runs("A")

	s.Settle(time.Hour)
	s.offer("B", "")
	s.serves("B")
	s.Must(restarts)
	s.Want("A\nB", `cd /var/lib/holdfast; cat known-good last-started; ls failed 2>/dev/null || true`)
	s.Settle(0)
	s.Must(`systemctl restart holdfast`)
	s.WaitMarker("known-good", "B")
}

// offerUnready stops the service and adds a version B. A program has no handler for
// signals in its first moments, and that of B stays in them. The real one is /root/program.
func (s nginxSite) offerUnready() {
	s.Must(`systemctl stop holdfast`)
	s.offer("B", "")
	s.Must(`cd /usr/lib/holdfast/versions/B; mv holdfast /root/program
		printf '#!/bin/sh\n: >/run/begun\nexec sleep infinity\n' >holdfast; chmod 755 holdfast`)
}

func TestStopsRightAfterAStartAreNoRollback(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.offerUnready()
	for range 4 {
		s.Must(`rm -f /run/begun; systemctl start --no-block holdfast`)
		s.Wait(`test -e /run/begun`)
		s.Must(`systemctl stop holdfast`)
	}
	s.Must(`mv /root/program /usr/lib/holdfast/versions/B/holdfast; systemctl start holdfast`)
	s.WaitMarker("known-good", "B")
}

func TestAStopDoesNotTakeBackTheVerdictOfATrial(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.offerUnready()
	s.Must(`systemctl start --no-block holdfast`)
	s.Wait(`test -e /run/begun`)
	s.Must(`cd /var/lib/holdfast; echo 'B its check has failed' >leave-reason; echo 3 >start-attempts
		systemctl stop holdfast; systemctl start --no-block holdfast`)
	s.WaitMarker("failed/B", "its check has failed")
}

func TestFullDiskMakesNoRestartLoop(t *testing.T) {
	t.Parallel()
	s := nginxSite{Boot(t)}
	s.Must(`mkdir /var/lib/holdfast; mount -t tmpfs -o size=2m,mode=755 tmpfs /var/lib/holdfast`)
	s.Write("/etc/holdfast/config.yaml", "settle: 200ms\ninterval: 1s\n")
	s.Install()
	s.upgrade("A")
	s.Must(`systemctl stop holdfast`)
	s.offer("B", "")
	s.Must(`! cat /dev/zero >/var/lib/holdfast/filler; systemctl start holdfast`)
	s.runs("A")

	// Two more converges by one process show that it is staying.
	pid := s.Must(`systemctl show -P MainPID holdfast`)
	for range 2 {
		s.Wait(`[ "$(cat /run/holdfast/status.json)" != "$1" ]`, s.Must(`cat /run/holdfast/status.json`))
	}
	s.Want(pid, `systemctl show -P MainPID holdfast`)
	s.serves("A")

	s.Must(`rm /var/lib/holdfast/filler`)
	s.WaitMarker("known-good", "B")
	s.serves("B")
}

func TestScriptRecoversAHostWithNoWorkingProgram(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"dash", "busybox"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			s := bootSite(t)
			s.upgrade("B")
			s.Must(`systemctl stop holdfast; echo damaged | tee /usr/bin/holdfast /usr/lib/holdfast/versions/B/holdfast`)
			if shell == "dash" {
				s.Must(`dash /usr/sbin/holdfast-rollback`)
			} else {
				s.Must(`mkdir /applets; busybox --install -s /applets; ln -s /usr/bin/systemctl /applets
					PATH=/applets sh /usr/sbin/holdfast-rollback`)
			}
			s.Wait(`test -s /var/lib/holdfast/failed/B`)
			s.runs("A")
			s.serves("A")
		})
	}
}
