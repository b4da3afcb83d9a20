//go:build integration

package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

const (
	// crashTrial gives a service that ends after two seconds the time to do so twice.
	crashTrial = 6 * time.Second
	wanted     = "[Install]\nWantedBy=multi-user.target\n"
	appUnit    = fileSurface + "out: /etc/systemd/system/app.service, enable_unit: app, restart_unit: app}"
	appStack   = fileSurface + "out: /opt/app/compose.yml, restart_unit_compose_service: web}\ncompose_file: /opt/app/compose.yml"
	impatient  = "\nhealth: {timeout: 2s}"
)

// runs is how many trials a test makes: 20 in its long form.
func runs(short int) int {
	if os.Getenv("HOLDFAST_LONG") != "" {
		return 20
	}
	return short
}

// failsOne offers a release whose trial must fail, and say why.
func (h *Host) failsOne(version, surfaces, template, why string) {
	h.t.Helper()
	out, status := h.offerOne(version, surfaces, template)
	if status == 0 || h.Marker("known-good") == version {
		h.t.Fatalf("this passed its trial:\n%s\n%s\n%s", surfaces, template, out)
	}
	wantText(h.t, out, "version "+version+" has failed", why)
}

// failsOnceEnded is failsOne for a service that ends by itself. The trial is kept open until
// the script ended says that it has. Then the next round of checks that begins may pass the version.
func (h *Host) failsOnceEnded(version, surfaces, template, why, ended string) {
	h.t.Helper()
	began := time.Now()
	h.Settle(time.Hour)
	h.writeOne(surfaces, template)
	h.Must(`holdfast deliver /src --version "$1"`, version)
	h.Wait(`cd /var/lib/holdfast; ! test -s "failed/$1" || exit 0; holdfast status | grep -F "$1, on trial until"; `+ended, version)
	h.Settle(time.Since(began))
	h.Wait(`cd /var/lib/holdfast; test -s "failed/$1" || grep -qx "$1" known-good`, version)
	if reason := h.Marker("failed/" + version); !strings.Contains(reason, why) {
		h.t.Fatalf("this must fail over %s, and its reason is %q:\n%s\n%s", why, reason, surfaces, template)
	}
	nginxSite{h}.runs(h.Marker("known-good"))
}

func unitEnded(unit string) string {
	return `! systemctl -q is-active ` + unit + ` || [ "$(systemctl show -P NRestarts ` + unit + `)" -gt 0 ]`
}

func TestACrashLoopOfAUnitFailsItsTrial(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	h.passesOne("good", appUnit, "[Service]\nExecStart=sleep infinity\n"+wanted)
	endings := []string{"exit 1'\nRestart=on-failure", "exit 0'\nRestart=always", "exit 0'\nRestart=no", "kill -9 $$$$'\nRestart=on-abnormal", "exit 1'\nRestart=no"}
	for run := range runs(3) {
		health := []string{impatient, "\nhealth: {timeout: 2s, checks: [{id: app, unit: app}]}", "\nhealth: {timeout: 2s, checks: [{id: other, command: 'true'}]}"}[run%3]
		unit := fmt.Sprintf("[Service]\nExecStart=sh -c 'sleep 2; %s\nRestartSec=%s\n", endings[run%5], []string{"0", "100ms", "1s", "10s"}[run%4])
		h.failsOnceEnded("bad"+strconv.Itoa(run), appUnit+health, unit+wanted, "app.service", unitEnded("app"))
		h.Wait(`grep -q infinity "/proc/$(systemctl show -P MainPID app)/cmdline"`)
	}
}

func TestACrashLoopCountsHoweverTheServiceWasStarted(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	const loop = "[Service]\nExecStart=sh -c 'while sleep 1 && ! grep -qs bad /etc/%s; do :; done; sleep 1; exit 1'\nRestart=always\nRestartSec=0\n"
	h.WriteTree("/", map[string]string{
		"etc/systemd/system/worker.service":    "[Unit]\nPartOf=app.target\n" + fmt.Sprintf(loop, "app.conf"),
		"etc/systemd/system/app.target":        "[Unit]\nWants=worker.service\n",
		"etc/systemd/system/bystander.service": fmt.Sprintf(loop, "bystander.conf"),
		"etc/bystander.conf":                   "bad",
		"usr/local/bin/bounce":                 "#!/bin/sh\nsystemctl restart worker; sleep 2\n",
	})
	h.Must(`systemctl start app.target bystander`)
	h.Install()
	const file = fileSurface + "out: /etc/app.conf, "
	const script = file + "notify: [a]}\nactions: {a: {run: bounce}}"
	// A service that was looping before, and that restarts while the actions run, is the host's affair.
	h.Wait(`[ "$(systemctl show -P NRestarts bystander)" -gt 1 ]`)
	h.Settle(crashTrial)
	h.passesOne("good", script, "good")
	for i, surfaces := range []string{file + "restart_unit: app.target}", script} {
		h.failsOnceEnded("bad"+strconv.Itoa(i), surfaces+impatient, "bad", "worker.service", unitEnded("worker"))
		h.Wait(`grep -q good /etc/app.conf; holdfast converge; systemctl is-active worker`)
	}
}

