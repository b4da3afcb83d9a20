//go:build integration

package integration

import (
	"testing"

	"holdfast/internal/testkit"
)

const (
	sleeper   = "[Service]\nExecStart=sleep infinity\n"
	neverWell = "\nhealth: {timeout: 100ms, checks: [{id: never, command: 'false'}]}"
)

// blames is refuses for a failure that must be held against the release, or the host.
func (h bareHost) blames(whom, text string) {
	h.t.Helper()
	h.Write("/src/t", text)
	wantText(h.t, h.Must(`! holdfast converge --from /src --json`), `"blame": "`+whom+`"`)
}

func TestWhatSystemdRefusesOfAUnitIsTheReleasesFault(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/other.service", "[Unit]\nRequires=app.service\nAfter=app.service\n"+sleeper)
	h.declare(appUnit)
	bad := []string{
		"[Unit]\nRequires=other.service\nAfter=other.service\n" + sleeper + wanted,
		"",
		"[Unit]\nRefuseManualStart=yes\n" + sleeper + wanted,
		"[Unit]\nRequires=missing.service\n" + sleeper + wanted,
		"[Service]\n" + wanted,
		"[Service\n",
		sleeper + "[Install]\nAlias=app.socket\n",
		sleeper + "[Install]\nAlias=other.service\n",
	}
	for _, unit := range bad {
		h.blames("release", unit)
		h.Want("", `find /etc/systemd/system -name 'app.*'; systemctl list-units --plain --no-legend app.service other.service`)
	}
	h.converges(sleeper + wanted)
	for _, unit := range bad {
		h.blames("release", unit)
		h.unitIs("app", "active enabled")
	}
	// The operator's mask is the host's.
	h.Must(`systemctl mask nginx`)
	h.declare(appUnit + "\n- {id: b, kind: render_from_state, template: t, out: /etc/b.conf, enable_unit: nginx}")
	h.blames("host", sleeper+wanted)
}

func TestAUnitsLinksFollowItsInstallSection(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const links = `echo $(find /etc/systemd/system -lname '*/app.service' -printf '%P\n' | sort)`
	const theirs = "theirs.target.wants/app.service"
	h.Must(`cd /etc/systemd/system; mkdir theirs.target.wants; ln -s /etc/systemd/system/app.service theirs.target.wants/`)
	h.declare(appUnit + neverWell)
	h.refuses(sleeper+wanted, "health check never")
	h.Want(theirs, links)

	h.declare(appUnit)
	h.converges(sleeper + wanted)
	const moved = sleeper + "[Install]\r\nWantedBy=sockets.target\r\nRequiredBy = nginx.service\r\nAlias=%p-too.service\r\n"
	h.declare(appUnit + neverWell)
	h.refuses(moved, "health check never")
	h.Want("multi-user.target.wants/app.service "+theirs, links)
	h.declare(appUnit)
	h.converges(moved)
	h.Want("app-too.service nginx.service.requires/app.service sockets.target.wants/app.service "+theirs, links)
	h.converges(sleeper + wanted)
	h.Want("multi-user.target.wants/app.service "+theirs, links)

	// A drop-in of another surface counts too, as it comes and as it goes.
	h.Write("/src/extra", "[Install]\nWantedBy=\nWantedBy=graphical.target\n")
	h.declare(appUnit + "\n- {id: b, kind: render_from_state, template: extra, out: /etc/systemd/system/app.service.d/extra.conf}")
	h.converges(sleeper + wanted)
	h.Want("graphical.target.wants/app.service "+theirs, links)
	h.declare(appUnit)
	h.converges(sleeper + wanted)
	h.Want("multi-user.target.wants/app.service "+theirs, links)
	h.declare(fileSurface + "out: /etc/other.conf}")
	h.converges("")
	h.Want(theirs, links)
}

