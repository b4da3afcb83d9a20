//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
)

const upgradeChanges = "create package:demo-helper, remove package:demo-old, update package:demo-app, update package:demo-lib"

func TestPackagesAreInstalledRepairedAndDropped(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.Must(`dpkg -i /srv/debs/demo-old_1.0.deb`)
	h.release("src", "- {id: base, kind: package, packages: [demo-app=1.0, demo-old, demo-c++], notify: [note]}",
		"actions: {note: {run: echo >>/root/notified}}")

	// apt has no lists yet, and a plan does not fetch them.
	if got := h.holdfast("plan", "src"); !got.OK || got.changes() != "create package:demo-app, create package:demo-c++" {
		t.Fatalf("the plan is %+v", got)
	}
	h.Want("", `find /var/lib/apt/lists -name '*Packages*'`)
	// The mirror has a newer demo-lib, which this demo-app does not take. What it recommends is not installed.
	h.applies("src", "create package:demo-app, create package:demo-c++, create package:demo-lib")
	h.has("app=1.0 c++=1.0 lib=1.0 old=1.0")
	h.Want("demo-lib", `apt-mark showauto 'demo-.*'`)
	whole := h.state()
	wantText(t, whole, "serves 1.0")

	h.applies("src", "")
	h.Want("1", `wc -l </root/notified`)

	h.Must(`aptrepo vanish; dpkg --remove demo-app`)
	wantText(t, h.Must(`holdfast plan --from /root/src || true`), "package:demo-app", "install demo-app 1.0")
	h.applies("src", "create package:demo-app (drift)")
	h.wantState(whole, "the repair")
	h.Want("2", `wc -l </root/notified`)

	// A surface that is only left alone keeps its packages.
	h.release("src", "- {id: base, kind: package, packages: [demo-app=1.0, demo-old, demo-c++], when: {exists: /nowhere}}")
	h.applies("src", "")

	h.release("src", "- {id: renamed, kind: package, packages: [demo-c++]}")
	h.applies("src", "remove package:demo-app, remove package:demo-lib")
	h.has("c++=1.0 old=1.0")
	h.Want("setting = 1", `cat /etc/demo-app/app.conf`)
	h.release("src")
	h.applies("src", "remove package:demo-c++")
	h.has("old=1.0")
	h.Want("", `ls /var/lib/holdfast/packages/debs`)
}

func TestABareNameStaysAndAnExactVersionGoesUpOrDown(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	h.Must(`aptrepo publish demo-app_1.0 demo-lib_1.0; apt-get -qq update; aptrepo publish demo-`)
	h.release("src", "- {id: base, kind: package, packages: [demo-app, demo-virtual, 'demo-extra=1:1.0~rc1']}")
	h.applies("src", "create package:demo-extra, create package:demo-provider")
	h.applies("src", "")
	h.has("app=1.0 extra=1:1.0~rc1 lib=1.0 old=1.0 provider=1.0")

	// The lists have all that this needs, so they are not refreshed.
	h.Must(`rm /srv/repo/InRelease /srv/repo/Packages`)
	h.release("src", upgradeSurface)
	const changes = "create package:demo-helper, remove package:demo-extra, remove package:demo-old, remove package:demo-provider, update package:demo-app, update package:demo-lib"
	if got := h.holdfast("plan", "src"); got.changes() != changes {
		t.Errorf("the plan is %+v", got)
	}
	h.applies("src", changes)
	h.has("app=2.0 helper=1.0 lib=2.0")
	h.Want("setting = 2\nlocal = mine", `cat /etc/demo-app/app.conf /etc/demo-app/local.conf`)

	h.Must(`aptrepo vanish; cp /srv/debs/demo-app_1.0.deb /srv/debs/demo-lib_1.0.deb /root/src`)
	h.release("src", "- {id: base, kind: package, debs: [demo-app_1.0.deb, demo-lib_1.0.deb]}")
	if o := h.holdfast("converge", "src"); !o.OK {
		t.Fatal(o.Error)
	}
	h.Want("1.0 1.0", `echo $(cat /usr/share/demo-app/version /usr/share/demo-lib/version)`)

	// With nothing to change, a converge starts no program, uses no network and writes nothing.
	h.Must(`strace -f -qq -o /root/trace -e trace=execve,connect,rename,renameat,renameat2,unlinkat,fsync -e signal=none holdfast converge --from /root/src`)
	h.Want("", `grep -E '^[0-9]+ +(execve|connect|rename|unlink|fsync)' /root/trace | tail -n +2`)
}

