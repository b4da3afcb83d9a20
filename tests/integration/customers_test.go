//go:build integration

package integration

import (
	"strings"
	"testing"
)

const customersManifest = `manifest_version: 1
surfaces:
  - {id: key, for_each: customers, kind: render_from_state, syntax: jinja, template: key.j2, out: "/etc/nginx/keys/{{ item }}.key", secret_surface: true, notify: [nginx]}
  - {id: certs, kind: sync_verified, source: certs/, out: /etc/nginx/certs/, checksum_source: SHA256SUMS, notify: [nginx]}
  - {id: site, for_each: customers, kind: render_from_state, syntax: jinja, template: site.j2, out: "/etc/nginx/sites-available/{{ item }}", notify: [nginx]}
  - {id: on, for_each: customers, kind: link, out: "/etc/nginx/sites-enabled/{{ item }}", target: "../sites-available/{{ item }}", notify: [nginx]}
actions:
  nginx: {verify: nginx -t, reload_unit: nginx}
`

func TestOneListGivesFiftyCustomersASiteALinkAndAKey(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.WriteTree("/root/site", map[string]string{
		"manifest.yaml": customersManifest,
		"key.j2":        "{{ decrypt('keys/' ~ item ~ '.age') }}\n",
		"site.j2": `server {
	listen 8443 ssl;
	server_name {{ item }}.test;
	ssl_certificate /etc/nginx/certs/{{ item }}.crt;
	ssl_certificate_key /etc/nginx/keys/{{ item }}.key;
	return 200 {{ item }};
}
`})
	h.Must(`systemctl start nginx; holdfast set SITE=here; cd /root/site; holdfast identity >.age-recipients; mkdir certs sites
		for c in $(seq -f c%g 51); do
			openssl req -x509 -newkey ed25519 -nodes -subj "/CN=$c.test" -keyout "/root/$c.key" -out "certs/$c.crt" 2>/dev/null
			holdfast secret set "keys/$c.age" <"/root/$c.key"
		done`)
	deliver := func(version, first, last string) (string, int) {
		return h.Run(`cd /root/site; { echo customers:; seq -f '  - c%g' "$2" "$3"; } >sites/here.yaml; holdfast deliver . --version "$1" --wait`, version, first, last)
	}
	upgrade := func(version, first, last, reloads string) {
		t.Helper()
		if out, status := deliver(version, first, last); status != 0 {
			t.Fatal(out)
		}
		// Each customer's certificate is trusted alone, so the key that serves is that customer's.
		h.Wait(`for c in $(seq -f c%g "$1" "$2"); do
			[ "$(curl -sS --cacert "/root/site/certs/$c.crt" --resolve "$c.test:8443:127.0.0.1" "https://$c.test:8443/")" = "$c" ]; done`, first, last)
		h.Wait(`n=$(journalctl -u nginx | grep -c 'Reloaded '); echo "$n"; [ "$n" = "$1" ]`, reloads)
	}
	upgrade("1", "1", "50", "1")
	h.Want("600", `stat -c %a /etc/nginx/keys/c7.key`)
	upgrade("2", "1", "51", "2")
	upgrade("3", "2", "51", "3")
	h.Want("", `find /etc/nginx -name c1 -o -name c1.key; grep -rlsF "$(sed -n 2p /root/c1.key)" /etc /var/lib/holdfast /run/holdfast /usr/lib/holdfast || true`)

	const state = `cd /etc/nginx; find . -type l -printf '%p %l\n' | sort; find . -type f | sort | xargs sha256sum`
	before := h.Must(state)
	h.Must(`echo 'not a key zqxj' | holdfast secret set /root/site/keys/c7.age`)
	if out, status := deliver("4", "1", "50"); status == 0 || !strings.Contains(out, "c7.key") {
		t.Fatalf("the bad key was not refused by name: %s", out)
	}
	h.Want(before, state)
	h.Want("3", `cat /var/lib/holdfast/known-good`)
	h.Want("c7", `curl -sS --cacert /root/site/certs/c7.crt --resolve c7.test:8443:127.0.0.1 https://c7.test:8443/`)

	// The operator's own list takes effect without a command.
	h.Write("/etc/holdfast/vars.yaml", "customers: [c7]\n")
	h.Wait(`[ "$(ls /etc/nginx/keys)" = c7.key ]`)
}

