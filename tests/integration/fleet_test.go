//go:build integration

package integration

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// fleet is a host that builds releases and serves their feed with nginx, and the hosts that follow it.
type fleet struct {
	t      *testing.T
	server *Host
	hosts  []*Host
	key    string
}

const feedSite = `log_format feed '$remote_addr $request_method $uri $status $request_length $bytes_sent';
server {
	listen 8000;
	root /srv/feed;
	access_log /srv/feed.log feed;
	if (-f /run/busy) { return 429; }
	if (-f /run/moved) { return 302 http://10.77.0.1:8001$request_uri; }
}
server { listen 8001; root /srv/feed; access_log /srv/feed.log feed; }`

func fleetAddress(i int) string { return "10.77.0." + strconv.Itoa(i+2) }

// bootFleet joins the hosts by a bridge in the server's network namespace, and brings them to release 1.
func bootFleet(t *testing.T, size int) *fleet {
	t.Parallel()
	testkit.Need(t, "root", "ip", "nsenter")
	f := &fleet{t: t, server: Boot(t), key: "old.key"}
	f.server.Copy(testkit.Build(t, "holdfast/supervisor"), "/usr/local/bin/holdfast")
	f.server.Write("/etc/nginx/conf.d/feed.conf", feedSite)
	f.server.Must(`ip link add br0 type bridge; ip address add 10.77.0.1/24 dev br0; ip link set br0 up
		systemctl start nginx; holdfast release keygen /root/old --no-password`)
	f.publish("1", appRelease("", ""))
	for i := range size {
		h, port := Boot(t), "port"+strconv.Itoa(i)
		f.hosts = append(f.hosts, h)
		link := exec.Command("nsenter", "-t", f.server.PID(), "--net", "ip", "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", h.PID())
		if out, err := link.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		f.server.Must(`ip link set "$1" master br0 up`, port)
		h.Must(`ip address add "$1/24" dev eth0; ip link set eth0 up; systemctl start nginx`, fleetAddress(i))
		h.Write("/etc/holdfast/keys/release.pub", f.server.Read("/root/old.pub"))
		h.Write("/etc/holdfast/config.yaml", "settle: 200ms\nfeed: {url: 'http://10.77.0.1:8000', interval: 300ms}\n")
		h.Install()
	}
	f.runs("1", f.hosts...)
	return f
}

// appRelease serves its own tag, with more lines of nginx's and more surfaces.
func appRelease(directives, surfaces string) map[string]string {
	return map[string]string{
		"site.tpl": directives + "\nserver { listen 8080; return 200 '{{RELEASE_TAG}}'; }\n",
		"manifest.yaml": `manifest_version: 1
release_tag: "@RELEASE_TAG@"
actions:
  nginx: {verify: nginx -t, reload_unit: nginx.service}
  gate: {run: "echo >>/run/acted; until [ -e /run/go ]; do sleep 0.05; done"}
surfaces:
  - {id: site, kind: render_from_state, template: site.tpl, out: /etc/nginx/conf.d/app.conf, notify: [nginx]}
` + surfaces,
	}
}

// publish writes no deltas unless a flag asks for them, so that downloads can count bundles.
func (f *fleet) publish(version string, source map[string]string, flags ...string) {
	f.t.Helper()
	f.server.WriteTree("/root/"+version, source)
	f.server.Must(`cd /root; holdfast release build "$1" --version "$1" --key "$2"`, version, f.key)
	f.release(append([]string{"publish", version + ".tar.gz", "--deltas=0"}, flags...)...)
}

func (f *fleet) release(args ...string) {
	f.t.Helper()
	f.server.Must(`cd /root; holdfast release "$@" --feed /srv/feed`, append(args, "--key", f.key)...)
}

func (f *fleet) runs(version string, hosts ...*Host) {
	f.t.Helper()
	for _, h := range hosts {
		h.WaitMarker("known-good", version)
		h.Wait(`[ "$(curl -s 127.0.0.1:8080)" = "$1" ]`, version)
	}
}

// requests counts the lines of the server's log that are from host i and match pattern.
func (f *fleet) requests(i int, pattern string) int {
	n, _ := strconv.Atoi(f.server.Must(`grep -c "^$1 $2" /srv/feed.log || true`, fleetAddress(i), pattern))
	return n
}

