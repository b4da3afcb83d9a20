//go:build integration

package integration

import (
	"testing"

	"holdfast/internal/testkit"
)

const noRescue = `[ -z "$(ls -d /etc/holdfast/rescue /etc/systemd/system/holdfast-rescue.service /etc/systemd/system/emergency.target.wants 2>/dev/null)" ]`

func (h bootSetting) offerMount(version, line string) {
	h.t.Helper()
	h.Write("/root/"+version+"/manifest.yaml", `manifest_version: 1
surfaces: [{id: mount, kind: block, out: /etc/fstab, content: "`+line+`\n", notify: [boot]}]
actions: {boot: {reboot: true}}
`)
	h.Run(`holdfast deliver "/root/$1" --version "$1"`, version) // the reboot may kill it
}

func TestABadFstabIsRolledBackFromEmergencyMode(t *testing.T) {
	h := newBootSetting(t, "")
	h.Must(noRescue + `; echo '# our own' >/etc/fstab`)
	h.offerMount("bad", "none /mnt no-such-filesystem defaults 0 0")
	h.rebootsItself() // the reboot of the release
	h.rebootsItself() // that of the rescue
	h.rebootsItself() // that of the rollback
	h.Wait(`holdfast status | head -1 | grep -x "running *A, known-good"; ` + noRescue)
	wantText(t, h.Marker("failed/bad"), "emergency mode")
	h.Want("# our own", `grep -q no-such /var/lib/holdfast/saved/fstab.failed; cat /etc/fstab`)

	h.offerMount("sound", "none /mnt tmpfs defaults 0 0")
	h.rebootsItself()
	h.WaitMarker("known-good", "sound")
	h.Wait(`mountpoint /mnt; ` + noRescue)
}

func TestOnlyAChangeOfTheBootFilesMeetsTheFallback(t *testing.T) {
	h := newBootSetting(t, "reboot: false\n")
	h.Must(`echo kernel >/boot/kernel8.img`)
	h.offer("B", "other", "run: 'true'", "--wait")
	h.Must(noRescue + `; test ! -e /var/lib/holdfast/boot.json; ! holdfast status | grep fallback`)

	// Only the package's second version has a script that concerns the boot.
	for _, c := range []struct{ version, script, fallbacks string }{{"1", "", "0"}, {"2", "true || update-grub", "1"}} {
		h.Write("/root/P"+c.version+"/manifest.yaml", "manifest_version: 1\nsurfaces: [{id: app, kind: package, debs: [app.deb]}]\n")
		h.Must(makeDeb+`deb "/root/P$1" app "$1" "$2"; holdfast deliver "/root/P$1" --version "P$1" --wait`, c.version, c.script)
		h.Want(c.fallbacks, `holdfast status | grep -c 'no fallback' || true`)
	}

	h.Write("/root/C/manifest.yaml", "manifest_version: 1\nsurfaces: [{id: cmdline, out: /boot/cmdline.txt, content: quiet}]\n")
	wantText(t, h.Must(`holdfast plan --from /root/C`), "no fallback", "GRUB has not booted it")
	h.Must(`holdfast deliver /root/C --version C --wait`)
	wantText(t, h.Must(`holdfast status`), "no fallback", "GRUB has not booted it")
	h.Want("cmdline.txt kernel8.img", `ls /boot | xargs`)
}

// The program that would roll back may not know how to take the fallback away again.
func TestANewProgramIsTriedBeforeItChangesTheBoot(t *testing.T) {
	h := newBootSetting(t, "reboot: false\n")
	h.Copy(testkit.Build(t, "holdfast/supervisor", "faults"), "/root/other")
	h.Must(`echo kernel >/boot/kernel8.img`)
	const surfaces = "manifest_version: 1\nsurfaces: [{id: cmdline, out: /boot/cmdline.txt, content: quiet}]\n"
	h.Write("/root/B/manifest.yaml", surfaces+"health: {timeout: 100ms, checks: [{id: no, command: 'false'}]}\n")
	h.Run(`holdfast deliver /root/B --version B --program /root/other --wait`)
	wantText(t, h.Marker("failed/B"), "health check no")
	h.Wait(`holdfast status | head -1 | grep -x "running *B~program-first, known-good"; ` + noRescue)
	h.Want("old", `test ! -e /boot/cmdline.txt; cmp /root/other "/proc/$(systemctl show -P MainPID holdfast)/exe"; cat /etc/boot.conf`)

	// The program is the same now, and so needs no second try.
	h.Write("/root/C/manifest.yaml", surfaces)
	h.Must(`holdfast deliver /root/C --version C --program /root/other --wait; ! holdfast history | grep C~`)
	h.Want("quiet", `cat /boot/cmdline.txt`)
}