func TestASecretIsChangedThroughTheFeedAndComesBackAfterAKill(t *testing.T) {
	f := bootFleet(t, 1)
	h := f.hosts[0]
	f.server.Write("/root/.age-recipients", h.Must(`holdfast identity`))
	publish := func(version, token string) {
		f.server.Must(`echo "$2" | holdfast secret set "/root/$1/token.age"`, version, token)
		f.publish(version, map[string]string{
			"env.j2": "{{ TOKEN }}\n",
			"manifest.yaml": `manifest_version: 1
values: {TOKEN: {encrypted: token.age}}
surfaces: [{id: env, kind: render_from_state, syntax: jinja, template: env.j2, out: /etc/app.token, secret_surface: true, notify: [push]}]
actions:
  push:
    run: 'echo "$TOKEN" | tee /srv/pushed; case $TOKEN in *bad) exit 1;; *stuck) sleep 600;; esac'
    timeout: 10m
`})
	}
	has := func(token string) {
		t.Helper()
		h.Wait(`grep -qx "$1" /etc/app.token; grep -qx "$1" /srv/pushed`, token)
	}
	publish("2", "zqxj-first")
	h.WaitMarker("known-good", "2")
	has("zqxj-first")
	publish("3", "zqxj-second")
	h.WaitMarker("known-good", "3")
	has("zqxj-second")

	publish("4", "zqxj-bad")
	h.Wait(`test -s /var/lib/holdfast/failed/4`)
	has("zqxj-second")

	const search = `journalctl | grep zqxj; holdfast history | grep zqxj; holdfast status | grep zqxj; grep -rs zqxj /var/lib/holdfast /run/holdfast /usr/lib/holdfast /etc/holdfast /tmp || true`
	publish("5", "zqxj-stuck")
	has("zqxj-stuck")
	h.Want("", `set +e; `+search)
	// The markers are written before the kill, or systemd could start version 5 again first.
	h.Must(`systemctl kill --signal STOP holdfast; holdfast-rollback --no-restart; systemctl kill --signal KILL holdfast`)
	has("zqxj-second")
	h.Wait(`test -s /var/lib/holdfast/failed/5; holdfast check | grep -v drift; test ! -e /var/lib/holdfast/journal/committing.json`)
	h.Want("", `set +e; `+search)

	// A release that is not for this host waits, until the host gets an identity that opens it.
	f.server.Must(`holdfast --root /root/other identity >/root/.age-recipients`)
	publish("6", "zqxj-third")
	h.Wait(`holdfast status | grep "$(holdfast identity)"`)
	has("zqxj-second")
	h.Write("/etc/holdfast/identities/fleet.key", f.server.Read("/root/other/etc/holdfast/identities/host.key"))
	h.WaitMarker("known-good", "6")
	has("zqxj-third")
}

func TestEachItemGetsAnAccountAndARunningUnit(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.WriteTree("/root/site", map[string]string{
		"unit.j2": "[Service]\nUser={{ item.key }}\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n",
		"manifest.yaml": `manifest_version: 1
vars: {apps: {shop: 2001, blog: 2002}}
surfaces:
  - {id: group, for_each: apps, kind: group, name: "{{ item.key }}", gid: "{{ item.value }}"}
  - {id: user, for_each: apps, kind: user, name: "{{ item.key }}", uid: "{{ item.value }}", group: "{{ item.key }}"}
  - {id: home, for_each: apps, kind: directory, out: "/srv/{{ item.key }}", owner: "{{ item.key }}"}
  - {id: unit, for_each: apps, kind: render_from_state, syntax: jinja, template: unit.j2, out: "/etc/systemd/system/{{ item.key }}.service", enable_unit: "{{ item.key }}"}
`})
	h.Must(`holdfast deliver /root/site --version 1 --wait`)
	h.Want("2001 2002 active active", `echo $(stat -c %u /srv/shop /srv/blog; systemctl is-active shop blog)`)
	h.Write("/etc/holdfast/vars.yaml", "apps: {blog: 2002, wiki: 2003}\n")
	h.Wait(`test ! -e /srv/shop; [ "$(echo $(id -u wiki; systemctl is-active shop blog wiki))" = "2003 inactive active active" ]`)
}
