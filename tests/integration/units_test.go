//go:build integration

package integration

import (
	"testing"
	"time"
)

func (h bareHost) unitIs(unit, state string) {
	h.t.Helper()
	h.Want(state, `echo $(systemctl show -P ActiveState "$1") $(ls /etc/systemd/system/*.wants | grep -Fqx "$1.service" && echo enabled)`, unit)
}

func TestAUnitIsEnabledOnlyWhileAReleaseAsks(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const unit = "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
	const surface = fileSurface + "out: /etc/systemd/system/w@.service"
	h.declare(surface + ", enable_unit: w@a}")
	h.converges(unit)
	h.declare(surface + ", enable_unit: w@b}")
	h.converges(unit)
	h.unitIs("w@a", "inactive")
	h.unitIs("w@b", "active enabled")

	// An undo brings back the one that was stopped.
	h.declare(surface + ", enable_unit: w@c}\nhealth: {timeout: 100ms, checks: [{id: never, command: 'false'}]}")
	h.refuses(unit, "health check never")
	h.unitIs("w@b", "active enabled")
	h.unitIs("w@c", "inactive")

	// One that ran before holdfast enabled it goes on running, and one that was enabled stays so.
	h.Must(`systemctl start w@ran; systemctl enable w@enabled`)
	for _, name := range []string{"w@ran", "w@enabled", "w@theirs"} {
		h.declare(surface + ", enable_unit: " + name + "}")
		h.converges(unit)
		h.unitIs(name, "active enabled")
	}
	h.declare(surface + "}\nunmanaged: [{units: [w@theirs]}]")
	h.converges(unit)
	h.declare(surface + "}")
	h.converges(unit)
	h.unitIs("w@ran", "active")
	h.unitIs("w@enabled", "active enabled")
	h.unitIs("w@theirs", "active enabled")
	h.Must(`holdfast plan --exit-code --from /src`)
}

