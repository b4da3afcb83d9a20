//go:build integration

package integration

import (
	"fmt"
	"testing"
	"time"
)

// onTrialOne offers a release whose trial lasts, and waits until its checks have passed.
func (h *Host) onTrialOne(version, surfaces, template string) {
	h.t.Helper()
	h.Settle(time.Hour)
	h.writeOne(surfaces, template)
	h.Must(`holdfast deliver /src --version "$1"`, version)
	h.awaitChecksPassing(version)
}

func (h *Host) awaitChecksPassing(version string) {
	h.t.Helper()
	h.Wait(`! test -s "/var/lib/holdfast/failed/$1" || exit 0; holdfast status | grep -F "$1, on trial until"`, version)
	h.Want("", `cat "/var/lib/holdfast/failed/$1" 2>/dev/null || true`, version)
}

// awaitStatus waits until status says text, and fails at once if the version fails instead.
func (h *Host) awaitStatus(version, text string) {
	h.t.Helper()
	h.Wait(`test -s "/var/lib/holdfast/failed/$1" || holdfast status --json | grep -F "$2"`, version, text)
	h.Want("", `cat "/var/lib/holdfast/failed/$1" 2>/dev/null || true`, version)
}

// gatedService is ready only while /run/gate exists, and no longer once it is stopped.
const gatedService = `[Service]
RuntimeDirectory=%[1]s
ExecStart=sh -c 'until test -e /run/gate; do sleep 0.1; done; touch /run/%[1]s/ready; exec sleep infinity'
` + wanted

func TestWhatAnOperatorDoesToAServiceDoesNotFailATrial(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.startDocker(composePlugin)
	h.Write("/etc/systemd/system/db.service", fmt.Sprintf(gatedService, "db"))
	h.Must(`touch /run/gate; systemctl enable --now db`)
	// The container stops serving as soon as it is asked to stop, and ends only once the gate is open.
	h.Write("/opt/app/compose.yml", `services: {web: {image: 'registry.example/app/web:1', network_mode: none, stop_grace_period: 5m, volumes: ["/run:/host"], command: [sh, -c,
  'trap "/bin/busybox rm /host/web-ready; until test -e /host/gate; do /bin/busybox sleep 0.1; done; exit" TERM; : >/host/web-ready; while /bin/busybox sleep 0.1; do :; done']}}`)
	h.Must(`docker compose -f /opt/app/compose.yml up -d`)
	h.Install()
	release := func(timeout string) string {
		return appUnit + "\nhealth: {timeout: " + timeout + ", checks: [{id: all, command: 'ls /run/app/ready /run/db/ready /run/web-ready'}]}"
	}
	app := fmt.Sprintf(gatedService, "app")
	h.passesOne("A", release("1m"), app)
	h.onTrialOne("B", release("1m"), app+"# B\n")
	for _, restart := range []string{"systemctl restart app", "systemctl restart db", "docker restart app-web-1"} {
		h.Must(`rm /run/gate; ` + restart + ` >/dev/null 2>&1 &`)
		h.awaitStatus("B", `"unhealthy": "health check all`)
		h.Must(`touch /run/gate`)
		h.awaitChecksPassing("B")
	}

	// A service that is left stopped blocks the trial, however short the timeout is.
	h.onTrialOne("C", release("3s"), app+"# C\n")
	for _, c := range []struct{ tool, name, says string }{
		{"systemctl", "app", "app.service"}, {"docker", "app-web-1", "the container app-web-1"},
	} {
		h.Must(`"$1" stop "$2"`, c.tool, c.name)
		h.awaitStatus("C", "someone has stopped "+c.says)
		h.Must(`"$1" start "$2"`, c.tool, c.name)
		h.awaitChecksPassing("C")
	}

	// A restart that does not bring the service back excuses nothing.
	h.Must(`rm /run/gate; systemctl restart app`)
	h.Wait(`test -s /var/lib/holdfast/failed/C`)
}

func TestAJobThatTheReleasesTimerStartsMustNotFail(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.WriteTree("/src", map[string]string{
		"tick.timer":  "[Timer]\nUnit=job.service\nOnActiveSec=0\nOnUnitActiveSec=500ms\nAccuracySec=1ms\n" + wanted,
		"job.service": "[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nExecStart=sh /etc/job\n",
	})
	const surfaces = `- {id: timer, kind: render_from_state, template: tick.timer, out: /etc/systemd/system/tick.timer, enable_unit: tick.timer}
- {id: job, kind: render_from_state, template: job.service, out: /etc/systemd/system/job.service}
` + fileSurface + "out: /etc/job}" + impatient
	h.passesOne("A", surfaces, "! test -e /run/broken")

	// Only the script changes. The second one outlasts the timer's period, so its unit is hardly ever seen failed.
	for version, script := range map[string]string{"quick": "", "slow": "sleep 1; "} {
		h.onTrialOne(version, surfaces, script+"! test -e /run/bad")
		h.Must(`touch /run/bad`)
		h.Wait(`grep 'job.service, which tick.timer starts, has failed' "/var/lib/holdfast/failed/$1"`, version)
		nginxSite{h}.runs("A")
		h.Must(`rm /run/bad`)
		h.Wait(`holdfast check; [ "$(systemctl show -P ActiveState job)" = inactive ]`)
	}

	// After the trial it is reported, and is not held against the next release.
	h.Must(`touch /run/broken`)
	h.Wait(`holdfast check | grep 'job.service, which tick.timer starts, has failed'`)
	h.onTrialOne("no-better", surfaces, "! test -e /run/broken # still")
	h.awaitStatus("no-better", "job.service, which tick.timer starts, has failed")
	h.Settle(0)
	h.Wait(`grep no-better /var/lib/holdfast/unproven`)
	h.Must(`rm /run/broken`)
	h.Wait(`systemctl reload holdfast; grep -x no-better /var/lib/holdfast/known-good`)
}