func TestBadPackagesAreRefusedBeforeTheFirstChange(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	h.Must(`mkdir /root/src; cp /srv/debs/demo-foreign_1.0.deb /srv/debs/demo-lib_2.0.deb /root/src; echo text >/root/src/t
		mkdir -p /root/own/DEBIAN; sed s/demo-c++/holdfast/ /srv/build/demo-c++_1.0/DEBIAN/control >/root/own/DEBIAN/control
		dpkg-deb --build /root/own /root/src/own.deb; dpkg -i /root/src/own.deb`)
	h.hook("*", "touch /root/ran")
	for _, c := range []struct{ fields, says string }{
		{"packages: [demo-nothing]", "demo-nothing"},
		{"packages: [demo-.ib]", "demo-.ib"},
		{"packages: [demo-app=3.0]", "3.0"},
		{"packages: [demo-rival]", "apt would remove demo-old, which the release does not name"},
		{"packages: [demo-rival, demo-old]", "demo-old"},
		{"remove: [demo-lib]", "apt would remove demo-app"},
		{"remove: [apt, apt-utils]", "which the system cannot do without"},
		{"packages: [demo-ouster]", "holdfast's own package"},
		{"debs: [own.deb]", "holdfast's own package"},
		{"debs: [demo-foreign_1.0.deb]", `demo-foreign_1.0.deb: it is built for the architecture "s390x"`},
		{"packages: [demo-lib=1.0], debs: [demo-lib_2.0.deb]", "both demo-lib=1.0 and demo-lib=2.0"},
	} {
		h.release("src", "- {id: f, kind: render_from_state, template: t, out: /etc/demo-file}", "- {id: p, kind: package, "+c.fields+"}")
		if h.fails("release", c.says).Undone {
			t.Errorf("%s: a change had begun", c.fields)
		}
	}
	h.Must(`test ! -e /root/ran`)
}

func TestAFailingMaintainerScriptIsTheReleasesFaultAndIsUndone(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	h.release("src", upgradeSurface)
	for i, script := range []string{
		"demo-app 2.0 *", "demo-app 2.0 postinst*", "demo-helper *", "demo-helper 1.0 postinst*|demo-helper 1.0 p*rm*",
		"demo-app 2.0 postinst*|demo-app 2.0 p*rm*", "demo-old 1.0 prerm*", "demo-old 1.0 postrm*", "demo-lib 2.0 postinst*",
	} {
		if inQuickShare(i, 1, 3) {
			h.hook(script, "echo this script fails; exit 1")
			h.fails("release", "this script fails")
		}
	}
	h.hook("demo-app 2.0 postinst*", "sleep 600")
	h.release("src", "- {id: base, kind: package, packages: [demo-app=2.0], timeout: 10s}")
	if inQuickShare(0) {
		h.fails("release", "timed out")
	}
}

func TestAnUndoPutsBackWhatANewPackageTookOver(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	const unhealthy = "health: {timeout: 100ms, checks: [{id: no, command: 'false'}]}"
	h.release("src", "- {id: a, kind: package, packages: [demo-taker]}", "- {id: b, kind: package, packages: [demo-user]}", unhealthy)
	h.fails("release", "health")
	h.release("src", "- {id: a, kind: package, packages: [demo-rival], remove: [demo-old]}", unhealthy)
	h.fails("release", "health")

	// The same goes for the configuration files of a package that was removed and not purged.
	h.Must(`dpkg --remove demo-app`)
	h.release("src", upgradeSurface, unhealthy)
	h.fails("release", "health")
	wantText(t, h.state(), "demo-app 1.0 deinstall ok config-files", "app.conf:setting = 1")
}

func TestTheServiceOfAPackageIsJudgedAndCanBeMendedByTheReleasesFiles(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	// As Debian's own do, this package's script goes on though its service cannot start.
	h.Must(`mkdir /root/src; cd /srv/build; sed -i 's/restart demo-app/& || true/' demo-app_2.0/DEBIAN/postinst
		echo 'ExecStartPre=grep -q mended /etc/demo-app/app.conf' >>demo-app_2.0/lib/systemd/system/demo-app.service
		dpkg-deb --build demo-app_2.0 /root/src/app.deb; echo mended >/root/src/t`)
	const app = "- {id: app, kind: package, debs: [app.deb]}"
	h.release("src", app, "health: {timeout: 100ms}")
	h.fails("release", "demo-app.service is failed")
	h.Must(`systemctl reset-failed`)

	// So it does where the service ran before.
	h.installOld()
	h.fails("release", "demo-app.service is failed")
	h.Must(`dpkg --purge demo-app demo-lib; systemctl daemon-reload; systemctl reset-failed`)
	h.release("src", app, "- {id: conf, kind: render_from_state, template: t, out: /etc/demo-app/app.conf, restart_unit: demo-app}")
	h.applies("src", "create package:demo-app, create package:demo-helper, create package:demo-lib, update /etc/demo-app/app.conf")
	wantText(t, h.state(), "serves 2.0")
}

