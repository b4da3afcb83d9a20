//go:build integration

package integration

import (
	"testing"

	"holdfast/internal/testkit"
)

// allowRehearsals lets holdfast test run on a test host, where systemd is outside its containers. The host has
// no mirror, so it gets a cache in which this machine has rehearsed a release with nginx.
func (h *Host) allowRehearsals() {
	h.t.Helper()
	testkit.Need(h.t, "systemd-nspawn")
	// An overlay cannot lie on the host's own.
	h.Must(`mkdir -p /var/cache/holdfast/test; mount -t tmpfs -o size=3g tmpfs /var/cache/holdfast/test`)
	testkit.Shell(h.t, `dpkg-deb -x "$2" "$1/root"; cp "$1"/root/usr/lib/holdfast/launcher "$1/root/usr/bin/holdfast-launcher"
		cp "$1/root/usr/lib/holdfast/rollback.sh" "$1/root/usr/bin"
		HOLDFAST_TEST_CACHE=$1/cache "$1/root/usr/bin/holdfast" test "$3" --only install --settle 0s
		tar -C "$1/cache" --exclude=./apt/*/var -c . | "$4" exec "$5" tar -C /var/cache/holdfast/test --numeric-owner -xp`,
		h.t.TempDir(), testkit.Deb(h.t, PackageVersion), testkit.Source("examples", "nginx"),
		testkit.Source("tests", "integration", "testhost"), h.Name)
	h.Copy(testkit.DebianPackages(h.t, "systemd-container", "libsystemd-shared", "slirp4netns", "libslirp0", "libglib2.0-0"), "/root/tools")
	// systemd-nspawn needs the library of its own version, and the host's systemd keeps to the one that it has.
	h.Must(`for deb in /root/tools/*.deb; do dpkg-deb -x "$deb" /opt/tools; done
		libraries=$(find /opt/tools -name '*.so*' -printf '%h:' | tr : '\n' | sort -u | tr '\n' :)
		for tool in systemd-nspawn slirp4netns; do
			printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec /opt/tools/usr/bin/%s "$@"\n' "${libraries%:}" $tool >/usr/local/bin/$tool
			chmod +x /usr/local/bin/$tool
		done
		mkdir -p /dev/net; mknod /dev/net/tun c 10 200`)
}

func TestRehearsalsWhereSystemdRuns(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	h := Boot(t)
	h.allowRehearsals()
	h.Must(`systemctl start nginx`)
	h.Dpkg(PackageVersion)
	followTutorial(t, h, true)

	// The host stands for the network: it has an address beyond loopback, at which nginx answers.
	h.Must(`ip address add 192.0.2.1/32 dev lo; echo tool >/var/www/html/tool; mkdir /root/fetch; cd /var/www/html; sha256sum tool >/root/fetch/sums`)
	h.Write("/root/fetch/manifest.yaml", `manifest_version: 1
surfaces:
  - {id: tool, kind: sync_verified, source: "http://192.0.2.1/tool", checksum_source: sums, out: /opt/tool}
  - {id: wall, kind: network_apply, applier: nftables, scope: inet app, content: "table inet app { chain in { tcp dport 7 drop; }; }"}`)
	h.Write("/root/verify", `#!/bin/bash
if (exec 3<>/dev/tcp/192.0.2.1/80); then test "$HOLDFAST_SCENARIO" != rollback; else test "$HOLDFAST_SCENARIO" = rollback; fi`)
	const machine = `nft list ruleset; ip -brief address; ip route; cut -d' ' -f5 /proc/self/mountinfo | grep -v ^/run/credentials | sort
		find /sys/fs/cgroup -name 'holdfast-test-*' -o -name payload; ls -A /var/cache/holdfast/test/runs; find /run -name '*nspawn*'`
	before := h.Must(machine)
	wantText(t, h.Must(`! holdfast test /root/fetch --settle 0s --only install`), "--network")
	// As a service, it is in a cgroup that systemd manages and has not delegated.
	out := h.Must(`systemd-run --quiet --pipe --wait --collect holdfast test /root/fetch --settle 0s --network --verify /root/verify`)
	wantText(t, out, "again      ok")
	h.Want(before, machine)
}
