//go:build integration

package integration

import (
	"testing"

	"holdfast/internal/testkit"
)

// bootSupervised is bootApt for a host whose supervisor takes the releases.
func bootSupervised(t *testing.T, published ...string) aptHost {
	t.Helper()
	h := Boot(t)
	h.Write("/etc/holdfast/config.yaml", "settle: 200ms\ninterval: 1s\n")
	h.Install()
	return withRepository(h, published...)
}

// delivers delivers the release /root/NAME under that name, and waits for it to pass its trial.
func (h aptHost) delivers(name string) {
	h.t.Helper()
	h.Must(`holdfast deliver "/root/$1" --version "$1" --wait`, name)
}

// rollsBack waits until a version has failed, and the release A has converged again.
func (h aptHost) rollsBack(bad string) {
	h.t.Helper()
	h.Wait(`holdfast status; cd /var/lib/holdfast; test -s "failed/$1"; grep -qx "$2" last-started; grep -qx 0 start-attempts
		grep -q "\"release\": *\"[^\"]*/$2/release\"" record.json; [ -z "$(ls journal)" ]`, bad, "A")
}

func TestOneReleaseSetsUpAWebServerOnABareHost(t *testing.T) {
	t.Parallel()
	debs := testkit.DebianPackages(t, "nginx-light", "nginx", "nginx-common", "libnginx-mod-http-echo")
	h := bootSupervised(t, "demo-old")
	h.Copy(debs, "/srv/debian")
	h.Must(`dpkg --purge nginx-light nginx nginx-common libnginx-mod-http-echo; test ! -e /etc/nginx
		cp /srv/debian/*.deb /srv/debs; aptrepo publish nginx libnginx; rm /etc/apt/sources.list.d/demo.list; rm -r /etc/apt/keyrings
		mkdir /root/B; cp /srv/demo.asc /srv/demo.list /root/B`)
	h.release("A")
	h.delivers("A")
	bare, hosts := h.state(), h.Read("/etc/hosts")

	h.WriteTree("/root/B", map[string]string{
		"site": "server { listen 80 default_server; root /var/lib/app/www; }\n", "page": "hello\n", "hosts": "127.0.0.1 app.test\n",
	})
	h.release("B",
		"- {id: web, kind: package, packages: [nginx-light]}",
		"- {id: staff, kind: group, name: app, system: true}",
		"- {id: account, kind: user, name: app, group: app, groups: [www-data], home: /var/lib/app, system: true}",
		"- {id: home, kind: directory, out: /var/lib/app, owner: app, group: www-data, mode: '0750'}",
		"- {id: www, kind: directory, out: /var/lib/app/www, owner: app}",
		"- {id: page, kind: render_from_state, template: page, out: /var/lib/app/www/index.html, owner: app}",
		"- {id: site, kind: render_from_state, template: site, out: /etc/nginx/sites-available/app, notify: [nginx]}",
		"- {id: site-on, kind: link, out: /etc/nginx/sites-enabled/app, target: ../sites-available/app, notify: [nginx]}",
		"- {id: stock, kind: absent, out: /etc/nginx/sites-enabled/default, notify: [nginx]}",
		"- {id: hosts, kind: block, out: /etc/hosts, template: hosts}",
		"- {id: key, kind: render_from_state, template: demo.asc, out: /etc/apt/keyrings/demo.asc}",
		"- {id: source, kind: render_from_state, template: demo.list, out: /etc/apt/sources.list.d/demo.list}",
		"actions: {nginx: {verify: nginx -t, reload_unit: nginx.service}}",
		"health: {checks: [{id: web, command: 'curl -fsS http://app.test/ | grep -qx hello'}]}")
	plan := h.holdfast("plan", "B")
	wantText(t, plan.Error+plan.changes(), "create package:nginx-light", "create group:app", "create user:app", "create /var/lib/app,", "create /var/lib/app/www,",
		"create /etc/nginx/sites-enabled/app", "remove /etc/nginx/sites-enabled/default", " /etc/hosts", "create /etc/apt/sources.list.d/demo.list")
	h.wantState(bare, "the plan")

	h.delivers("B")
	const serves = `curl -fsS http://app.test/; ls /etc/nginx/sites-enabled; stat -c %U:%G:%a /var/lib/app; id -nG app; dpkg --audit; dpkg --verify nginx nginx-common`
	h.Want("hello\napp\napp:www-data:750\napp www-data", serves)
	whole := h.state()

	// Each sort of drift is reported, and repaired.
	h.Must(`holdfast pause 1h`)
	h.Wait(`grep '"state":"paused"' /run/holdfast/status.json`)
	h.Must(`dpkg --remove nginx-light; rm -r /var/lib/app/www; ln -sfn elsewhere /etc/nginx/sites-enabled/app
		sed -i s/app.test/other.test/ /etc/hosts; echo '127.0.0.1 mine' >>/etc/hosts`)
	out, _ := h.Run(`holdfast check`)
	wantText(t, out, "package:nginx-light is not as", "/var/lib/app/www is not as", "/etc/nginx/sites-enabled/app is not as", "/etc/hosts is not as")
	h.Must(`holdfast resume`)
	h.Wait(`[ "$(curl -fsS http://app.test/)" = hello ]; [ -z "$(ls /var/lib/holdfast/journal)" ]`)
	h.wantState(whole, "the repair")

	h.Must(`aptrepo vanish; holdfast-rollback`)
	h.rollsBack("B")
	h.Want("", `dpkg-query -W | grep nginx || true; dpkg --audit; pgrep nginx || true; find /etc -path '*nginx*' -newer /srv/debian`)
	h.Want(hosts+"127.0.0.1 mine", `cat /etc/hosts`)
}