func TestACommandThatEndsACrashLoopPassesItsTrial(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Write("/etc/systemd/system/worker.service", `[Unit]
StartLimitIntervalSec=0
[Service]
ExecStart=sh -c 'grep -qs good /etc/app.conf && exec sleep infinity'
Restart=always
RestartSec=2s
`)
	h.Must(`systemctl start worker`)
	h.Install()
	h.Wait(`[ "$(systemctl show -P NRestarts worker)" -gt 1 ]`)
	const surface = fileSurface + "out: /etc/app.conf, notify: [a]}\nactions: {a: {run: systemctl restart worker}}" + impatient
	h.Settle(3 * time.Second)
	out, _ := h.offerOne("no-better", surface, "bad")
	wantText(t, out, "unproven")
	h.passesOne("fix", surface, "good")
	h.WaitMarker("known-good", "fix")
	h.failsOnceEnded("relapse", surface, "bad", "worker.service", unitEnded("worker"))
}

func TestACrashLoopOfAContainerFailsItsTrial(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.startDocker(composePlugin)
	h.Install()
	stack := func(fields string) string { return "services: {web: {" + plainContainer + fields + "}}\n" }
	h.passesOne("good", appStack, stack("command: [sleep, 1d]"))
	h.Write("/usr/local/bin/up", "#!/bin/sh\ndocker compose -f /opt/app/compose.yml up -d\n")
	faults := []string{
		"command: [sh, -c, 'sleep 2; exit 1'], restart: unless-stopped",
		"command: [sleep, 1d], healthcheck: {test: [CMD, /bin/busybox, 'false'], interval: 3s, retries: 3}", // its verdict comes after the trial's usual end
		"command: [sleep, '2'], restart: always", "command: [sh, -c, 'sleep 2; exit 1'], restart: on-failure", "command: [sh, -c, 'sleep 2; exit 1']", "command: [sleep, '2']",
	}
	for run := range runs(3) {
		surfaces := appStack + []string{impatient, "\nhealth: {timeout: 2s, checks: [{id: other, command: 'true'}]}"}[run/6%2]
		if run%6 == 2 {
			surfaces = fileSurface + "out: /opt/app/compose.yml, notify: [up]}\nactions: {up: {run: up}}" + impatient
		}
		const why, ended = "the container app-web-1", `[ "$(docker inspect -f '{{.RestartCount}} {{.State.Running}}' app-web-1)" != '0 true' ]`
		if version := "bad" + strconv.Itoa(run); run%6 == 1 {
			h.Settle(crashTrial)
			h.failsOne(version, surfaces, stack(faults[1]), why)
		} else {
			h.failsOnceEnded(version, surfaces, stack(faults[run%6]), why, ended)
		}
		h.Wait(`holdfast converge; [ "$(docker inspect -f '{{.State.Status}} {{.Config.Cmd}}' app-web-1)" = 'running [sleep 1d]' ]`)
	}
}

func TestServicesThatAreMeantToEndPassTheirTrial(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.startDocker(composePlugin)
	h.Install()
	h.Settle(crashTrial)
	units := map[string]string{
		"daemon.service": "[Service]\nExecStart=sleep infinity\nRestart=always\n" + wanted,
		"once.service":   "[Service]\nType=oneshot\nExecStart=sleep 0.2\n" + wanted,
		"tick.timer":     "[Timer]\nOnActiveSec=0\nOnUnitInactiveSec=1\nAccuracySec=1ms\n" + wanted,
		"tick.service":   "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=touch /run/ticked\n",
		"idle.socket":    "[Socket]\nListenStream=127.0.0.1:7001\n" + wanted,
		"idle.service":   "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd --exit-idle-time=200ms 127.0.0.1:80\nRestart=on-failure\n",
	}
	surfaces := ""
	for name, text := range units {
		h.Write("/src/"+name, text+"# {{RELEASE_TAG}}\n")
		if surfaces += fmt.Sprintf("- {id: %s, kind: render_from_state, template: %[1]s, out: /etc/systemd/system/%[1]s", name); name != "tick.service" && name != "idle.service" {
			surfaces += fmt.Sprintf(", enable_unit: %s, restart_unit: %[1]s", name)
		}
		surfaces += "}\n"
	}
	h.Must(`systemctl start nginx`)
	const stack = "services: {web: {" + plainContainer + "command: [sleep, 1d], restart: always, labels: {v: '{{RELEASE_TAG}}'}, healthcheck: {test: [CMD, /bin/busybox, 'true'], interval: 2s}}}\n"
	for run := range runs(2) {
		h.passesOne("good"+strconv.Itoa(run), surfaces+appStack+"\nrelease_tag: '@RELEASE_TAG@'\nhealth: {checks: [{id: idle, http: 'http://127.0.0.1:7001/', timeout: 1m}]}", stack)
		h.WaitMarker("known-good", "good"+strconv.Itoa(run))
		h.Wait(`rm /run/ticked`)
		h.Must(`systemctl is-active daemon`)
	}
}