func TestFaultsOfTheHostsPackagesAreNotTheReleases(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	h.release("src", upgradeSurface)
	h.Must(`apt-mark hold demo-lib`)
	h.fails("host", "apt-mark unhold demo-lib")
	h.Must(`apt-mark unhold demo-lib; dpkg --unpack /srv/debs/demo-c++_1.0.deb`)
	h.fails("host", "dpkg has not finished with demo-c++")
	h.Must(`dpkg --configure -a; echo 'DPkg::Pre-Invoke {"false";};' >/etc/apt/apt.conf.d/hook`)
	h.fails("host")

	// The second surface's mirror is found to be down before the first is installed.
	h.Must(`rm /etc/apt/apt.conf.d/hook; aptrepo stop; cp /srv/debs/demo-taker_1.0.deb /root/src`)
	h.release("src", "- {id: a, kind: package, debs: [demo-taker_1.0.deb]}", "- {id: b, kind: package, packages: [demo-provider]}")
	if h.fails("host", "demo-provider").Undone {
		t.Error("a change had begun")
	}

	h.Must(`rm /etc/apt/sources.list.d/demo.list`)
	h.release("src", "- {id: b, kind: package, packages: [demo-provider]}")
	h.fails("host", "this host's apt has no sources")
}

func TestAReleaseBringsItsOwnMirror(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.Must(`mkdir -p /root/src /etc/holdfast/secrets; rm -r /etc/apt/keyrings /etc/apt/sources.list.d/demo.list
		cp /srv/demo.asc /root/src; sed 's,8099/,&{{TOKEN}}/,' /srv/demo.list >/root/src/list; printf q7zk2m9xw4 >/etc/holdfast/secrets/TOKEN`)
	h.release("src",
		"- {id: optional, kind: package, packages: [demo-nothing], fail_soft: true}",
		"- {id: base, kind: package, packages: [demo-old]}",
		"- {id: key, kind: sync_verified, source: demo.asc, out: /etc/apt/keyrings/demo.asc}",
		"- {id: keys, kind: directory, out: /etc/apt/keyrings}",
		"- {id: source, kind: render_from_state, template: list, out: /etc/apt/sources.list.d/demo.list, secret_surface: true}")
	// The mirror does not know the token yet, and apt prints the address.
	if o := h.fails("host", "http://127.0.0.1:8099/[hidden]"); strings.Contains(fmt.Sprint(o), "q7zk2m9xw4") {
		t.Errorf("the secret is in %v", o)
	}
	h.Must(`test ! -e /etc/apt/keyrings; ln -s . /srv/repo/q7zk2m9xw4`)
	o := h.applies("src", "create /etc/apt/keyrings, create /etc/apt/keyrings/demo.asc, create /etc/apt/sources.list.d/demo.list, create package:demo-old")
	wantText(t, findingsText(o), "optional keeps what it had")

	// A prepare command comes before the surface's downloads.
	h.Must(`aptrepo stop`)
	h.Must(`sed -i '/id: optional/d; s/\[demo-old\]/[demo-c++], prepare: aptrepo start/' /root/src/manifest.yaml`)
	h.applies("src", "create package:demo-c++, remove package:demo-old")
}

func TestARollbackLeavesWhatSomethingElseHasChanged(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.installOld()
	h.release("A")
	h.applies("A", "")
	h.release("B", upgradeSurface)
	h.applies("B", upgradeChanges)
	// The host now needs demo-helper for a package of its own, and has removed demo-app.
	h.Must(`dpkg -i /srv/debs/demo-user_1.0.deb; dpkg --remove demo-app; aptrepo vanish`)
	o := h.applies("A", "create package:demo-old, update package:demo-lib")
	h.has("helper=1.0 lib=1.0 old=1.0 user=1.0")
	wantText(t, findingsText(o), "demo-app stays", "demo-helper stays at 1.0")
	h.applies("A", "")
}