func (f *fleet) downloads(i int, version string) int {
	return f.requests(i, "GET /bundles/"+f.server.Must(`sha256sum <"/root/$1.tar.gz" | cut -c-64`, version)+".tar.gz ")
}

// polled waits until host i has begun and finished a poll.
func (f *fleet) polled(i int) {
	f.t.Helper()
	before := f.requests(i, "GET /stable.index")
	testkit.Eventually(f.t, "more polls", func() bool { return f.requests(i, "GET /stable.index") >= before+3 })
}

func TestThreeHostsFollowOneFeed(t *testing.T) {
	f := bootFleet(t, 3)

	// The rule as docs/fleets.md gives it, for a version that sets the hosts apart.
	var two string
	var places []int
	for n := 0; len(places) == 0 || slices.Min(places) == slices.Max(places); n++ {
		two, places = fmt.Sprint("2.", n), nil
		for _, h := range f.hosts {
			sum := sha256.Sum256([]byte(h.Must(`cat /etc/machine-id`) + "\n" + two))
			places = append(places, int(binary.BigEndian.Uint64(sum[:])%100))
		}
	}
	rollout := slices.Max(places)
	f.publish(two, appRelease("", ""), "--rollout", strconv.Itoa(rollout))
	for i, h := range f.hosts {
		if places[i] < rollout {
			f.runs(two, h)
		} else if f.polled(i); f.downloads(i, two) > 0 || h.Marker("known-good") != "1" {
			t.Fatalf("a host at place %d took a rollout of %d%%", places[i], rollout)
		}
	}
	f.release("publish", two+".tar.gz", "--rollout", "100")
	f.runs(two, f.hosts...)

	// Release 3 needs a file that the last host lacks.
	sound, odd := f.hosts[:2], f.hosts[2]
	for _, h := range sound {
		h.Write("/etc/nginx/local.inc", "")
	}
	f.publish("3", appRelease("include /etc/nginx/local.inc;", ""))
	f.runs("3", sound...)
	odd.Wait(`grep local.inc /var/lib/holdfast/failed/3`)
	f.polled(2)
	f.runs(two, odd)
	f.publish("4", appRelease("", ""))
	f.runs("4", f.hosts...)
	if f.polled(2); f.downloads(2, "3") != 1 {
		t.Errorf("the failed release was downloaded %d times", f.downloads(2, "3"))
	}

	odd.Write("/etc/holdfast/config.yaml", odd.Must(`sed "s/300ms/300ms, window: '$(date -d '6 hours' +%R)-$(date -d '7 hours' +%R)'/" /etc/holdfast/config.yaml`))
	f.polled(2)
	f.release("revoke", "4")
	f.runs("3", sound...)
	f.runs(two, odd)
	for _, h := range f.hosts {
		h.Must(`grep revoked /var/lib/holdfast/failed/4; holdfast history | grep revoked`)
	}

	f.publish("5", appRelease("", ""))
	f.runs("5", sound...)
	if f.polled(2); f.downloads(2, "5") > 0 {
		t.Error("a release was taken outside the window")
	}
	f.release("publish", "5.tar.gz", "--urgent")
	f.runs("5", odd)

	f.server.Wait(`tail -n 3 /srv/feed.log | grep -c 'GET /stable.index 304' | grep -x 3`)
	t.Logf("address, method, path, status, bytes asked, bytes answered:\n%s", f.server.Must(`tac /srv/feed.log | sort -s -u -k 2,4`))
}

