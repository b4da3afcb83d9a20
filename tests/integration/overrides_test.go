//go:build integration

package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/report"
)

// gatedManifest keeps a directory of nginx snippets, to which an operator may add one.
const gatedManifest = `manifest_version: 1
release_tag: "@RELEASE_TAG@"
surfaces:
  - {id: page, kind: render_from_state, template: index.html.tpl, out: /var/www/site/index.html}
  - {id: snippets, kind: sync_verified, source: site.d/, out: /etc/nginx/site.d/, checksum_source: SHA256SUMS,
     accept: ["*.conf"], gate: true, notify: [nginx]}
  - {id: site, kind: render_from_state, template: site.conf.tpl, out: /etc/nginx/conf.d/site.conf,
     enable_unit: nginx.service, notify: [nginx]}
actions:
  nginx: {verify: nginx -t, reload_unit: nginx.service}
health:
  checks:
    - {id: web, http: "http://127.0.0.1:8080/healthz/{{RELEASE_TAG}}"}
`

const gatedSite = `server {
    listen 8080;
    root /var/www/site;
    location / { include site.d/*.conf; }
    location = /healthz/{{RELEASE_TAG}} { return 200; }
}
`

func TestGateAddedByOverrideHoldsThroughUpgradeRollbackAndDamage(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.WriteTree("/root/site", map[string]string{
		"manifest.yaml": gatedManifest, "site.conf.tpl": gatedSite, "index.html.tpl": "release {{RELEASE_TAG}}\n", "site.d/index.conf": "index index.html;\n",
	})
	const status = `curl -s -o /dev/null -w '%{http_code}' http://127.0.0.1:8080/`
	guarded := func(release string) {
		t.Helper()
		h.Wait(`curl -fs "http://127.0.0.1:8080/healthz/$1"; [ "$(curl -su admin:open http://127.0.0.1:8080/)" = "release $1" ]`, release)
		h.Want("401", status)
	}
	h.Must(`holdfast deliver /root/site --version A --wait`)
	h.Wait(`[ "$(` + status + `)" = 200 ]`)

	h.Write("/etc/nginx/users", "admin:{PLAIN}open\n")
	h.Write("/root/auth.conf", "auth_basic private-realm;\nauth_basic_user_file /etc/nginx/users;\n")
	h.Must(`EDITOR='cp /root/auth.conf' holdfast overrides edit /etc/nginx/site.d/auth.conf`)
	h.Wait(`[ "$(` + status + `)" = 401 ]`)

	h.Must(`holdfast deliver /root/site --version B --wait`)
	guarded("B")
	h.Must(`holdfast-rollback`)
	guarded("A")

	// Nothing may fall back to the release's files, and the release is not to blame.
	const cause = "/etc/holdfast/overrides/site.d/auth.conf is writable"
	h.Must(`chmod g+w /etc/holdfast/overrides/site.d/auth.conf`)
	for _, command := range []string{"converge", "check", "deliver /root/site --version C --wait"} {
		if out, status := h.Run("holdfast " + command); status != 1 || !strings.Contains(out, cause) {
			t.Fatalf("%s: exit status %d\n%s", command, status, out)
		}
		guarded("A")
	}
	h.Must(`systemctl is-active holdfast; test ! -e /var/lib/holdfast/failed/C`)
	h.Wait(`journalctl -u holdfast | grep -F "$1"`, cause)

	h.Must(`chmod go-w /etc/holdfast/overrides/site.d/auth.conf`)
	h.WaitMarker("known-good", "C")
	guarded("C")
	if log := h.Must(`journalctl -u holdfast -o verbose; holdfast history; holdfast status`); strings.Contains(log, "private-realm") {
		t.Errorf("the override's content was logged:\n%s", log)
	}
}