func TestEnableUnitDoesWhatSystemctlEnableDoes(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	const script = "#!/bin/sh\n### BEGIN INIT INFO\n# Provides: olde\n# Required-Start:\n# Required-Stop:\n# Default-Start: 2 3 4 5\n# Default-Stop: 0 1 6\n### END INIT INFO\n"
	state := func(unit string) string {
		return `echo $(systemctl is-enabled ` + unit + ` 2>/dev/null) $(systemctl is-active ` + unit + `)`
	}
	h.Write("/etc/init.d/olde", script)
	h.Write("/lib/systemd/system/real.service", sleeper+wanted)
	h.Must(`ln -s real.service /lib/systemd/system/nickname.service`)
	for name, unit := range map[string]string{"olde": "olde", "nickname": "real"} {
		surface := fileSurface + "out: /etc/a.conf, enable_unit: " + name + "}"
		h.declare(surface + neverWell)
		h.refuses(name, "health check never")
		h.Want("disabled inactive", state(unit))
		h.declare(surface)
		h.converges(name)
		h.Want("enabled active", state(unit))
		h.converges(name + " again")
		h.declare(fileSurface + "out: /etc/a.conf}")
		h.converges("")
		h.Want("disabled inactive", state(unit))
	}
	h.declare(appUnit)
	h.Write("/src/t", sleeper)
	wantText(t, h.Must(`holdfast converge --from /src`), "app.service has no [Install] section")
	h.Want("static active", state("app"))
}

func TestAnUndoStopsWhatAUnitPulledIn(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/helper.service", sleeper)
	h.Must(`systemctl start nginx`)
	h.declare(appUnit + neverWell)
	h.refuses("[Unit]\nWants=helper.service nginx.service\n"+sleeper+wanted, "health check never")
	h.Want("inactive inactive active", `echo $(systemctl is-active app helper nginx)`)
}

func TestAUnitStopsWhenItsOnlyFileGoes(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	surfaces := ""
	for _, unit := range []string{"helper", "nginx", "theirs"} {
		surfaces += "- {id: " + unit + ", kind: render_from_state, template: t, out: /etc/systemd/system/" + unit + ".service}\n"
	}
	h.declare(surfaces)
	h.converges(sleeper + wanted)
	h.Must(`systemctl start helper nginx; systemctl enable --now theirs`)
	const states = `echo $(systemctl is-active helper nginx theirs)`
	h.declare(neverWell)
	h.refuses("", "health check never")
	h.Want("active active active", states)
	h.declare("")
	h.converges("")
	h.Want("inactive active active", states)
}

func TestAStopWithinTheUnitsOwnTimeoutIsWaitedFor(t *testing.T) {
	testkit.Long(t, "HOLDFAST_LONG")
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/slow.service", sleeper+"ExecStop=sh -c '! rm /run/slow || sleep 65'\n")
	h.Must(`touch /run/slow; systemctl start slow`)
	h.declare(fileSurface + "out: /etc/slow.conf, restart_unit: slow}")
	h.converges("")
	h.Want("active", `test ! -e /run/slow; systemctl is-active slow`)
}

func TestTwoSurfacesThatRestartAUnitGetTheLongerTimeout(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.Write("/etc/systemd/system/slow.service", sleeper+"ExecStartPre=sh -c 'while test -e /run/held; do sleep 0.1; done; sleep 1'\n")
	h.Must(`systemctl start slow; touch /run/held`)
	const hasty = fileSurface + "out: /etc/a.conf, restart_unit: slow, timeout: 300ms}"
	h.declare(hasty)
	h.refuses("", "restart_unit slow.service")
	h.Wait(`rm -f /run/held; systemctl is-active slow`)
	h.declare(hasty + "\n- {id: b, kind: render_from_state, template: t, out: /etc/b.conf, restart_unit: slow, timeout: 1m}")
	h.converges("")
}

func TestAnHTTPCheckSendsItsPasswordAndNeverShowsIt(t *testing.T) {
	t.Parallel()
	h := bootBare(t)
	h.WriteTree("/srv", map[string]string{"httpd.conf": "/:mon:open@sesame\n", "index.html": "hi"})
	h.Must(`busybox httpd -c /srv/httpd.conf -h /srv -p 127.0.0.1:8098`)
	check := func(password string) {
		h.declare(fileSurface + "out: /etc/a.conf}\nhealth: {timeout: 1s, checks: [{id: web, http: 'http://mon:" + password + "@127.0.0.1:8098/', timeout: 1m}]}")
	}
	check("open%40sesame")
	h.converges("")
	check("wrong-sesame")
	h.refuses("changed", "401")
	h.Want("", `{ holdfast converge --from /src --json; holdfast plan --from /src; holdfast lint /src; } 2>&1 | grep sesame || true`)
}
