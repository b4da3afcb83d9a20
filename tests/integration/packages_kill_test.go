//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// killHost goes from the release A, which names no package, to B, and is killed on the way.
type killHost struct {
	aptHost
	old, new string
}

// killAll, in a command that holdfast started, ends holdfast and everything below it at once, as systemd does.
const killAll = `touch /root/killed; rm -f /root/hook; kill -9 "$(cat /root/pid)" 0`

func bootForKills(t *testing.T) *killHost {
	t.Helper()
	h := &killHost{aptHost: withRepository(Boot(t), "demo-app_2.0", "demo-lib_2.0", "demo-helper")}
	h.Copy(testkit.Build(t, "holdfast/supervisor", "faults"), "/usr/bin/holdfast")
	h.installOld()
	h.release("A")
	h.release("B", upgradeSurface)
	h.old = h.state()
	h.applies("A", "")
	h.applies("B", upgradeChanges)
	// dpkg offers its copy of a changed conffile only at the first upgrade.
	h.new = h.Must(`aptrepo state | grep -v local.conf.dpkg-dist`)
	h.reset()
	return h
}

// reset goes back to A, and forgets that B has run, so that the next converge to B is not a return to it.
func (h *killHost) reset() {
	h.t.Helper()
	h.endsAs("A", h.old, "the rollback")
	h.Must(`echo '# again' >>/root/B/manifest.yaml`)
}

// killed converges with the given variables, and reports whether the kill that was laid for it came.
func (h *killHost) killed(release string, env ...string) bool {
	h.t.Helper()
	out, status := h.Run(`rm -f /root/killed /root/steps; release=$1; shift
		sh -c 'echo $$ >/root/pid; exec env "$@"' sh "$@" holdfast converge --from "/root/$release" >/root/out 2>&1 || status=$?
		rm -f /root/hook; cat /root/out; [ ! -e /root/killed ] || exit 137; exit ${status:-0}`, append([]string{release}, env...)...)
	if status != 0 && status != 137 {
		h.t.Fatalf("exit status %d: %s", status, out)
	}
	return status == 137
}

func (h *killHost) endsAs(release, state, after string) {
	h.t.Helper()
	o := h.holdfast("converge", release)
	if !o.OK {
		h.t.Fatalf("after %s: %s", after, o.Error)
	}
	h.wantState(state, fmt.Sprint(after, o.Findings))
}

// recovers checks both ways out of a kill: back with no mirror, or on to the new release.
func (h *killHost) recovers(back bool, after string) {
	h.t.Helper()
	if back {
		h.Must(`aptrepo stop`)
		defer h.Must(`aptrepo start`)
	} else {
		h.endsAs("B", h.new, after)
	}
	h.endsAs("A", h.old, after)
	h.Must(`echo '# again' >>/root/B/manifest.yaml`)
}

// scripts lists the maintainer scripts that a converge runs.
func (h *killHost) scripts(release string) []string {
	h.t.Helper()
	h.hook("*", `echo "$1 $2 $3 $4*" >>/root/scripts`)
	h.killed(release)
	return strings.Split(h.Must(`cat /root/scripts; rm /root/scripts`), "\n")
}

// killDpkgAt has dpkg killed, with all else, just before the nth time that it renames a file while it runs with the given action.
func (h *killHost) killDpkgAt(action string, n int) {
	h.t.Helper()
	h.Write("/usr/local/bin/dpkg", fmt.Sprintf(`#!/bin/sh
[ -e /root/armed ] || exec /usr/bin/dpkg "$@"
case " $* " in *" %s "*) ;; *) exec /usr/bin/dpkg "$@";; esac
strace -qq -o /dev/null -e trace=/^rename -e inject=/^rename:signal=KILL:when=%d /usr/bin/dpkg "$@"
status=$?
[ $status = 137 ] || exit $status
rm /root/armed
%s
`, action, n, killAll))
	h.Write("/etc/apt/apt.conf.d/wrap", `Dir::Bin::dpkg "/usr/local/bin/dpkg";`)
	h.Must(`touch /root/armed`)
}