func TestABadReleaseTakesItsPackagesBackWithNoMirror(t *testing.T) {
	t.Parallel()
	// The old versions were never on this mirror.
	h := bootSupervised(t, "demo-app_2.0", "demo-lib_2.0", "demo-helper")
	h.installOld()
	h.Must(`mkdir /root/A; echo good >/root/A/t`)
	const file = "- {id: f, kind: render_from_state, template: t, out: /etc/demo-app/app.conf}"
	h.release("A", file)
	h.delivers("A")
	before := h.state()
	h.Write("/etc/holdfast/config.yaml", "settle: 1h\ninterval: 1s\n")

	// The first fails its health check within the converge, and the second later in its trial.
	const account = "- {id: account, kind: user, name: demo, system: true}"
	for _, c := range []struct{ name, health string }{
		{"B", "{timeout: 100ms, checks: [{id: c, command: 'aptrepo vanish; false'}]}"},
		{"C", "{timeout: 1s, checks: [{id: c, command: 'test ! -e /root/sick'}]}"},
	} {
		h.Write("/root/"+c.name+"/t", "bad\n")
		h.release(c.name, upgradeSurface, account, file, "health: "+c.health)
		h.Must(`holdfast deliver "/root/$1" --version "$1"`, c.name)
		if c.name == "C" {
			h.Wait(`grep -q '"release": *"[^"]*/C/release"' /var/lib/holdfast/record.json; [ -z "$(ls /var/lib/holdfast/journal)" ]`)
			h.has("app=2.0 helper=1.0 lib=2.0")
			h.Must(`id demo; aptrepo vanish; touch /root/sick`)
		}
		h.rollsBack(c.name)
		h.Must(`[ "$(getent shadow demo | cut -d: -f8)" = 1 ]; userdel demo`) // the account stays, expired
		h.wantState(before, "the rollback from "+c.name)
		h.Must(`! systemctl is-active aptrepo; aptrepo start`)
	}
}

func TestAReleaseWaitsForDpkgsLockAndForTheMirror(t *testing.T) {
	t.Parallel()
	h := bootSupervised(t, "demo-")
	h.release("A", "- {id: base, kind: package, packages: [demo-app]}")
	h.Must(`aptrepo stop`)
	unlock := h.holdLock()
	h.Must(`holdfast deliver /root/A --version A`)
	h.Wait(`holdfast status | grep "dpkg's lock is held by process .* (python3)"`)
	unlock()
	h.Wait(`holdfast status | grep "lists could not be refreshed"`)
	h.has("")
	// The supervisor is killed inside a maintainer script, too.
	h.hook("demo-app 2.0 postinst*", `rm /root/hook; systemctl kill --signal KILL holdfast; sleep 600`)
	h.Must(`aptrepo start`)
	h.WaitMarker("known-good", "A")
	h.has("app=2.0 helper=1.0 lib=2.0")
	h.WaitFor("2.0", `test ! -e /root/hook; test ! -e /var/lib/holdfast/failed/A; dpkg --audit; curl -fsS http://127.0.0.1:8090/version`)
}

func TestPathsThatPackagesShipGoBackWithThem(t *testing.T) {
	t.Parallel()
	// The old versions come from the mirror, so they hold their own files, and not the host's as a repacked one does.
	h := bootSupervised(t, "demo-")
	h.installOld()
	h.Must(`mkdir /root/A /root/B /root/C; echo mine | tee /root/A/t /root/B/t /root/C/t; echo '# ours' >/root/B/apt`)
	const kept = "- {id: f, kind: render_from_state, template: t, out: /usr/share/demo-lib/version}\n" +
		"- {id: gone, kind: absent, out: /usr/share/demo-app/only-1}"
	h.release("A", kept)
	h.applies("A", "remove /usr/share/demo-app/only-1, update /usr/share/demo-lib/version")
	before := h.state()

	// The undo alone gives the whole host back, with no converge after it. A block in one of apt's files is set before the packages.
	const block = "- {id: apt, kind: block, out: /etc/apt/apt.conf.d/demo, template: apt, validate: 'touch /root/judged'}"
	h.release("B", upgradeSurface, kept, block, "health: {timeout: 100ms, checks: [{id: c, command: 'false'}]}")
	if o := h.holdfast("converge", "B"); !o.Undone {
		t.Fatalf("got %+v", o)
	}
	h.wantState(before, "the undo")
	h.Must(`test -e /root/judged; test ! -e /etc/apt/apt.conf.d/demo`)

	h.delivers("A")
	h.release("C", upgradeSurface, kept,
		"- {id: conf, kind: render_from_state, template: t, out: /etc/demo-app/app.conf}",
		"- {id: part, kind: block, template: t, out: /etc/demo-helper/helper.conf}",
		"- {id: new, kind: absent, out: /usr/share/demo-app/only-2}")
	h.delivers("C")
	h.Must(`holdfast-rollback`)
	h.rollsBack("C")
	h.wantState(before, "the rollback")
}

func TestARollbackRemovesThePackagesOfASurfaceThatItsReleaseSkips(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.release("A", "- {id: p, kind: package, packages: [demo-helper], wired: false}")
	h.applies("A", "")
	h.release("B", "- {id: p, kind: package, packages: [demo-helper]}")
	h.applies("B", "create package:demo-helper")
	h.applies("A", "remove package:demo-helper")
	h.applies("A", "")
}
