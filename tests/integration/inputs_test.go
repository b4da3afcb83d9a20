//go:build integration

package integration

import (
	"strings"
	"testing"
)

func TestInputsOfARunningSupervisor(t *testing.T) {
	t.Parallel()
	h := Boot(t)
	h.Install()
	release := func(version, settings string) {
		h.WriteTree("/root/"+version, map[string]string{
			"env": "T={{TOK}}\n",
			"unit": "[Service]\nRuntimeDirectory=app\n" + settings +
				"ExecStart=/bin/sh -c 'echo ok >/run/app/health; until test -e /run/go; do sleep 0.1; done; touch /var/lib/app.db 2>/run/app/e || mv /run/app/e /run/app/health; exec sleep infinity'\n" +
				"[Install]\nWantedBy=multi-user.target\n",
			"manifest.yaml": `manifest_version: 1
surfaces:
  - {id: env, kind: render_from_state, template: env, out: /etc/app.env, secret_surface: true}
  - {id: unit, kind: render_from_state, template: unit, out: /etc/systemd/system/app.service, enable_unit: app, restart_unit: app}
health: {checks: [{id: app, command: "! grep -vx ok /run/app/health && test -s /run/app/health"}]}
`})
	}
	release("1", "")
	release("2", "ProtectSystem=strict\n")
	h.Settle(0)
	h.Must(`echo old | holdfast set --secret TOK; holdfast deliver /root/1 --version 1 --wait`)

	// The operator opens the secret, and is slow to paste it.
	h.Must(`mkfifo /run/paste; systemd-run -q sh -c 'exec >/etc/holdfast/secrets/TOK; cat /run/paste'`)
	h.Wait(`holdfast status | grep 'TOK is open for writing'`)
	h.Want("T=old", `cat /etc/app.env`)
	h.Must(`echo new >/run/paste`)
	h.Wait(`grep -x T=new /etc/app.env`)

	// Late in its trial, the release's service complains of a disk that only it cannot write to.
	h.Write("/etc/holdfast/config.yaml", "settle: 1h\n")
	h.Must(`holdfast deliver /root/2 --version 2`)
	h.Wait(`grep -q trial_ends /run/holdfast/status.json; grep Protect /etc/systemd/system/app.service; test ! -e /var/lib/holdfast/journal/committing`)
	h.Must(`touch /run/go`)
	h.Wait(`test -s /var/lib/holdfast/failed/2; ! grep Protect /etc/systemd/system/app.service`)
	if reason := h.Marker("failed/2"); !strings.Contains(reason, "Read-only file system") {
		t.Errorf("version 2 failed for another reason: %s", reason)
	}
}
