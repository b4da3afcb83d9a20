//go:build integration

package integration

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// runLocally runs a script in the repository, outside any test host.
func runLocally(t *testing.T, script string, args ...string) {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = testkit.Source(), append(os.Environ(), "MAKEFLAGS=")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// bootWithBuild boots a host that has, in /root/bin, what `make build` leaves.
func bootWithBuild(t *testing.T) nginxSite {
	t.Helper()
	s, bin := nginxSite{Boot(t)}, t.TempDir()
	runLocally(t, `make build-host BIN="$1" VERSION="$2"`, bin, PackageVersion)
	s.Copy(bin, "/root/bin")
	s.Settle(200 * time.Millisecond)
	return s
}

func TestServiceInstallUpgradesAndRollsBack(t *testing.T) {
	t.Parallel()
	s := bootWithBuild(t)
	s.Must(`/root/bin/holdfast service install`)
	s.runsProgram(PackageVersion)
	s.Want("enabled", `systemctl is-enabled holdfast`)
	s.upgrade("A")
	s.offer("crashes", "", "--program", s.fakeProgram("exit 1"))
	s.leaves("crashes")
	s.offer("unhealthy", editUnhealthy)
	s.leaves("unhealthy")

	// Installing another build is an upgrade that keeps the release.
	s.Copy(testkit.Build(t, "holdfast/supervisor"), "/root/bin/holdfast")
	s.Must(`/root/bin/holdfast service install; rm /var/www/site/index.html`)
	s.runsProgram("dev")
	s.serves("A")

	s.Must(`holdfast service uninstall; ! pgrep -x holdfast`)
	s.Want("", `find /usr/bin /usr/sbin /usr/share /etc/systemd -name '*holdfast*'`)
	s.serves("A")

	// The package takes over from an installation that is still there, too.
	s.Must(`/root/bin/holdfast service install`)
	s.Dpkg(PackageVersion)
	s.Want("enabled", `test ! -e /etc/systemd/system/holdfast.service; test -e /etc/systemd/system/multi-user.target.wants/holdfast.service; systemctl is-enabled holdfast`)
	for _, command := range []string{"install", "uninstall"} {
		wantText(t, s.Must(`! holdfast service "$1"`, command), "dpkg owns its files")
	}
	s.runsProgram(PackageVersion)
}

// bootWithInnerHost adds a host without systemd, in which the command `inner` runs others.
func bootWithInnerHost(t *testing.T) nginxSite {
	if onDebian13() {
		t.Skip("a test host of Debian 13 has no OpenRC, which conflicts with systemd there")
	}
	s := bootWithBuild(t)
	// The inner host has a shell for its init, and an empty /run.
	s.Write("/root/init", "#!/bin/sh\nmount -t tmpfs tmpfs /run\nmount -t tmpfs tmpfs /sys/fs/cgroup\ntouch /root/booted\nwhile :; do sleep 1; done\n")
	s.Write("/usr/local/bin/inner", "#!/bin/sh\nexec nsenter -m -p -t \"$(pgrep -P \"$(systemctl show -P MainPID inner)\")\" \"$@\"\n")
	s.Must(`systemd-run -u inner -p KillSignal=SIGKILL unshare --mount --pid --fork --mount-proc /root/init`)
	s.Wait(`test -e /root/booted`)
	return s
}

func TestServiceInstallWithoutSystemd(t *testing.T) {
	t.Parallel()
	s := bootWithInnerHost(t)

	out := s.Must(`mv /sbin/openrc-init /root; ! inner /root/bin/holdfast service install`)
	wantText(t, out, "SysV init never starts a service again")
	s.Must(`test ! -e /usr/bin/holdfast; test ! -e /usr/lib/holdfast; mv /root/openrc-init /sbin`)

	// This is the state in which OpenRC's boot leaves a host, without the boot scripts' work on real hardware.
	s.Must(`rm /etc/runlevels/*/*; inner sh -ec 'mkdir /run/openrc; touch /run/openrc/softlevel; openrc default'`)
	s.Must(`inner /root/bin/holdfast service install; test -L /etc/runlevels/default/holdfast`)
	s.Wait(`test -s /var/lib/holdfast/known-good`)
	s.WriteTree("/root/release", map[string]string{
		"manifest.yaml": "manifest_version: 1\nrelease_tag: '@RELEASE_TAG@'\nsurfaces: [{id: tag, kind: render_from_state, template: tag.tpl, out: /etc/tag}]\n",
		"tag.tpl":       "{{RELEASE_TAG}}\n",
	})
	s.Must(`inner holdfast deliver /root/release --version A --wait`)
	s.Must(`inner holdfast deliver /root/release --version B --program "$1"`, s.fakeProgram("exit 1"))
	s.Wait(`cd /var/lib/holdfast; test -s failed/B; grep -x A last-started; grep -x 0 start-attempts`)
	s.Want("A", `cat /etc/tag`)
	s.Want("C", `inner holdfast deliver /root/release --version C --wait >/dev/null; cat /etc/tag`)

	s.Must(`inner holdfast service uninstall`)
	s.Wait(`! pgrep -x holdfast`)
	s.Must(`test ! -e /etc/init.d/holdfast; test ! -L /etc/runlevels/default/holdfast`)
}