func (h *killHost) unwrapDpkg() { h.Must(`rm -f /root/armed`) }

func TestAKillInsideDpkgIsUndone(t *testing.T) {
	t.Parallel()
	h := bootForKills(t)
	h.hook("demo-app 2.0 postinst*", killAll)
	h.killed("B")
	h.Want("half-configured", `dpkg-query -W -f '${db:Status-Status}' demo-app`)
	h.recovers(true, "a kill in postinst")

	// dpkg has swapped some of the package's files, and not others.
	h.killDpkgAt("--unpack", 1)
	h.Must(`sed -i 's,-e trace,-P /usr/share/demo-app/version.dpkg-new &,' /usr/local/bin/dpkg`)
	h.killed("B")
	h.Want("half-installed 1.0 two", `echo $(dpkg-query -W -f '${db:Status-Status}' demo-app) $(cd /usr/share/demo-app; cat version only-2)`)
	h.recovers(true, "a kill in the unpack")

	// With no systemd to end them, dpkg and a script that hangs outlive holdfast.
	h.hook("demo-helper 1.0 preinst*", `touch /root/killed; kill -9 "$(cat /root/pid)"; exec sleep 6543`)
	h.killed("B")
	h.Wait(`pgrep -xf 'sleep 6543'`)
	h.recovers(false, "a kill of holdfast alone")
	h.Must(`! pgrep -xf 'sleep 6543'`)
}

// eachDirection runs a test for the upgrade to B, and for the rollback from it. from brings the host to where the converge starts.
func eachDirection(t *testing.T, test func(h *killHost, from func(), to string)) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	for name, to := range map[string]string{"upgrade": "B", "rollback": "A"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := bootForKills(t)
			test(h, func() {
				if to == "A" {
					h.applies("B", upgradeChanges)
				}
			}, to)
		})
	}
}

func TestPackageFaultsAKillInEachMaintainerScript(t *testing.T) {
	eachDirection(t, func(h *killHost, from func(), to string) {
		from()
		scripts := h.scripts(to)
		h.reset()
		for _, script := range scripts {
			for _, back := range []bool{true, false} {
				from()
				if h.hook(script, killAll); !h.killed(to) {
					h.t.Fatalf("%s did not run", script)
				}
				h.recovers(back, "a kill in "+script)
			}
		}
		h.t.Logf("killed in %d scripts", len(scripts))
	})
}

func TestPackageFaultsAKillAtEachRenameOfDpkg(t *testing.T) {
	eachDirection(t, func(h *killHost, from func(), to string) {
		for _, action := range []string{"--remove", "--unpack", "--configure"} {
			n := 1
			for ; ; n++ {
				from()
				if h.killDpkgAt(action, n); !h.killed(to) {
					break
				}
				h.recovers(n%4 != 0, fmt.Sprintf("a kill at rename %d of dpkg %s", n, action))
			}
			h.unwrapDpkg()
			h.reset()
			if h.t.Logf("killed dpkg %s at %d renames", action, n-1); n == 1 {
				h.t.Error("that is none")
			}
		}
	})
}

func TestPackageFaultsAKillAtEachStepOfHoldfast(t *testing.T) {
	eachDirection(t, func(h *killHost, from func(), to string) {
		n := 1
		for ; ; n++ {
			h.Must(`rm -rf /var/lib/holdfast/packages/debs`)
			if from(); !h.killed(to, "HOLDFAST_FAULT_LOG=/root/steps", fmt.Sprintf("HOLDFAST_FAULT=%d:kill", n)) {
				break
			}
			h.recovers(n%4 != 0, "a kill before "+h.Must(`tail -n 1 /root/steps`))
		}
		if h.t.Logf("killed at %d steps", n-1); n == 1 {
			h.t.Error("that is none")
		}
	})
}
