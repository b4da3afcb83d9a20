//go:build integration

package integration

import (
	"strconv"
	"testing"

	"holdfast/internal/testkit"
)

// bareHost has the program and no supervisor, so that only the test converges it, from /src.
type bareHost struct{ *Host }

func bootBare(t *testing.T) bareHost {
	t.Helper()
	h := bareHost{Boot(t)}
	h.Copy(testkit.Build(t, "holdfast/supervisor"), "/usr/bin/holdfast")
	return h
}

// declare writes a manifest with the given surfaces, and whatever follows them.
func (h bareHost) declare(surfaces string) {
	h.t.Helper()
	h.Write("/src/manifest.yaml", "manifest_version: 1\nsurfaces:\n"+surfaces+"\n")
}

// converges makes text the template /src/t, and converges.
func (h bareHost) converges(text string) {
	h.t.Helper()
	h.Write("/src/t", text)
	h.Must(`holdfast converge --from /src`)
}

// refuses is converges for a converge that must fail, and say these things.
func (h bareHost) refuses(text string, says ...string) {
	h.t.Helper()
	h.Write("/src/t", text)
	out, status := h.Run(`holdfast converge --from /src`)
	if status != 1 {
		h.t.Fatalf("exit status %d: %s", status, out)
	}
	wantText(h.t, out, says...)
	h.Want("", `find /etc /srv /var/lib/holdfast -name '.holdfast-*' -o -path '*/journal/*' 2>/dev/null || true`)
}

const fileSurface = "- {id: a, kind: render_from_state, template: t, "

// runApp starts app.service, which copies /etc/app.conf to /run/loaded as it starts, unless that says "bad".
func (h bareHost) runApp() {
	h.t.Helper()
	h.Write("/etc/systemd/system/app.service", `[Unit]
StartLimitIntervalSec=1h
StartLimitBurst=3
[Service]
ExecStartPre=sh -c '! grep -q bad /etc/app.conf && cp /etc/app.conf /run/loaded'
ExecStart=sleep infinity
`)
	h.Must(`echo first >/etc/app.conf; systemctl start app`)
}

func (h bareHost) appRunsOn(text string) {
	h.t.Helper()
	h.Want("active "+text+" "+text, `echo $(systemctl is-active app) $(cat /etc/app.conf) $(cat /run/loaded)`)
}

func TestFailedReloadIsUndoneWithNoRestart(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const good = "server { listen 8080; return 200 good; }\n"
	h.declare(fileSurface + "out: /etc/nginx/conf.d/a.conf, enable_unit: nginx, reload_unit: nginx}")
	h.converges(good)
	pid := h.Must(`systemctl show -P MainPID nginx`)
	h.refuses("server { nonsense; }\n", "reload_unit nginx.service")
	h.Want(pid, `systemctl show -P MainPID nginx`)
	h.Want(good+"good", `cat /etc/nginx/conf.d/a.conf; curl -fsS http://127.0.0.1:8080/`)
}

func TestUnitsEndUpRunningOnTheFilesOnDisk(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.runApp()
	h.declare(fileSurface + "out: /etc/app.conf, restart_unit: app}")

	// More restarts than the unit's start limit allows.
	for i := range 5 {
		h.converges(strconv.Itoa(i))
		h.appRunsOn(strconv.Itoa(i))
	}

	// A restart that fails leaves the unit dead, until the undo.
	h.refuses("bad", "restart_unit app.service")
	h.appRunsOn("4")

	// Killed after the swap and before the restart: a verify runs just between them.
	h.declare(fileSurface + `out: /etc/app.conf, restart_unit: app, notify: [kill]}
actions:
  kill: {verify: 'if rm /run/kill-once; then kill -KILL $PPID; fi'}`)
	h.Write("/src/t", "swapped")
	if out, status := h.Run(`touch /run/kill-once; holdfast converge --from /src || exit`); status != 128+9 {
		t.Fatalf("exit status %d: %s", status, out)
	}
	h.Want("swapped4", `cat /etc/app.conf /run/loaded`)
	h.converges("swapped")
	h.appRunsOn("swapped")

	h.Must(`systemctl stop app`)
	h.converges("while stopped")
	h.Want("inactive", `systemctl show -P ActiveState app`)
}

func TestSignalsReachUnitsAndProcesses(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`echo 'server { listen 8080; return 200 first; }' >/etc/nginx/conf.d/a.conf; systemctl start nginx`)
	pid := h.Must(`systemctl show -P MainPID nginx`)
	for _, form := range []string{"restart_unit", "restart_process"} {
		h.declare(fileSurface + "out: /etc/nginx/conf.d/a.conf, restart_signal: HUP, " + form + ": nginx}")
		h.converges("server { listen 8080; return 200 " + form + "; }\n")
		h.Wait(`[ "$(curl -fsS http://127.0.0.1:8080/)" = "$1" ]`, form)
		h.Want(pid, `systemctl show -P MainPID nginx`)
	}
}

