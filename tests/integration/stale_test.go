//go:build integration

package integration

import (
	"strings"
	"testing"
	"time"
)

// withLibrary adds versions of a package whose library some services use. Its scripts restart none of them.
// Version 3 cannot be loaded.
func (h lockHost) withLibrary() {
	h.t.Helper()
	h.Must(`for version in 1 2 3 4; do
			tree=/srv/build/so-$version; mkdir -p $tree/DEBIAN $tree/usr/lib/demo-so
			printf 'Package: demo-so\nVersion: %s\nArchitecture: all\nMaintainer: a\nDescription: a\n' $version >$tree/DEBIAN/control
			cat /lib/*-linux-gnu*/libresolv.so.2 >$tree/usr/lib/demo-so/libresolv.so.2
			echo "version $version" >>$tree/usr/lib/demo-so/libresolv.so.2
			[ $version != 3 ] || echo broken >$tree/usr/lib/demo-so/libresolv.so.2
			printf '#!/bin/sh\n# %s\nwhile :; do sleep 3600; done\n' $version >$tree/usr/lib/demo-so/script; chmod 755 $tree/usr/lib/demo-so/script
			dpkg-deb -Znone --build $tree /srv/debs/demo-so_$version.deb
		done; dpkg -i /srv/debs/demo-so_1.deb`)
	const service = "[Service]\nEnvironment=LD_LIBRARY_PATH=/usr/lib/demo-so\nExecStart=busybox sleep 3600\n" +
		"[Install]\nWantedBy=multi-user.target\n"
	h.WriteTree("/etc/systemd/system", map[string]string{
		"user.service":      service + "[Service]\nPrivateTmp=yes\n",
		"bystander.service": "[Service]\nExecStart=busybox sleep 3600\n",
		"script.service":    "[Service]\nExecStart=/usr/lib/demo-so/script\n",
		// Its name is among those that are not safe to restart.
		"xrdp.service": service,
	})
	h.Must(`systemctl -q enable --now user xrdp; systemctl start bystander script`)
	h.runsVersion("user", "1")
	h.runsVersion("xrdp", "1")
}

// runsVersion looks at the library that a service has in its memory.
func (h lockHost) runsVersion(unit, version string) {
	h.t.Helper()
	h.WaitFor("version "+version, `pid=$(systemctl show -P MainPID "$1")
		tail -c 10 /proc/$pid/map_files/"$(awk '/demo-so/ { print $1; exit }' /proc/$pid/maps)"`, unit)
}

func (h lockHost) pid(unit string) string { return h.Must(`systemctl show -P MainPID "$1"`, unit) }

// lockedAt makes the release /root/NAME, whose lock has a version of that package.
func (h lockHost) lockedAt(name, version string, lines ...string) {
	h.t.Helper()
	h.release(name, lines...)
	h.Must(`aptrepo publish "demo-so_$1"`, version)
	h.lock(name, "demo-so")
}

func TestATrialJudgesTheServicesOnTheirNewLibraries(t *testing.T) {
	t.Parallel()
	h := lockHost{bootSupervised(t, "demo-old")}
	h.withLibrary()
	bystander, script := h.pid("bystander"), h.pid("script")
	h.release("A")
	h.delivers("A")
	const noReboot = `! holdfast status | grep 'reboot is due'`

	// No surface and no check names the service.
	h.lockedAt("broken", "3")
	h.Must(`holdfast deliver /root/broken --version broken`)
	h.rollsBack("broken")
	wantText(t, h.Marker("failed/broken"), "user.service")
	h.runsVersion("user", "1")
	h.Must(noReboot)

	h.Settle(time.Hour)
	h.lockedAt("late", "4")
	h.Must(`holdfast deliver /root/late --version late`)
	h.Wait(`holdfast status | grep 'late, on trial until'`)
	h.runsVersion("user", "4")
	h.Must(`holdfast status | grep 'reboot is due.*: xrdp.service'; kill -SEGV "$1"`, h.pid("user"))
	h.rollsBack("late")
	h.runsVersion("user", "1")
	h.Wait(noReboot)

	h.Settle(200 * time.Millisecond)
	h.lockedAt("B", "2")
	h.delivers("B")
	h.runsVersion("user", "2")
	h.runsVersion("xrdp", "1")
	if h.pid("bystander") != bystander || h.pid("script") == script {
		t.Errorf("the bystander was %s and is %s; the script was %s and is %s", bystander, h.pid("bystander"), script, h.pid("script"))
	}
	h.Wait(`holdfast status | grep 'reboot is due.*: xrdp.service'; grep -x 'holdfast_reboot_due 1' /run/holdfast/holdfast.prom`)
	h.Must(`systemctl restart xrdp; ! holdfast check | grep 'reboot is due'`)

	// The service that cannot be restarted now has the code that the rollback takes away.
	h.Must(`holdfast-rollback --to A`)
	h.runsVersion("user", "1")
	h.Wait(`holdfast status | grep 'reboot is due.*: xrdp.service'`)
}

func TestAutoRebootRenewsWhatCannotBeRestarted(t *testing.T) {
	t.Parallel()
	h := lockHost{bootSupervised(t, "demo-old")}
	h.withLibrary()
	h.lockedAt("A", "1", "auto_reboot: true")
	h.delivers("A")
	h.lockedAt("B", "2", "auto_reboot: true")
	h.Run(`holdfast deliver /root/B --version B`) // the reboot may end it
	h.control("resume", h.Name)
	h.WaitMarker("known-good", "B")
	h.runsVersion("xrdp", "2")
	h.Wait(`! holdfast status | grep 'reboot is due'`)
}

func TestStaleServicesWithNoLock(t *testing.T) {
	t.Parallel()
	h := lockHost{bootApt(t)}
	h.withLibrary()
	for _, version := range []string{"1", "2"} {
		h.deb("python3-demo", version, `put /usr/lib/python3/dist-packages/demo.py 'version = `+version+`'`)
	}
	h.deb("kernel", "1", `put /boot/vmlinuz-99 text`)
	h.Write("/etc/systemd/system/python.service", "[Service]\nExecStart=python3 -B -c "+
		`"import demo, time; print(demo.version, file=open('/run/python', 'w'), flush=True); time.sleep(3600)"`+"\n")
	h.Must(`aptrepo publish demo- python3-demo kernel; dpkg -i /srv/debs/python3-demo_1.deb; systemctl start python`)
	h.WaitFor("1", `cat /run/python`)

	// dpkg fails, so no action has run. A script has restarted the service on the new library by then.
	h.hook("demo-helper 1.0 postinst*", "systemctl restart user; exit 1")
	h.release("src", "- {id: p, kind: package, packages: [demo-so=2, demo-helper]}")
	if o := h.fails("release", "demo-helper"); !o.Undone || strings.Contains(findingsText(o), "reboot is due") {
		t.Errorf("the undo gave %+v", o)
	}
	h.runsVersion("user", "1")

	h.release("src", "- {id: p, kind: package, packages: [python3-demo=2, kernel]}")
	user := h.pid("user")
	o := h.applies("src", "create package:kernel, update package:python3-demo")
	wantText(t, strings.Join(o.Actions, ", "), "restart_unit python.service")
	h.WaitFor("2", `cat /run/python`)
	h.Want(user, `systemctl show -P MainPID user`)
	wantText(t, findingsText(o), "a reboot is due", "the kernel")
}
