//go:build integration

package integration

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// tillRelease has a service that writes what it was given, and that from release 2 on needs a printer.
func tillRelease(version string) map[string]string {
	return map[string]string{
		"manifest.yaml": `manifest_version: 1
release_tag: "@RELEASE_TAG@"
values: {SHIPPED: {encrypted: secrets/SHIPPED.age}}
actions: {till: {restart_unit: till.service}}
surfaces:
  - {id: env, kind: render_from_state, template: env.tpl, out: /etc/till.env, secret_surface: true, notify: [till]}
  - {id: unit, kind: render_from_state, template: unit.tpl, out: /etc/systemd/system/till.service, enable_unit: till.service}
  - {id: program, kind: render_from_state, template: till.tpl, out: /srv/till, notify: [till]}
health: {timeout: 3s, checks: [{id: till, command: 'test -s /run/till/open'}]}
`,
		"env.tpl": "SITE={{SITE}}\nLANE={{LANE}}\nTOKEN={{TOKEN}}\nSHIPPED={{SHIPPED}}\n",
		"unit.tpl": "[Unit]\nStartLimitIntervalSec=0\n[Service]\nEnvironmentFile=/etc/till.env\nRuntimeDirectory=till\nExecStart=/bin/sh /srv/till\n" +
			"[Install]\nWantedBy=multi-user.target\n",
		"till.tpl": fmt.Sprintf(`[ "$LANE" -gt 0 ] || { echo "there is no such lane"; exit 1; }
[ %s = 1 ] || [ -e /run/printer ] || { echo "the printer does not answer to $TOKEN"; exit 1; }
echo "{{RELEASE_TAG}} $SITE $LANE $TOKEN $SHIPPED" >/run/till/open
exec sleep infinity
`, version),
	}
}

// TestABoxIsSetUpAndMendedWithNoLogin only looks at the box once it has booted, and plugs its printer in.
// The operator's commands reach the server over TLS too.
func TestABoxIsSetUpAndMendedWithNoLogin(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "root", "ip", "nsenter")
	f := &fleet{t: t, server: Boot(t), key: "release.key"}
	server := f.server
	server.Copy(testkit.Build(t, "holdfast/supervisor"), "/usr/local/bin/holdfast")
	server.Copy(testkit.Build(t, "holdfast/fleet"), "/usr/local/bin/holdfast-fleet")
	ca, chain, key := testkit.Certificate(t, "10.77.0.1")
	server.WriteTree("/root/tls", map[string]string{"ca.pem": ca, "chain.pem": chain, "key.pem": key})
	server.Must(`cd /root; ip link add br0 type bridge; ip address add 10.77.0.1/24 dev br0; ip link set br0 up
		holdfast release keygen --no-password; holdfast --root admin identity >.age-recipients
		systemd-run -p Type=notify --same-dir holdfast-fleet serve --data data --feed /srv/feed --key release.pub \
			--listen :443 --tls-cert tls/chain.pem --tls-key tls/key.pem
		holdfast-fleet token create --data data --role operator >token; echo a-private-token >secret`)
	const remote = `cd /root; HOLDFAST_FLEET_TOKEN=$(cat token) holdfast-fleet "$@" --server https://10.77.0.1 --ca tls/ca.pem`
	operate := func(status int, words, command string) string {
		t.Helper()
		out, got := server.Run(remote+" <secret 2>&1", strings.Fields(command)...)
		if got != status || !strings.Contains(out, words) {
			t.Fatalf("%s: want exit status %d and %q, got %d:\n%s", command, status, words, got, out)
		}
		return out
	}
	reports := func(words string) {
		t.Helper()
		server.Wait(remote+" | grep -E '"+words+"'", "hosts")
	}
	publish := func(version string, flags ...string) {
		server.Must(`cd /root; echo shipped-secret | holdfast secret set "$1/secrets/SHIPPED.age"`, version)
		f.publish(version, tillRelease(version), flags...)
	}
	publish("1")

	box := Boot(t)
	link := exec.Command("nsenter", "-t", server.PID(), "--net", "ip", "link", "add", "port", "type", "veth", "peer", "name", "eth0", "netns", box.PID())
	if out, err := link.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	server.Must(`ip link set port master br0 up`)
	box.Must(`ip address add 10.77.0.2/24 dev eth0; ip link set eth0 up
		if [ -d /sys/class/dmi ]; then top=/sys/class/dmi file=id/product_serial; else top=/sys/firmware file=devicetree/base/serial-number; fi
		mount -t tmpfs firmware $top; mkdir -p "$top/${file%/*}"; echo SN-4471 >$top/$file`)
	box.Write("/etc/holdfast/invitation", operate(0, "", "invite --url https://10.77.0.1 --uses 300 --set SITE=faro"))
	box.Write("/etc/holdfast/config.yaml", "settle: 200ms\nfeed: {interval: 500ms}\n")
	box.Dpkg(PackageVersion)
	serves := func(version string) {
		t.Helper()
		box.WaitMarker("known-good", version)
		box.WaitFor(version+" faro 7 a-private-token shipped-secret", `cat /run/till/open`)
		reports("till-7 .* " + version + " +good")
	}

	reports(" 1 +blocked")
	found := strings.Split(operate(0, "blocked", "hosts --search SN-4471"), "\n")[1]
	operate(0, "", "rename "+strings.Fields(found)[0]+" till-7")
	operate(0, "", "label till-7 customer=acme")
	const signed = " --key release.key --wait"
	operate(0, "done", "grant till-7 admin/etc/holdfast/identities/host.key"+signed)
	operate(0, "done", "set --label customer=acme LANE=7 --secret TOKEN"+signed)
	serves("1")
	operate(1, "the change was undone", "set till-7 LANE=0"+signed)
	operate(0, "there is no such lane", "why till-7"+signed)
	serves("1")

	publish("2", "--waves", "1,100%")
	operate(1, "has halted", "rollouts --wait 2")
	serves("1")
	if shown := operate(0, "2 failed", "host till-7"); strings.Contains(shown, "printer") {
		t.Fatalf("the service's log left the box unasked:\n%s", shown)
	}
	operate(0, "the printer does not answer to [hidden]", "why till-7"+signed)
	box.Must(`touch /run/printer`)
	operate(0, "", "resume 2")
	operate(0, "forgot that 2 failed", "retry till-7 --wait")
	serves("2")
	operate(0, "complete", "rollouts --wait 2")
	operate(0, "rolled back from 2 to 1", "rollback till-7"+signed)
	serves("1")

	operate(0, "done", "hold till-7 --wait")
	publish("3", "--waves", "100%", "--channel", "acme")
	operate(0, "done", "move till-7 --channel acme"+signed)
	box.Wait(`holdfast status | grep 'version 3'`)
	box.Must(`test ! -e /usr/lib/holdfast/versions/3`)
	operate(0, "done", "unhold till-7 --wait")
	serves("3")
	server.Must(`! grep -rqa a-private-token /root/data`)
	operate(0, "secrets/SHIPPED.age", "forget till-7")
}
