//go:build integration

package integration

import "testing"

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

	h.Write("/root/C/manifest.yaml", "manifest_version: 1\nsurfaces: [{id: cmdline, out: /boot/cmdline.txt, content: quiet}]\n")
	wantText(t, h.Must(`holdfast plan --from /root/C`), "no fallback", "GRUB has not booted it")
	h.Must(`holdfast deliver /root/C --version C --wait`)
	wantText(t, h.Must(`holdfast status`), "no fallback", "GRUB has not booted it")
	h.Want("cmdline.txt kernel8.img", `ls /boot | xargs`)
}