func TestAReleaseThatCutsOffTheFeedIsUndone(t *testing.T) {
	f := bootFleet(t, 1)
	h := f.hosts[0]
	firewall := func(port string) map[string]string {
		source := appRelease("", "  - {id: firewall, kind: network_apply, applier: nftables, scope: inet app, template: app.nft}\n")
		source["app.nft"] = "table inet app {\n chain out {\n  type filter hook output priority 0;\n  ct state established accept\n  tcp dport " + port + " drop\n }\n}\n"
		return source
	}
	f.publish("2", firewall("8000"))
	h.Wait(`grep feed /var/lib/holdfast/failed/2`)
	f.runs("1", h)
	h.Must(`curl -fsS -m 60 -o /dev/null 10.77.0.1:8000/stable.index`)
	f.publish("3", firewall("25"))
	f.runs("3", h)
	h.Must(`nft list table inet app | grep 'dport 25 drop'`)

	// The same goes for the server that the feed redirects to.
	f.server.Must(`touch /run/moved`)
	f.publish("4", firewall("8001"))
	h.Wait(`grep feed /var/lib/holdfast/failed/4`)
	f.runs("3", h)
	h.Must(`curl -fsSL -m 60 -o /dev/null 10.77.0.1:8000/stable.index`)
}

// An order's value takes the same way as this one.
func TestAValueThatCutsOffTheFeedIsUndone(t *testing.T) {
	f := bootFleet(t, 1)
	h := f.hosts[0]
	h.Must(`holdfast set CLOSED=25`)
	source := appRelease("", "  - {id: firewall, kind: network_apply, applier: nftables, scope: inet app, template: app.nft}\n")
	source["app.nft"] = "table inet app { chain out { type filter hook output priority 0; tcp dport {{CLOSED}} reject with tcp reset; }; }\n"
	f.publish("2", source)
	f.runs("2", h)
	wantText(t, h.Must(controlCurl+`-X PATCH -d '{"CLOSED": "8000"}' http://localhost/v1/state`), "feed")
	h.Must(`curl -fsS -m 60 -o /dev/null 10.77.0.1:8000/stable.index; grep -x CLOSED=25 /etc/holdfast/state.env`)
}

func TestAFeedInTroubleCausesNoRollback(t *testing.T) {
	f := bootFleet(t, 1)
	h := f.hosts[0]
	// Each trouble begins in mid-commit, between the two looks at the feed.
	for _, c := range []struct{ version, begin, end string }{
		{"2", `touch /run/busy`, `rm /run/busy`},
		{"3", `systemctl stop nginx`, `systemctl start nginx`},
	} {
		h.Must(`rm -f /run/acted /run/go`)
		source := appRelease("", "  - {id: gated, kind: render_from_state, template: tag.tpl, out: /srv/tag, notify: [gate]}\n")
		source["tag.tpl"] = "{{RELEASE_TAG}}"
		f.publish(c.version, source)
		h.Wait(`test -e /run/acted`)
		f.server.Must(c.begin)
		h.Must(`touch /run/go`)
		f.runs(c.version, h)
		h.Want("", `ls /var/lib/holdfast/failed 2>/dev/null || true`)
		if c.version == "2" {
			h.Want("1", `wc -l </run/acted`) // a 429 is an answer, so nothing was undone
			h.Wait(`holdfast status | grep 429`)
		}
		f.server.Must(c.end)
	}

	f.release("refresh", "--expires", "1s")
	h.Wait(`holdfast status | grep 'expired index'`)
	h.Must(`systemctl stop holdfast; echo edited >/srv/tag; systemctl start holdfast`)
	h.Wait(`grep -x 3 /srv/tag`)
	f.publish("4", appRelease("", ""))
	f.runs("4", h)
}

func TestAStalledFeedHoldsUpNeitherRepairsNorTheWatchdog(t *testing.T) {
	f := bootFleet(t, 1)
	h := f.hosts[0]
	pid := h.Must(`systemctl show -p MainPID holdfast`)
	f.server.Must(`systemctl kill -s STOP nginx`)
	defer f.server.Must(`systemctl kill -s CONT nginx`)
	h.Wait(`ss -Htn state established dport 8000 | grep .`)
	h.Must(`echo '# edited' >>/etc/nginx/conf.d/app.conf`)
	h.Wait(`! grep edited /etc/nginx/conf.d/app.conf`)
	if out, _ := h.Run(`holdfast status`); strings.Contains(out, "stalled") {
		t.Errorf("the repair waited for the poll to end:\n%s", out)
	}
	// That takes twice as long as the watchdog allows.
	h.Wait(`holdfast status | grep stalled`)
	h.Want(pid, `systemctl show -p MainPID holdfast`)
}

