//go:build integration

package integration

import "testing"

func TestAPackagesScriptDoesNotRestartItsServiceOnTheFilesOfAnotherRelease(t *testing.T) {
	t.Parallel()
	h := bootSupervised(t, "demo-")
	h.Write("/etc/systemd/system/demo-app.service.d/log.conf", "[Service]\nExecReload=/bin/true\n"+
		`ExecStartPre=sh -c 'echo $(dpkg-query -W demo-app | cut -f2) $(cat /etc/demo-app/release) >>/run/starts'`+"\n")
	for name, version := range map[string]string{"A": "1.0", "B": "2.0", "bad": "2.0"} {
		h.Write("/root/"+name+"/t", name+"\n")
		h.release(name,
			"- {id: app, kind: package, packages: [demo-app="+version+"]}",
			"- {id: conf, kind: render_from_state, template: t, out: /etc/demo-app/release, reload_unit: demo-app}",
			"health: {timeout: 100ms, checks: [{id: "+name+", command: 'test "+name+" != bad'}]}")
	}
	h.delivers("A")
	const starts = `uniq /run/starts | paste -sd,; : >/run/starts`
	h.Must(starts)

	h.Must(`holdfast deliver /root/bad --version bad`)
	h.rollsBack("bad")
	h.Want("2.0 bad,1.0 A", starts)

	// The release only reloads the service, which would leave the old program running.
	h.delivers("B")
	h.Want("2.0 B", starts)
	wantText(t, h.state(), "serves 2.0")

	h.Must(`holdfast-rollback --to A`)
	h.Wait(`cd /var/lib/holdfast; grep -q '"release": *"[^"]*/A/release"' record.json; [ -z "$(ls journal)" ]`)
	h.Want("1.0 A", starts)
	wantText(t, h.state(), "serves 1.0")
}
