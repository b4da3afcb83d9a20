//go:build integration

package integration

import "testing"

func TestARollbackDoesNotMissAnOptionalPackageThatNeverWas(t *testing.T) {
	t.Parallel()
	h := bootSupervised(t, "demo-")
	const each = `- {id: p, kind: package, for_each: list, packages: ["{{ item }}"], fail_soft: true}`
	h.release("A", each, "vars: {list: [demo-old, nonesuch]}")
	h.release("B", each, "vars: {list: [demo-helper, nonesuch]}")
	h.delivers("A")
	before := h.Must(`dpkg-query -W 'demo-*'`)
	h.delivers("B")
	h.Must(`holdfast-rollback --back`)
	h.Wait(`grep -q '"release": *"[^"]*/A/release"' /var/lib/holdfast/record.json`)
	wantText(t, h.Must(`holdfast converge 2>&1`), "p[nonesuch] keeps what it had")
	h.Want(before, `dpkg-query -W 'demo-*'`)
	h.Want("", `cat /var/lib/holdfast/differences.json 2>/dev/null || true`)
}

func TestFilesAreRepairedWhileAnOldPackageCannotBeSetUp(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.deb("shop", "1", `script postinst 'test ! -e /run/no'`)
	h.deb("shop", "2", "")
	h.ships("A", "shop_1", "- {id: f, kind: render_from_state, template: t, out: /etc/f}")
	h.Write("/root/A/t", "ours")
	h.ships("B", "shop_2")
	h.reaches("A")
	h.reaches("B")
	h.Must(`touch /run/no; holdfast converge --from /root/A; echo edited >/etc/f`)
	o := h.holdfast("converge", "A")
	wantText(t, o.changes(), "/etc/f")
	wantText(t, findingsText(o), "p keeps what it had: dpkg still cannot set up shop")
	h.Want("ours", `cat /etc/f`)

	h.Must(`rm /run/no`)
	h.reaches("A")
	h.Want("", `dpkg --audit`)
	h.applies("A", "")
}

func TestTheScriptsOfTheNewerPackagesDoNotWriteToARestoredSnapshot(t *testing.T) {
	t.Parallel()
	h := bootSupervised(t, "demo-")
	data := func(schema string) string {
		return "- {id: db, kind: data, out: /var/lib/db, schema: " + schema + ", migrate: 'echo " + schema + " >$HOLDFAST_DATA/form'}"
	}
	h.release("A", data("1"))
	h.release("B", data("2"), "- {id: app, kind: package, packages: [demo-app=2.0]}",
		"health: {timeout: 100ms, checks: [{id: up, command: 'test ! -e /run/broken'}]}")
	h.delivers("A")
	h.Must(`printf 'settle: 1h\ninterval: 1s\n' >/etc/holdfast/config.yaml; holdfast deliver /root/B --version B`)
	h.Wait(`grep -q trial_ends /run/holdfast/status.json; grep -qx 2 /var/lib/db/form`)
	h.hook("demo-app 2.0 p*rm remove", "echo scribbled >>/var/lib/db/form; touch /run/script-ran")
	h.Must(`chmod +x /root/hook; touch /run/broken`)
	h.rollsBack("B")
	h.Want("1", `test -e /run/script-ran; cat /var/lib/db/form`)
}

// That is how a host stands after the rollback of the release that first installed a database.
func TestAServerThatIsInstalledOnExistingDataRunsAfterTheMigration(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.Write("/var/lib/db/rows", "old\n")
	h.release("src", "- {id: app, kind: package, packages: [demo-app=2.0]}",
		"- {id: db, kind: data, out: /var/lib/db, schema: 1, stop: [demo-app.service], server: demo-app.service, migrate: 'true'}")
	// As Debian's own do, the script enables the service before it starts it.
	h.hook("demo-app 2.0 postinst configure*", "systemctl add-wants multi-user.target demo-app")
	h.Must(`chmod +x /root/hook; holdfast converge --from /root/src`)
	h.Want("active", `systemctl is-active demo-app || true`)
}