func TestMountedFilesNeedInPlace(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`echo old >/srv/real; touch /srv/view; mount --bind /srv/real /srv/view`)
	for _, out := range []string{"/srv/view", "/srv/real"} {
		h.declare(fileSurface + "out: " + out + "}")
		h.refuses("new\n", out, "in_place")
		h.Want("old\nold", `cat /srv/real /srv/view`)
	}
	h.declare(fileSurface + "out: /srv/real, in_place: true}")
	h.converges("new\n")
	h.Want("new\nnew", `cat /srv/real /srv/view`)

	h.declare(fileSurface + "out: /srv/real, in_place: true, notify: [check]}\nactions: {check: {verify: '! grep bad /srv/view'}}")
	h.refuses("a longer and bad file\n", "verify check")
	h.Want("new\nnew", `cat /srv/real /srv/view`)
}

func TestAMaskedUnitIsRefusedByName(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`systemctl mask app.service`)
	h.declare(fileSurface + "out: /etc/systemd/system/app.service, enable_unit: app}")
	h.refuses("[Service]\nExecStart=sleep infinity\n", "/etc/systemd/system/app.service", "link")
	h.Want("/dev/null", `readlink /etc/systemd/system/app.service; test -c /dev/null`)
}

func TestOwnerACLAndLabelCarryOver(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`cd /srv; echo old >a; chown www-data:adm a; chmod 2750 a; setfacl -m u:nobody:r a; setfattr -n security.label -v web a`)
	const attributes = `stat -c '%U:%G %a' /srv/a; getfacl -p /srv/a; getfattr --absolute-names -n security.label /srv/a`
	before := h.Must(attributes)
	h.declare(fileSurface + "out: /srv/a}")
	h.converges("new")
	h.Want("new"+before, `cat /srv/a; `+attributes)

	// What a surface gives is enforced, even for a user that only its prepare adds.
	h.declare(fileSurface + "out: /srv/a, owner: app, group: app, mode: 640, prepare: 'id app || useradd --system app'}")
	h.converges("new")
	h.Want("app:app 640", `stat -c '%U:%G %a' /srv/a`)
}

func TestDiskThatFillsWhileStagingKeepsTheOldFiles(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`mount -t tmpfs -o size=64k tmpfs /srv; mkdir /src; echo old >/src/big`)
	h.declare(fileSurface + "out: /srv/a}\n- {id: b, kind: render_from_state, template: big, out: /srv/b}")
	h.converges("old\n")
	h.Must(`seq 100000 >/src/big`)
	// The two are staged side by side, so either may be the one that finds no room.
	h.refuses("new\n", "stage /srv/", "no space left on device")
	h.Want("a\nb\nold\nold", `ls -A /srv; cat /srv/a /srv/b`)
	h.Must(`mount -o remount,size=2m /srv`)
	h.converges("new\n")
	h.Want("new", `cmp /src/big /srv/b; cat /srv/a`)
}

func TestAdoptedNginxHostHasNothingToChange(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`echo 'a:{{HASH}}' >/etc/nginx/htpasswd; chown root:www-data /etc/nginx/htpasswd; chmod 640 /etc/nginx/htpasswd; chgrp www-data /var/www/html/*; systemctl start nginx`)
	const files = `find /etc/nginx /var/www -type f -exec stat -c '%n %i %U:%G %a %y' {} + | sort`
	before := h.Must(files)
	wantText(t, h.Must(`holdfast init /src --adopt /etc/nginx /var/www`), `htpasswd" was not adopted`)
	h.Must(`test ! -e /src/files/etc/nginx/htpasswd`)
	wantText(t, h.Read("/src/manifest.yaml"), "group: www-data", "kind: link\n    out: /etc/nginx/sites-enabled/default\n")

	// As the manifest's comments say to.
	h.Must(`sed -i 's/^  notify: \[\]/  notify: [nginx]/; s/^  # nginx:/  nginx:/' /src/manifest.yaml`)
	h.Must(`holdfast lint --strict /src; holdfast plan --exit-code --from /src; holdfast converge --from /src`)
	h.Want(before, files)

	h.Must(`sed -i 's/listen 80 /listen 8080 /' /src/files/etc/nginx/sites-available/default; holdfast converge --from /src`)
	h.Wait(`curl -fsS http://127.0.0.1:8080/`)
}
