//go:build integration

package integration

import (
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

const edgeSecret = "it's a $ecret"

// bootEdge returns a host that runs examples/edge as version 1, with its source in /src.
func bootEdge(t *testing.T) *Host {
	t.Helper()
	h := Boot(t)
	h.Install()
	h.Copy(testkit.Source("examples", "edge"), "/src")
	h.Write("/etc/caddy/conf.d/own.caddy", ":8081 {\n\trespond \"the operator's own\"\n}\n")
	h.Must(`install -D -m 600 /dev/null /etc/holdfast/secrets/APP_TOKEN; echo "$1" >/etc/holdfast/secrets/APP_TOKEN`, edgeSecret)
	h.Must(`nft 'table inet other { chain input { type filter hook input priority 10; tcp dport 7 drop; }; }'`)
	h.Must(`holdfast set DOMAIN=edge.example.org; holdfast deliver /src --version 1 --wait`)
	return h
}

func TestEdgeConvergesFromBareToServing(t *testing.T) {
	t.Parallel()
	h := bootEdge(t)
	wantText(t, h.Must(`curl -fsSi http://127.0.0.1/`), "X-Site: edge.example.org", "Served from the edge.")
	h.Want("the operator's own", `curl -fsS http://127.0.0.1:8081/`)
	h.Want("APP_TOKEN="+edgeSecret, `grep -z ^APP_TOKEN= "/proc/$(systemctl show -P MainPID edge-app)/environ" | tr -d '\0'`)
	h.Want("600", `stat -c %a /etc/edge/app.env`)
	h.Want("enabled\nenabled", `systemctl is-enabled caddy edge-app`)
	h.Want("", `journalctl HOLDFAST_CODE=unit-stopped -q`)
	h.Want("60", `cat /proc/sys/net/ipv4/tcp_fin_timeout`) // the unwired surface would make it 30

	hash := h.Must(`curl -fsS http://127.0.0.1/.well-known/config-sha`)
	h.Want("CADDY_SHA="+hash, `grep ^CADDY_SHA= /etc/holdfast/state.env`)
	h.Want(hash+"  -", `sed "s/$1/__CADDY_SHA__/" /etc/caddy/Caddyfile | sha256sum`, hash)

	// From here on, only the converges of this test can repair anything.
	h.Must(`systemctl stop holdfast`)
	rules, other := h.Must(`nft -s list table inet edge`), h.Must(`nft -a list table inet other`)
	for _, damage := range []string{"flush table inet edge", "delete table inet edge", "add rule inet edge input accept"} {
		h.Must(`nft "$1"; holdfast converge`, damage)
		h.Want(rules, `nft -s list table inet edge`)
		h.Want(other, `nft -a list table inet other`)
	}

	// The recorded hash still matches the render, and must not hide the edit.
	caddyfile := h.Read("/etc/caddy/Caddyfile")
	h.Must(`echo '# by hand' >>/etc/caddy/Caddyfile; holdfast converge; grep -rq 'by hand' /var/lib/holdfast`)
	h.Want(strings.TrimSpace(caddyfile), `cat /etc/caddy/Caddyfile`)

	secondConvergeIsQuiet(t, h)
}

// secondConvergeIsQuiet watches a converge of a settled edge host, and all that it starts.
func secondConvergeIsQuiet(t *testing.T, h *Host) {
	t.Helper()
	// A reload shows in ExecReload, and a replaced table in its handle.
	const state = `systemctl show -p InvocationID,ExecReload caddy edge-app; nft -a -s list table inet edge`
	h.Must(`nft add element inet edge banned '{ 192.0.2.1 }'`)
	before := h.Must(state)
	h.Must(`strace -f -qq -y -s 0 -e signal=none -e trace=%file,%desc,connect -o /run/trace holdfast converge`)
	h.Want(before, state)
	wantText(t, h.Must(`nft list set inet edge banned`), "192.0.2.1")

	trace := h.Read("/run/trace")
	wantText(t, trace, "/etc/caddy/Caddyfile", "/srv/edge/www/index.html")
	for line := range strings.Lines(trace) {
		_, call, _ := strings.Cut(line, " ")
		call, args, _ := strings.Cut(strings.TrimSpace(call), "(")
		has := func(text string, parts ...string) bool {
			for _, part := range parts {
				if strings.Contains(text, part) {
					return true
				}
			}
			return false
		}
		onDisk := has(args, "</", `"/`) && !has(args, "</dev/", `"/dev/`, "/run/holdfast")
		changes := has(call, "write", "rename", "chmod", "chown", "unlink", "mkdir", "setxattr", "truncate", "sync", "utime") || call == "linkat" || call == "symlinkat"
		if onDisk && (changes || call == "openat" && has(args, "O_WRONLY", "O_RDWR", "O_CREAT")) || call == "connect" && has(args, "AF_INET") {
			t.Errorf("a quiet converge did: %s", line)
		}
	}
}

func TestEdgeReleaseThatFailsItsHealthCheckLeavesAllAsItWas(t *testing.T) {
	t.Parallel()
	h := bootEdge(t)
	const state = `cat /etc/caddy/Caddyfile /etc/systemd/system/edge-app.service /etc/holdfast/state.env
		nft -s list ruleset | sort; systemctl is-active caddy edge-app
		tr '\0' ' ' <"/proc/$(systemctl show -P MainPID edge-app)/cmdline"
		curl -fsS -w '%header{x-site}' http://127.0.0.1/index.html http://127.0.0.1/.well-known/config-sha; find /etc /srv -name '.holdfast-*'`
	before, started := h.Must(state), h.Must(`systemctl show -P InvocationID edge-app`)

	// Each change is valid. Together they serve a directory with no page in it.
	h.Must(`cd /src
		sed -i 's/X-Site /X-Site v2./' Caddyfile.tpl
		sed -i 's,/srv/edge/www,/srv,' edge-app.service.tpl
		sed -i 's/{{SSH_PORT}},/2222,/' firewall.nft.tpl
		sed -i 's/settle: 10s/timeout: 1s/' manifest.yaml`)
	// However slowly the new unit starts, it has the last word.
	h.Write("/src/manifest.yaml", strings.Replace(h.Read("/src/manifest.yaml"), "  checks:\n",
		"  checks:\n    - {id: up, command: 'until curl -sI http://127.0.0.1/index.html | grep -q \" 404\"; do sleep 0.1; done'}\n", 1))
	out, status := h.Run(`holdfast deliver /src --version 2 --wait`)
	if status != 1 {
		t.Fatalf("exit status %d: %s", status, out)
	}
	wantText(t, out, "health check site", "404")
	nginxSite{h}.runs("1")
	h.WaitFor(before, state)
	if started == h.Must(`systemctl show -P InvocationID edge-app`) {
		t.Error("the new unit never ran, so nothing was undone")
	}
}
