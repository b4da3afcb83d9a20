//go:build integration

package integration

import (
	"fmt"
	"testing"
)

const judge = "\nactions: {judge: {verify: '! grep -q bad t'}}"

func TestDeclaredElementsOfDynamicSetsCount(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare("- {id: a, kind: network_apply, applier: nftables, scope: inet app, template: t, notify: [judge]}" + judge)
	const list = `nft -s list table inet app`
	for _, flags := range []string{"timeout", "dynamic", "interval, timeout"} {
		rules := func(elements string) string {
			return fmt.Sprintf("table inet app {\n set admins { type ipv4_addr; flags %s; elements = { %s } }\n}\n", flags, elements)
		}
		good := rules("127.0.0.1, 127.0.0.3, 127.0.0.5")
		h.converges(good)
		declared := h.Must(list)
		h.Must(`nft add element inet app admins '{ 127.0.0.9 }'; holdfast plan --exit-code --from /src`)
		added := h.Must(list)
		h.refuses(rules("127.0.0.2")+"# bad\n", "verify judge")
		h.Want(added, list)

		h.Must(`nft delete element inet app admins '{ 127.0.0.3 }'`)
		h.converges(good)
		h.Want(declared, list)
	}
}

// netSettings prints every network setting that can be written.
const netSettings = `find /proc/sys/net -type f -perm -600 | sort | xargs grep -s '' || true`

func TestKernelSettingsGoBackWithAllThatTheyMoved(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`ip link add v0 type veth peer name v1; cd /proc/sys/net/ipv4
		echo 0 >ip_forward; echo 0 >conf/all/accept_redirects; echo 1 >conf/v0/forwarding; echo 1 >../ipv6/conf/v1/forwarding`)
	h.declare("- {id: a, kind: network_apply, applier: sysctl, scope: net, template: t, notify: [judge]}" + judge)
	const ports, start = "net.ipv4.ip_local_port_range = 1000 60000\n", "net.ipv4.ip_unprivileged_port_start = 80\n"
	before := h.Must(netSettings)
	for _, settings := range []string{
		"net.ipv4.ip_forward = 1\n", "net.ipv6.conf.all.forwarding = 1\nnet.ipv4.neigh.v0.retrans_time_ms = 2000\n",
		ports + start, start + ports, "net.ipv4.route.flush = 1\n",
	} {
		h.refuses(settings+"# bad\n", "verify judge")
		h.Want(before, netSettings)
		// A release that drops them, or declares the old value, is how a rollback comes.
		for _, back := range []string{"", "net.ipv4.ip_forward = 0\n"} {
			h.converges(settings)
			h.Must(`holdfast plan --exit-code --from /src`)
			h.converges(back)
			h.Want(before, netSettings)
		}
	}
}

func TestAnOldValueThatTheKernelRefusesBlocksNothing(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	// Once the range starts at 1000, the kernel refuses the old start of 1024.
	const lower, start = `echo 1000 60999 >/proc/sys/net/ipv4/ip_local_port_range`, "net.ipv4.ip_unprivileged_port_start = 80\n"
	const surface = "- {id: a, kind: network_apply, applier: sysctl, scope: net, template: t, notify: [a]}\nactions: {a: {run: '" + lower
	h.declare(surface + "; false'}}")
	h.refuses(start, "did not go back")
	h.Must(`cd /proc/sys/net/ipv4; echo 32768 60999 >ip_local_port_range; echo 1024 >ip_unprivileged_port_start`)
	h.declare(surface + "'}}")
	h.converges(start)
	h.declare(fileSurface + "out: /etc/fix}")
	wantText(t, h.Must(`holdfast converge --from /src`), "did not go back")
	h.Must(`test -e /etc/fix; holdfast plan --exit-code --from /src`)
}

func TestSystemdAnalyzeJudgesAStagedUnit(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(fileSurface + `out: /etc/systemd/system/ok.service, validate: 'systemd-analyze verify "$HOLDFAST_CANDIDATE"'}`)
	h.converges("[Service]\nExecStart=/bin/sleep 9\n")
	h.refuses("[Service]\nExecStart=/no/such/program\n", "validate refused", "/no/such/program")
}