func TestAKeyIsRotatedByReleasesAlone(t *testing.T) {
	f := bootFleet(t, 1)
	h := f.hosts[0]
	f.server.Must(`holdfast release keygen /root/new --no-password`)
	oldKey, newKey := f.server.Read("/root/old.pub"), f.server.Read("/root/new.pub")
	withKeys := func(keys map[string]string) map[string]string {
		source := appRelease("", "")
		for name, key := range keys {
			source[name] = key
			source["manifest.yaml"] += fmt.Sprintf("  - {id: %s, kind: sync_verified, source: %[1]s, checksum_source: SHA256SUMS, out: /etc/holdfast/keys/%[1]s.pub}\n", name)
		}
		return source
	}
	f.publish("2", withKeys(map[string]string{"release": oldKey, "next": newKey}))
	f.runs("2", h)

	// A host that goes back to before it had the new key is reached by the old one.
	f.server.Must(`cd /root; holdfast release revoke 2 --feed /srv/feed --key new.key --trust old.pub`)
	h.Wait(`holdfast status | grep 'not trusted'`)
	f.publish("2b", withKeys(map[string]string{"release": oldKey, "next": newKey}), "--trust", "new.pub")
	f.runs("2b", h)

	f.key = "new.key"
	f.publish("3", withKeys(map[string]string{"release": newKey}), "--trust", "old.pub")
	f.runs("3", h)
	h.Want("release.pub", `ls /etc/holdfast/keys`)

	f.key = "old.key"
	f.publish("4", appRelease("", ""), "--trust", "new.pub")
	h.Wait(`holdfast status | grep 'not trusted'`)
	f.server.Must(`cp /root/4.tar.gz* /srv/feed`)
	if out, status := h.Run(`holdfast deliver http://10.77.0.1:8000/4.tar.gz`); status != 1 || !strings.Contains(out, "not trusted") {
		t.Errorf("deliver: status %d\n%s", status, out)
	}
	h.Must(`test ! -e /usr/lib/holdfast/versions/4`)

	f.key = "new.key"
	f.publish("5", withKeys(map[string]string{"release": newKey}), "--trust", "old.pub")
	f.runs("5", h)
}

func TestUpdateResumesFromNginxAndFollowsTheTrial(t *testing.T) {
	f := bootFleet(t, 1)
	h := f.hosts[0]
	h.Must(`sed -i 's/300ms/1h/' /etc/holdfast/config.yaml; systemctl restart holdfast`)
	h.Wait(`holdfast status --json | grep '"read"'`)
	f.publish("2", appRelease("", ""))
	h.Must(`mkdir /var/lib/holdfast/feed/download; cd /var/lib/holdfast/feed/download
		curl -fsS "10.77.0.1:8000/bundles/$1.tar.gz" | head -c 100 >"$1.tar.gz"`, f.server.Must(`sha256sum </root/2.tar.gz | cut -c-64`))
	h.Must(`holdfast update --wait`)
	if h.Marker("known-good") != "2" || f.requests(0, "GET /bundles/.* 206") != 1 {
		t.Errorf("known-good is %s after:\n%s", h.Marker("known-good"), f.server.Read("/srv/feed.log"))
	}
	// A delta resumes too, here behind a redirect.
	f.publish("2.1", appRelease("", ""), "--deltas=1")
	h.Must(`mkdir /var/lib/holdfast/feed/download; cd /var/lib/holdfast/feed/download
		curl -fsS "10.77.0.1:8000/deltas/$1" | head -c 100 >"$1"`, f.server.Must(`ls /srv/feed/deltas`))
	f.server.Must(`touch /run/moved`)
	h.Must(`holdfast update --wait`)
	if f.runs("2.1", h); f.downloads(0, "2.1") > 0 || f.requests(0, "GET /deltas/.* 302") != 1 || f.requests(0, "GET /deltas/.* 206") != 1 {
		t.Errorf("the server saw:\n%s", f.server.Read("/srv/feed.log"))
	}
	f.publish("3", appRelease("no_such_directive;", ""))
	if out, status := h.Run(`holdfast update --wait`); status != 1 || !strings.Contains(out, "no_such_directive") {
		t.Errorf("status %d\n%s", status, out)
	}
}
