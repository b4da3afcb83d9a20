//go:build integration

package vm

import (
	"testing"

	"holdfast/internal/testkit"
)

// TestKernelParametersFirewallsAndSettings follows one machine, since each boot is slow.
func TestKernelParametersFirewallsAndSettings(t *testing.T) {
	t.Parallel()
	m, work := newMachine(t), t.TempDir()
	m.bootWith(stockParameters)
	holdfast := func(script string, args ...string) {
		testkit.Shell(t, `cd "$1"; PATH=${2%/*}:$PATH; feed=$3/feed; shift 3; `+script, append([]string{work, testkit.Build(t, "holdfast/supervisor"), m.served}, args...)...)
	}
	publish := func(version, surfaces string) {
		testkit.WriteTree(t, work+"/"+version, map[string]string{
			"manifest.yaml": "manifest_version: 1\nactions: {boot: {reboot: true}}\nsurfaces:\n" + surfaces,
			"cmdline":       stockParameters + " panic=17\n",
			"dirty":         "vm.dirty_bytes = 33554432\n",
			"rules":         "table inet shut {\n chain out { type filter hook output priority 0; oifname eth0 drop; }\n}\n",
		})
		holdfast(`holdfast release build "$1" --version "$1" --key key.key -o "$1.tar.gz"; holdfast release publish "$1.tar.gz" --feed "$feed" --key key.key`, version)
	}
	holdfast(`holdfast release keygen --no-password key; mkdir keys; cp key.pub keys`)
	m.put(work+"/keys", "/etc/holdfast/keys")
	const settings = `cat /proc/sys/vm/dirty_bytes /proc/sys/vm/dirty_ratio | xargs`
	before := m.must(settings)

	publish("A", "  - {id: dirty, kind: network_apply, applier: sysctl, scope: vm, template: dirty}\n")
	m.install("settle: 2s\nfeed: {url: '" + outside + "/feed', interval: 5s}\n")
	m.await(`grep -qx A /var/lib/holdfast/known-good`)
	m.want("33554432 0", settings)

	publish("B", "")
	m.await(`grep -qx B /var/lib/holdfast/known-good`)
	m.want(before, settings)

	const cmdline = "  - {id: cmdline, kind: render_from_state, template: cmdline, out: /boot/cmdline.txt, notify: [boot]}\n"
	publish("C", cmdline)
	m.await(`grep -qx C /var/lib/holdfast/known-good`)
	if m.want("17", `cat /proc/sys/kernel/panic`); m.boots != 2 {
		t.Fatalf("the machine has booted %d times, want 2", m.boots)
	}

	// Only the next boot loads these rules.
	publish("D", cmdline+`  - {id: rules, kind: render_from_state, template: rules, out: /etc/nftables.conf, notify: [boot]}
  - {id: at-boot, kind: link, out: /etc/systemd/system/sysinit.target.wants/nftables.service, target: /lib/systemd/system/nftables.service}
`)
	m.await(`test -e /var/lib/holdfast/failed/D && busybox timeout 10 busybox wget -qO /dev/null ` + outside + `/feed/stable.index`)
	m.want("C\n17", `nft list ruleset; cat /var/lib/holdfast/known-good /proc/sys/kernel/panic`)
	if m.boots != 4 {
		t.Fatalf("the machine has booted %d times, want 4", m.boots)
	}
}