func TestAFaultOfAVolumeThatTheReleaseWritesToDoesNotFailATrial(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.Must(`mkdir /mnt/volume /mnt/backup; mount -t tmpfs -o size=4M,nr_inodes=200 volume /mnt/volume
		mount -t tmpfs -o size=1M backup /mnt/backup; ! cat /dev/zero >/mnt/backup/full 2>/dev/null || exit`)
	// It dies of the first write that fails, and no check asks it anything.
	const writer = "[Service]\nExecStart=sh -ec 'while sleep 0.1; do echo x >/mnt/volume/app/x; rm /mnt/volume/app/x; done'\n"
	const fill, free = `while ! [ "$(stat -f -c %a /mnt/volume)" = 0 ]; do cat /dev/zero >>/mnt/volume/full 2>/dev/null || true; done`, `rm -r /mnt/volume/full`
	const directory = "- {id: dir, kind: directory, out: /mnt/volume/app}\n"
	h.passesOne("A", appUnit, sleeper+wanted)
	for i, c := range []struct{ surface, unit, harm, mend, says string }{
		{"- {id: db, kind: data, out: /mnt/volume/app, schema: 1}\n", "Restart=always\nRestartSec=1\n", fill, free, "is full"},
		{directory, "", `until mount -o remount,ro /mnt/volume; do :; done`, `mount -o remount,rw /mnt/volume`, "is read-only"},
		{directory, "", `mkdir /mnt/volume/full; until ! systemctl -q is-active app; do mktemp -p /mnt/volume/full >/dev/null 2>&1 || sleep 0.01; done`, free, "is full"},
	} {
		version := fmt.Sprint("B", i)
		h.onTrialOne(version, c.surface+appUnit+impatient, writer+c.unit+"# "+version+"\n"+wanted)
		h.Must(c.harm)
		h.awaitStatus(version, `"state": "blocked"`)
		wantText(t, h.Must(`holdfast status`), "/mnt/volume/app "+c.says)
		h.Must(c.mend)
		h.awaitChecksPassing(version)
		h.Must(`systemctl is-active app`)
	}
	// The backup drive has been full all along, and excuses nothing.
	h.Must(`systemctl kill -s KILL app`)
	h.Wait(`test -s /var/lib/holdfast/failed/B2`)
	nginxSite{h}.runs("A")

	// A volume that only the unit names counts too, and so does a failure within the converge.
	h.Settle(0)
	h.Must(`mkdir -p /mnt/volume/app; rm -f /mnt/volume/app/x; ` + fill)
	const starter = "[Service]\nWorkingDirectory=/mnt/volume/app\nExecStartPre=sh -c 'echo x >x'\nExecStart=sleep infinity\n"
	out, _ := h.offerOne("C", appUnit+impatient, starter+wanted)
	wantText(t, out, "blocked by the host", "/mnt/volume/app is full")
	h.Must(free + `; holdfast retry`)
	h.WaitMarker("known-good", "C")
}

// packageRelease writes a release with version $1 of a package and of a file, whose check passes unless /run/bad-$1 exists.
const packageRelease = `mkdir -p "/v$1" "/p$1/DEBIAN"; echo "$1" >"/v$1/t"
printf 'Package: app\nVersion: %s\nArchitecture: all\nMaintainer: tests\nDescription: app\n' "$1" >"/p$1/DEBIAN/control"
dpkg-deb -b "/p$1" "/v$1/app.deb" >/dev/null
cat >"/v$1/manifest.yaml" <<END
manifest_version: 1
surfaces:
  - {id: app, kind: package, debs: [app.deb]}
  - {id: conf, kind: render_from_state, template: t, out: /etc/app.conf}
health: {timeout: 1h, checks: [{id: ok, command: '! test -e /run/bad-$1'}]}
END
`

func TestHoldfastsOwnPackageLeavesNoMixInMidConverge(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	const sides = `echo $(cat /etc/app.conf) $(dpkg-query -W -f '${Version}' app)`
	h.Must(packageRelease+`holdfast deliver /v1 --version 1 --wait`, "1")
	h.Must(packageRelease+`touch /run/bad-2; holdfast deliver /v2 --version 2`, "2")
	h.WaitFor("2 2", sides)
	const untouched = `ls /usr/lib/holdfast/versions /usr/bin/holdfast; systemctl show -P MainPID holdfast`
	before := h.Must(untouched)
	wantText(t, h.Must(`! dpkg -r holdfast`), "a converge is under way, so holdfast was not removed")
	h.Want(before, untouched)

	// An upgrade goes ahead: the converge is undone once dpkg is free, and the new program makes it again.
	h.Dpkg(laterPackage)
	h.Wait(`holdfast status | grep '^running  *1_1.1.0'`)
	h.WaitFor("2 2", `test -e /var/lib/holdfast/journal/committing.json; holdfast status | grep -Eq 'doing +(running a command|checking health)'; `+sides)

	h.Must(`systemctl stop holdfast`)
	h.Want("1 1", sides)
	h.Must(`holdfast converge >/dev/null 2>&1 & until grep -q 2 /etc/app.conf; do sleep 0.1; done; kill -KILL $!`)
	wantText(t, h.Must(`! dpkg -P holdfast`), "a converge was interrupted")
	h.Must(`rm /run/bad-2; holdfast converge; dpkg -P holdfast`)
	h.Want("2 2", sides)
}
