//go:build integration

package integration

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// laterPackage has an epoch, whose colon no version's name may hold.
const laterPackage = "1:1.1.0-1"

// runsProgram waits until a program of this package version is known-good and running, and names its version.
func (s nginxSite) runsProgram(packageVersion string) string {
	s.t.Helper()
	s.Wait(`"/usr/lib/holdfast/versions/$(cat /var/lib/holdfast/known-good)/holdfast" version | grep -Fx "holdfast $1"`, packageVersion)
	version := s.Marker("known-good")
	s.runs(version)
	return version
}

func TestDebUpgradeReinstallDowngrade(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	const stillApplies = `grep -q 'release A' /var/www/site/index.html`

	s.Dpkg(laterPackage)
	later := s.runsProgram(laterPackage)
	s.Want("A", `cat /var/lib/holdfast/previous-good; test -x /usr/lib/holdfast/versions/A/holdfast`)
	s.Must(`rm /var/www/site/index.html`)
	s.Wait(stillApplies)

	const state = `ls /usr/lib/holdfast/versions; cat /var/lib/holdfast/*-good; systemctl show -P MainPID holdfast`
	before := s.Must(state)
	s.Dpkg(laterPackage)
	s.Want(before, state)

	s.Dpkg(PackageVersion)
	s.runsProgram(PackageVersion)
	s.Want(later, `cat /var/lib/holdfast/previous-good; test -x "/usr/lib/holdfast/versions/$1/holdfast"`, later)
	s.Must(`rm /var/www/site/index.html`)
	s.Wait(stillApplies)
	s.Want("", `ls /var/lib/holdfast/failed 2>/dev/null || true`)
}

func TestDebReinstallRecoversAHostThatDoesNotStart(t *testing.T) {
	t.Parallel()
	s := bootSite(t)
	s.Must(`systemctl stop holdfast; cd /usr/lib/holdfast
		echo damaged | tee /usr/bin/holdfast launcher rollback.sh versions/*/holdfast /var/www/site/index.html
		! systemctl start holdfast`)
	s.Dpkg(PackageVersion)
	s.serves("A")
	s.runsProgram(PackageVersion)
	s.upgrade("B")
}

func TestDebRemoveAndPurge(t *testing.T) {
	t.Parallel()
	s := nginxSite{Boot(t)}
	s.WriteTree("/", map[string]string{
		"etc/holdfast/state.env":            "KEPT=yes\n",
		"etc/holdfast/secrets/TOKEN":        "kept\n",
		"etc/holdfast/overrides/unused.txt": "kept\n",
		"var/www/site/index.html":           "from before holdfast\n",
	})
	s.Must(`chmod 600 /etc/holdfast/secrets/TOKEN`)
	s.Install()
	s.offer("A", `echo 'table inet site { chain input { type filter hook input priority 0; }; }' >rules.nft
		sed -i 's/^surfaces:/&\n  - {id: firewall, kind: network_apply, applier: nftables, scope: inet site, template: rules.nft}/' manifest.yaml`, "--wait")
	s.runs("A")
	const operators = `find /etc/holdfast /var/lib/holdfast/nftables -type f | sort | xargs sha256sum; nft list table inet site`
	before := s.Must(operators)

	s.Must(`dpkg -r holdfast; ! pgrep -x holdfast`)
	s.Must(`test ! -e /usr/bin/holdfast; test -x /usr/lib/holdfast/versions/A/holdfast`)
	s.serves("A")
	s.Want(before, operators)

	s.Dpkg(PackageVersion)
	s.runs("A")
	s.Want("enabled", `systemctl is-enabled holdfast`)

	wantText(t, s.Must(`dpkg -P holdfast`), "kept state.env, secrets and overrides in /etc/holdfast", "kept saved files")
	s.Must(`test ! -e /usr/lib/holdfast; test ! -L /etc/systemd/system/multi-user.target.wants/holdfast.service`)
	for _, marker := range []string{"known-good", "previous-good", "last-started", "start-attempts"} {
		s.Must(`test ! -e "/var/lib/holdfast/$1"`, marker)
	}
	s.Must(`grep -rq 'from before holdfast' /var/lib/holdfast`)
	s.serves("A")
	s.Want(before, operators)

	// The record outlived the purge, so dropping the page still brings back the original.
	s.Install()
	s.Write("/root/empty/manifest.yaml", "manifest_version: 1\nsurfaces: []\n")
	s.Want("from before holdfast", `holdfast deliver /root/empty --version empty --wait >/dev/null; cat /var/www/site/index.html`)
}

func TestDebInstallsInAChroot(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Copy(testkit.Deb(t, PackageVersion), "/root/holdfast.deb")
	// A plain bind mount shows the root without /proc, /dev or a running systemd.
	out := h.Must(`unshare -m sh -ec 'mount --bind / /mnt; touch /mnt/dev/null; chroot /mnt dpkg --force-unsafe-io -i /root/holdfast.deb'`)
	if strings.Contains(out, "not delivered") {
		t.Error(out)
	}
	h.Want("1\nenabled", `ls /usr/lib/holdfast/versions | wc -l; ! pgrep -x holdfast || exit; systemctl is-enabled holdfast`)
	h.Settle(0)
	h.Must(`systemctl daemon-reload; systemctl start holdfast`)
	nginxSite{h}.runsProgram(PackageVersion)
}
