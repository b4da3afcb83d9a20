//go:build integration

package integration

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// TestTheFleetServerHaltsBadReleasesOverTLS runs the server's package under its own unit, and two hosts beside it.
func TestTheFleetServerHaltsBadReleasesOverTLS(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "root", "ip", "nsenter")
	deb := testkit.FleetDeb(t, PackageVersion)
	f := &fleet{t: t, server: Boot(t), key: "release.key"}
	server := f.server
	server.Copy(testkit.Build(t, "holdfast/supervisor"), "/usr/local/bin/holdfast")
	server.Copy(deb, "/root/fleet.deb")
	_, chain, key := testkit.Certificate(t, "10.77.0.1")
	server.WriteTree("/etc/holdfast-fleet", map[string]string{"tls.pem": chain, "tls.key": key})
	server.Must(`ip link add br0 type bridge; ip address add 10.77.0.1/24 dev br0; ip link set br0 up
		dpkg --force-unsafe-io -i /root/fleet.deb; holdfast release keygen /root/release --no-password
		cd /etc/holdfast-fleet; cp /root/release.pub .; chgrp holdfast-fleet tls.key; chmod 640 tls.key
		echo 'OPTIONS="--feed /srv/feed --listen :443 --tls-cert /etc/holdfast-fleet/tls.pem --tls-key /etc/holdfast-fleet/tls.key"' >/etc/default/holdfast-fleet
		systemctl restart holdfast-fleet`)
	server.Wait(`curl -fsS --cacert /etc/holdfast-fleet/tls.pem https://10.77.0.1/healthz`)
	server.Want("holdfast-fleet", `ps -o user:20= -p "$(systemctl show -P MainPID holdfast-fleet)"`)
	const rules = "/usr/share/holdfast-fleet/prometheus/holdfast-fleet.rules"
	server.Copy(testkit.Source("packaging", "fleet", "holdfast-fleet.rules_test.yml"), rules+"_test.yml")
	server.Must(`promtool test rules "$1_test.yml"; rm "$1_test.yml"`, rules)
	server.Must(`systemd-analyze security --threshold=20 holdfast-fleet.service`)
	manage := func(args ...string) (string, int) {
		return server.Run(`holdfast-fleet "$@" --data /var/lib/holdfast-fleet`, args...)
	}
	release := func(directives, surfaces string) map[string]string {
		source := appRelease(directives, surfaces)
		source["manifest.yaml"] += "health: {timeout: 3s, checks: [{id: web, http: 'http://127.0.0.1:8080/', timeout: 1m}]}\n"
		return source
	}
	f.publish("1", release("", ""))

	for i, labels := range []string{"canary=true", "from=image"} {
		h, port := Boot(t), "port"+strconv.Itoa(i)
		f.hosts = append(f.hosts, h)
		link := exec.Command("nsenter", "-t", server.PID(), "--net", "ip", "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", h.PID())
		if out, err := link.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		server.Must(`ip link set "$1" master br0 up`, port)
		h.Must(`ip address add "$1/24" dev eth0; ip link set eth0 up; systemctl start nginx`, fleetAddress(i))
		h.awaitReloads()
		invitation, _ := manage("invite", "--url", "https://10.77.0.1", "--label", labels)
		if i == 0 {
			h.Install()
			h.Must(`echo "$1" | holdfast enrol -`, invitation)
		} else {
			h.Write("/etc/holdfast/invitation", invitation)
			h.Install()
			h.Wait(`test ! -e /etc/holdfast/invitation`)
		}
		h.Write("/etc/holdfast/config.yaml", "settle: 200ms\nfeed: {interval: 500ms}\n")
	}
	f.runs("1", f.hosts...)
	canary, other := f.hosts[0], f.hosts[1]
	server.Wait(`[ "$(holdfast-fleet hosts --data /var/lib/holdfast-fleet --version 1 --state good | wc -l)" = 3 ]`)
	// The server has what dpkg itself lists, and the host's real address.
	const data = " --data /var/lib/holdfast-fleet"
	server.Wait(`[ "$(holdfast-fleet hosts --packages-unknown` + data + ` | wc -l)" = 1 ]`)
	installed := other.Must(`dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | LC_ALL=C sort -u`)
	server.Want(installed, `holdfast-fleet packages --label from=image`+data)
	nginx := "nginx=" + other.Must(`dpkg-query -W -f '${Version}' nginx`)
	server.Must(`holdfast-fleet hosts --search "$1" --package "$2" --json`+data+` | grep '"from": "image"'`, fleetAddress(1), nginx)
	halts := func(version, why string) {
		t.Helper()
		if out, status := manage("rollouts", "--wait", version); status != 1 || !strings.Contains(out, why) {
			t.Fatalf("want %s to halt for %q, got exit status %d:\n%s", version, why, status, out)
		}
		other.Wait(`holdfast update | grep 'rollout is halted'`)
		other.Must(`test ! -e "/usr/lib/holdfast/versions/$1"; test ! -e "/var/lib/holdfast/failed/$1"`, version)
	}

	f.publish("2", release("server { listen 8080 default_server; server_name broken; return 500; }", ""), "--waves", "1,100%", "--bake", "0s")
	halts("2", "health check web")
	f.runs("1", canary)

	// This release takes the network down. Its undo does not bring that back.
	silencing := release("", "  - {id: net, kind: render_from_state, template: site.tpl, out: /etc/net.conf, notify: [cut]}\n")
	silencing["manifest.yaml"] = strings.Replace(silencing["manifest.yaml"], "actions:\n",
		"actions:\n  cut: {run: 'test -e /run/repaired || { ip link set eth0 down; }'}\n", 1)
	f.publish("3", silencing, "--waves", "1,100%", "--bake", "0s")
	// The deadline also bounds the download and the delivery, so it is shortened only after those.
	canary.Wait(`ip -brief link show eth0 | grep DOWN`)
	f.release("publish", "3.tar.gz", "--waves", "1,100%", "--bake", "0s", "--deadline", "5s")
	halts("3", "silent for 5s")

	// The halt outlasts the server. Then someone brings the canary back, and the fix reaches both.
	server.Must(`systemctl restart holdfast-fleet`)
	canary.Must(`touch /run/repaired; ip link set eth0 up`)
	halts("3", "silent for 5s")
	f.publish("4", release("", ""), "--waves", "1,100%", "--bake", "1s")
	if out, status := manage("rollouts", "--wait", "4"); status != 0 {
		t.Fatal(out)
	}
	f.runs("4", f.hosts...)
	server.Must(`dpkg -P holdfast-fleet; test -s /var/lib/holdfast-fleet/fleet.db; ! pgrep -x holdfast-fleet`)
}