func TestASocketMovesWhileItsServiceRuns(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/proxy.service", "[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd 127.0.0.1:80\n")
	h.Must(`systemctl start nginx`)
	h.declare(fileSurface + `out: /etc/systemd/system/proxy.socket, enable_unit: proxy.socket, restart_unit: proxy.socket}
health: {timeout: 100ms, checks: [{id: sane, command: '! grep -q 7003 /etc/systemd/system/proxy.socket'}]}`)
	socket := func(port string) string {
		return "[Socket]\nListenStream=127.0.0.1:" + port + "\n[Install]\nWantedBy=sockets.target\n"
	}
	const answers = `for port in 7001 7002 7003; do ! curl -fso /dev/null "http://127.0.0.1:$port/" || echo $port; done; systemctl is-active proxy.socket`
	for _, port := range []string{"7001", "7002"} {
		h.converges(socket(port))
		h.Want(port+"\nactive", answers)
	}
	h.refuses(socket("7003"), "health check sane")
	h.Want("7002\nactive", answers)

	// systemd stops listening as soon as it reads a new address, whether or not a restart follows.
	h.declare(fileSurface + "out: /etc/systemd/system/proxy.socket, enable_unit: proxy.socket, notify: [judge]}" + judge)
	h.refuses(socket("7003")+"# bad\n", "verify judge")
	h.Want("7002\nactive", answers)
	h.converges(socket("7001"))
	h.Want("7001\nactive", answers)

	// So it does when the script of a package that goes has it read the address.
	const listener = fileSurface + "out: /etc/systemd/system/proxy.socket, enable_unit: proxy.socket, notify: [judge]}"
	h.Must(`mkdir -p /root/tree/DEBIAN; printf '#!/bin/sh\nsystemctl daemon-reload\n' >/root/tree/DEBIAN/postrm; chmod 755 /root/tree/DEBIAN/postrm
		` + makeDeb + `deb /src reloader 1 'systemctl daemon-reload'`)
	h.declare(listener + "\n- {id: p, kind: package, debs: [reloader.deb]}" + judge)
	h.converges(socket("7001"))
	h.declare(listener + judge)
	h.refuses(socket("7003")+"# bad\n", "verify judge")
	h.Want("7001\nactive", answers)
	h.converges(socket("7002"))
	h.Want("7002\nactive", answers)
}

// writeOne makes /src a release of one template.
func (h *Host) writeOne(surfaces, template string) {
	h.t.Helper()
	h.WriteTree("/src", map[string]string{"manifest.yaml": "manifest_version: 1\nsurfaces:\n" + surfaces + "\n", "t": template})
}

// offerOne delivers a release of one template, and waits for its trial.
func (h *Host) offerOne(version, surfaces, template string) (string, int) {
	h.t.Helper()
	h.writeOne(surfaces, template)
	return h.Run(`holdfast deliver /src --version "$1" --wait`, version)
}

func (h *Host) passesOne(version, surfaces, template string) {
	h.t.Helper()
	if out, status := h.offerOne(version, surfaces, template); status != 0 {
		h.t.Fatalf("%s: exit status %d\n%s", version, status, out)
	}
}

// awaitCommit returns a command that waits until the converge of a version has finished, actions and all.
func awaitCommit(version string) string {
	return "until grep -qs " + version + "/release /var/lib/holdfast/record.json && ! ls /var/lib/holdfast/journal/*; do sleep 0.05; done"
}

func TestAUnitThatDiesOnTrialFailsIt(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	const surface = fileSurface + "out: /etc/systemd/system/app.service, enable_unit: app, restart_unit: app}"
	// This one ends well, and waits for its next start.
	h.Settle(2 * time.Second)
	h.passesOne("A", surface, "[Service]\nExecStart=sleep 0.8\nRestart=always\nRestartSec=1h\n")
	h.WaitFor("auto-restart", `systemctl show -P SubState app`)
	// And one that holdfast found stopped is not its to judge.
	h.Write("/etc/systemd/system/job.service", "[Service]\nType=oneshot\nExecStart=false\n")
	h.passesOne("B", surface+"\n- {id: b, kind: render_from_state, template: t, out: /etc/job.conf, restart_unit: job}",
		"[Service]\nExecStart=sh -c '"+awaitCommit("B")+"; systemctl start job; sleep infinity'\n")
	h.Wait(`systemctl is-failed job`)

	h.Settle(time.Hour)
	out, _ := h.offerOne("C", surface, "[Service]\nExecStart=sh -c '"+awaitCommit("C")+"; exit 1'\n")
	wantText(t, out, "version C has failed", "app.service is failed")
	h.Wait(`systemctl is-active app; grep -q infinity /etc/systemd/system/app.service`)
}

func TestADaemonThatAnActionStartsOutlivesTheSupervisor(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	const surface = fileSurface + `out: /etc/a.conf, notify: [web]}
actions: {web: {run: nginx -s reload, fallback: nginx}}
health: {checks: [{id: web, command: 'curl -fsS http://127.0.0.1/'}]}`
	h.passesOne("A", surface, "")
	before := h.Must(`pgrep -ox nginx`)
	h.passesOne("B", surface, "")
	killed := h.Must(`systemctl show -P InvocationID holdfast; systemctl kill -s KILL holdfast`)
	h.Wait(`[ "$(systemctl show -P InvocationID holdfast)" != "$1" ]; systemctl is-active holdfast`, killed)
	h.Want(before, `pgrep -ox nginx`)
	h.Want("", `systemctl list-units --failed --plain --no-legend 'holdfast*'; journalctl -u holdfast | grep 'left running' || true`)

	// The record outlives a purge, but its checks do not judge a version with no release.
	h.Must(`dpkg -P holdfast`)
	h.Install()
}

func TestAUnitThatWasFailingIsStillMeantToRun(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const unit = "[Service]\nExecStartPre=test ! -e /run/down\nExecStart=sleep infinity\nRestart=always\nRestartSec=1h\n[Install]\nWantedBy=multi-user.target\n"
	const surface = fileSurface + "out: /etc/systemd/system/app.service, enable_unit: app, restart_unit: app}"
	h.declare(surface)
	h.converges(unit)
	h.Must(`touch /run/down; systemctl kill app`)
	h.Wait(`[ "$(systemctl show -P SubState app)" = auto-restart ]`)

	h.converges(unit + "# not to blame\n")
	h.declare(surface + "\nhealth: {timeout: 100ms, checks: [{id: never, command: 'false'}]}")
	h.refuses(unit, "health check never")
	h.Want("auto-restart", `systemctl show -P SubState app`)
}

func TestEnablingIsAChangeAndASkippedSurfaceKeepsItsUnit(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const other = "\n- {id: b, kind: render_from_state, template: t, out: /etc/b.conf"
	h.declare(fileSurface + "out: /etc/a.conf, enable_unit: nginx}" + other + "}")
	h.converges("")
	for _, skipped := range []string{"fail_soft: true, mode: 600, prepare: 'false'", "wired: false", "when: {exists: /nothing}"} {
		h.declare(fileSurface + "out: /etc/a.conf}" + other + ", enable_unit: nginx, " + skipped + "}")
		h.converges("")
		h.unitIs("nginx", "active enabled")
	}
	h.declare(fileSurface + "out: /etc/a.conf}" + other + "}")
	if out, status := h.Run(`holdfast plan --exit-code --from /src`); status != 3 {
		t.Errorf("a plan that stops nginx exits %d:\n%s", status, out)
	}
}

func TestCaddyTakesAChangeAfterRefusingOne(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Must(`echo 'server { listen 8080; }' >/etc/nginx/sites-available/default; systemctl start nginx`)
	h.declare(fileSurface + "out: /etc/caddy/Caddyfile, enable_unit: caddy, reload_unit: caddy}")
	site := func(port, text string) string { return "http://:" + port + " {\n\trespond " + text + "\n}\n" }
	h.converges(site("80", "first"))
	h.refuses(site("8080", "taken"), "reload_unit caddy.service")
	h.Want("first", `curl -fsS http://127.0.0.1/`)
	h.converges(site("80", "second"))
	h.Want("second", `curl -fsS http://127.0.0.1/`)
}

func TestAnImagesUnitStartsWithTheFirstConvergeThatRunsCommands(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.declare(appUnit)
	h.Write("/src/t", sleeper+wanted)
	h.Must(`holdfast converge --no-actions --from /src; holdfast converge --from /src`)
	h.Want("enabled\nactive", `systemctl is-enabled app; systemctl is-active app`)
}