func TestSupervisorImportsAndCheckNamesContainers(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Write("/etc/holdfast/config.yaml", "settle: 200ms\ncheckout: /opt/app\n")
	h.Install()
	h.WriteTree("/root/app", map[string]string{"app.tpl": "{{RELEASE_TAG}}\n", "manifest.yaml": `manifest_version: 1
release_tag: "@RELEASE_TAG@"
surfaces:
  - {id: swapped, kind: render_from_state, template: app.tpl, out: /srv/app/swapped.conf}
  - {id: kept, kind: render_from_state, template: app.tpl, out: /srv/app/kept.conf, in_place: true}
`})
	h.Must(`cd /root/app; git init -q; holdfast release history; git add -A
		git -c user.name=test -c user.email=test@example.org commit -qm first
		git clone -q . /opt/app; echo 'edited {{RELEASE_TAG}}' >/opt/app/app.tpl; chown -R nobody /opt/app
		holdfast deliver . --version A --wait`)
	h.Want("edited A", `cat /srv/app/swapped.conf`)
	h.Wait(`journalctl -u holdfast | grep -F 'as overrides: app.tpl'`)

	h.Must(`systemctl start docker; mkdir -p /root/image/bin /root/image/run /root/image/var /opt/application; cd /root/image
		cp --parents -L /bin/busybox $(ldd /bin/busybox | grep -o '/[^ ]*') .; ln -s /run var/run
		tar -c . | docker import - box
		box() { verb=$1 name=$2 volume=$3; docker $verb --name "$name" --network none --stop-signal KILL -v "$volume" box /bin/busybox sleep 1000; }
		box create legacy /opt/app/app.tpl:/app.conf
		box create neighbour /opt/application:/app
		box create not-started /srv/app/swapped.conf:/app.conf
		box 'run -d' holder /srv/app/swapped.conf:/var/run/app.conf
		box 'run -d' in-place /srv/app/kept.conf:/app.conf
		box 'run -d' directory /srv/app:/app`)
	wantFindings := func(want ...string) {
		t.Helper()
		var checked struct{ Findings []report.Finding }
		if err := json.Unmarshal([]byte(h.Must(`holdfast check --json`)), &checked); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, f := range checked.Findings {
			if strings.HasPrefix(f.Code, "container") {
				got = append(got, f.Message)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	const legacy = "the stopped container legacy mounts /opt/app/app.tpl from the checkout, which holdfast does not update"
	wantFindings(legacy)

	h.Must(`holdfast deliver /root/app --version B --wait`)
	h.Want("edited A\nedited B", `docker exec holder /bin/busybox cat /var/run/app.conf; docker exec in-place /bin/busybox cat /app.conf`)
	wantFindings("the running container holder still sees the old /srv/app/swapped.conf, which has been replaced", legacy)
	h.Must(`docker restart holder; docker rm legacy`)
	wantFindings()
}

func TestOneReportAndALocalRelease(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.WriteTree("/opt/app", map[string]string{"app.tpl": "one\n", "seed": "seed\n", "own.tpl": "shipped\n", "manifest.yaml": `manifest_version: 1
surfaces:
  - {id: app, kind: render_from_state, template: app.tpl, out: /srv/app.conf}
  - {id: own, kind: render_from_state, template: own.tpl, out: /srv/own.conf}
  - {id: seed, kind: sync_verified, source: seed, out: /srv/seed, checksum_source: SHA256SUMS, writable_copy: true}
`})
	h.WriteTree("/etc/holdfast", map[string]string{
		"config.yaml": "settle: 200ms\ncheckout: /opt/app\nrelease: local\n", "overrides/own.tpl": "mine\n", "overrides/gone.tpl": "mine\n",
	})
	h.Install()
	h.Want("one\nmine", `cat /srv/app.conf /srv/own.conf`)
	h.Must(`echo two >/opt/app/app.tpl; echo changed >/opt/app/own.tpl; systemctl kill --kill-whom=main -s HUP holdfast`)
	h.Wait(`grep -x two /srv/app.conf`)
	h.Must(`test ! -e /var/lib/holdfast/overrides-import.json; chown nobody /srv/app.conf /srv/seed`)

	const socket = `curl -fsS --unix-socket /run/holdfast/control.sock http://localhost/v1/check`
	for _, command := range []string{"holdfast converge", "holdfast check", "journalctl -u holdfast", socket} {
		for _, finding := range []string{"the override own.tpl is stale", "the override gone.tpl is ignored"} {
			h.Wait(command+` | grep -F "$1"`, finding)
		}
	}
	for _, command := range []string{"holdfast check", socket} {
		if out := h.Must(command); !strings.Contains(out, "/srv/app.conf") || strings.Contains(out, "/srv/seed") {
			t.Errorf("%s must name the owner of app.conf, and not of the writable copy:\n%s", command, out)
		}
	}
}
