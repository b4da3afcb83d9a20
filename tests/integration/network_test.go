//go:build integration

package integration

import "testing"

const (
	tableSurface = "- {id: a, kind: network_apply, applier: nftables, scope: inet app, template: t}"
	tableRules   = `table inet app {
	set seen { type ipv4_addr; flags dynamic; }
	chain input {
		type filter hook input priority 0;
		tcp dport 7 add @seen { ip saddr } counter
	}
}
`
)

func TestCountersAndDynamicSetsSurviveAConverge(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(tableSurface)
	h.converges(tableRules)
	h.Must(`! curl -s http://127.0.0.1:7/`)
	live := h.Must(`nft -a list table inet app`)
	wantText(t, live, "127.0.0.1", "counter packets 1 ")
	h.converges(tableRules)
	h.Want(live, `nft -a list table inet app`)

	// Neither rules that reach outside the table nor ones that nft rejects touch it.
	h.refuses("flush ruleset\n"+tableRules, "t:1", "outside the table")
	h.refuses("table inet app { chain input { nonsense; }; }\n", "nft refused")
	h.Want(live, `nft -a list table inet app`)
}

func TestBootUnitLoadsTheCommittedTableWithoutHoldfast(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`systemctl start nginx`)
	h.declare(tableSurface + "\nhealth: {timeout: 200ms, checks: [{id: web, tcp: '127.0.0.1:80', timeout: 1m}]}")
	h.converges("\ufefftable inet app {\r\n\tchain first {\r\n\t}\r\n}\r\n")
	h.converges(tableRules)
	committed := h.Must(`nft -s list table inet app`)
	h.refuses("table inet app { chain input { type filter hook input priority 0; tcp dport 80 reject; }; }\n", "health check web")
	h.Want(committed, `nft -s list table inet app`)

	// What a boot does: no rules, and then the units that sysinit.target wants.
	const unit = "holdfast-nftables-inet-app.service"
	h.Must(`mv /usr/bin/holdfast /root; systemd-analyze verify "$1"; systemctl stop "$1"; nft flush ruleset; systemctl start sysinit.target`, unit)
	h.Wait(`systemctl is-active "$1"`, unit)
	h.Want(committed, `nft -s list table inet app`)
	wantText(t, h.Must(`systemctl show -P Before "$1"`, unit), "network-pre.target")

	// Debian's own rules begin by flushing every table.
	h.Must(`systemctl start nftables`)
	for _, verb := range []string{"reload", "restart", "stop nftables; systemctl start"} {
		h.Must(`systemctl ` + verb + ` nftables; nft list table inet filter`)
		h.Wait(`[ "$(nft -s list table inet app)" = "$1" ]`, committed)
	}
	h.Must(`nft delete table inet filter`)

	h.Must(`mv /root/holdfast /usr/bin`)
	h.declare("")
	h.converges("")
	h.Want("", `nft list tables; find /etc/systemd /var/lib/holdfast -name '*inet-app*' ! -path '*/saved/*'`)
}

// Only net.* is a test host's own; the rest of /proc/sys is read-only there.
func TestSysctlIsSetRepairedUndoneAndRestored(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const live = `cd /proc/sys/net/ipv4; echo $(cat tcp_fin_timeout ip_local_port_range)`
	const settings = "net.ipv4.tcp_fin_timeout = 31\r\nnet/ipv4/ip_local_port_range = 20000  30000\r\n"
	original := h.Must(live)
	h.declare(`- {id: a, kind: network_apply, applier: sysctl, scope: net.ipv4, template: t}
health: {timeout: 200ms, checks: [{id: sane, command: '! grep -x 1 /proc/sys/net/ipv4/tcp_fin_timeout'}]}`)
	h.converges(settings)
	h.Want("31 20000 30000", live)
	h.Must(`holdfast plan --exit-code --from /src; echo 5 >/proc/sys/net/ipv4/tcp_fin_timeout`)
	h.converges(settings)
	h.Want("31 20000 30000", live)

	for text, says := range map[string]string{
		settings + "net.ipv4.tcp_fin_timeout = 1":                             "health check sane",
		"net.ipv4.tcp_fin_timeout = 2\nnet.ipv4.ip_local_port_range = many\n": "ip_local_port_range",
		settings + "net.core.somaxconn = 1":                                   "outside the scope",
		settings + "net.ipv4.no_such_key = 1":                                 "no_such_key",
	} {
		h.refuses(text, says)
		h.Want("31 20000 30000", live)
	}
	h.declare("")
	h.converges("")
	h.Want(original, live)
}

func TestSysctlsThatMoveEachOther(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const live = `cd /proc/sys/net/ipv4; echo $(cat ip_forward conf/lo/forwarding)`
	const loOff, loOn = "net.ipv4.conf.lo.forwarding = 0\n", "net.ipv4.conf.lo.forwarding = 1\n"
	const off, on = "net.ipv4.ip_forward = 0\n", "net.ipv4.ip_forward = 1\n"
	h.declare(`- {id: a, kind: network_apply, applier: sysctl, scope: net.ipv4, template: t, notify: [judge]}
actions: {judge: {verify: '! grep -q bad t'}}`)
	for _, order := range [][2]string{{on + loOff, off + loOn}, {loOff + on, loOn + off}} {
		h.converges(off + loOff)
		h.converges(order[0])
		h.Want("1 0", live)
		h.Must(`holdfast plan --exit-code --from /src`)
		h.refuses(order[1]+"# bad\n", "verify judge")
		h.Want("1 0", live)
	}
}

func TestWhatIsGoneFromTheKernelCanBeDropped(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`ip link add v0 type veth peer name v1; mkdir /src; echo 'net.ipv4.conf.v0.rp_filter = 2' >/src/settings`)
	h.declare(tableSurface + "\n- {id: b, kind: network_apply, applier: sysctl, scope: net.ipv4, template: settings}")
	h.converges(tableRules)
	h.Must(`ip link del v0; rm /usr/sbin/nft`)
	h.declare("")
	wantText(t, h.Must(`holdfast converge --from /src`), "inet app is no longer managed, and stays because nft")
	h.Must(`holdfast plan --exit-code --from /src`)
}
