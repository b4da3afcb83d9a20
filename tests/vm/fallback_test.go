//go:build integration

package vm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

const (
	// site is what every release has: a service, and a check that it serves.
	site = `manifest_version: 1
actions: {boot: {reboot: true}, grub: {run: update-grub, timeout: 10m, reboot: true}}
health: {timeout: 60s, checks: [{id: web, http: "http://127.0.0.1:8080/hostname", timeout: 60s}]}
surfaces:
  - id: web
    out: /etc/systemd/system/web.service
    content: "[Service]\nExecStart=/bin/busybox httpd -f -p 127.0.0.1:8080 -h /etc\n[Install]\nWantedBy=multi-user.target\n"
    enable_unit: web
`
	newKernel = "  - {id: kernel, kind: package, debs: [kernel.deb], notify: [boot]}\n"
	serves    = "busybox wget -qO /dev/null http://127.0.0.1:8080/hostname"
	// leftAlone is the condition that nothing of the fallback is on the host.
	leftAlone = `[ -z "$(ls -d /boot/grub/holdfast /boot/grub/custom.cfg /etc/holdfast/rescue /var/lib/holdfast/boot.json \
		/etc/systemd/system/holdfast-[br]* 2>/dev/null)" ] && ! systemctl is-active -q holdfast-boot-deadline.timer`
	settings = "settle: 2s\n"
)

func withParameter(parameter string) string {
	return `  - {id: cmdline, out: /etc/default/grub.d/app.cfg, content: "GRUB_CMDLINE_LINUX_DEFAULT=` + parameter + `\n", notify: [grub]}` + "\n"
}

// grubHost is a machine that runs version 1 on the old kernel.
type grubHost struct {
	*machine
	image grubImage
}

// source writes a release. edit is a script that may change the unpacked package of the new kernel.
func (h grubHost) source(surfaces, edit string) string {
	dir := h.TempDir()
	testkit.WriteTree(h, dir, map[string]string{"manifest.yaml": site + surfaces})
	if edit != "" {
		testkit.Shell(h, `cd "$1"; dpkg-deb -R "$2/new.deb" d; (cd d; `+edit+`); dpkg-deb -Znone -b d kernel.deb; rm -r d`, dir, h.image.dir)
	} else if strings.Contains(surfaces, "kernel.deb") {
		testkit.Shell(h, `cp "$2/new.deb" "$1/kernel.deb"`, dir, h.image.dir)
	}
	return dir
}

func (h grubHost) deliver(version, surfaces, edit string) {
	h.Helper()
	h.put(h.source(surfaces, edit), "/root/"+version)
	h.must("holdfast deliver /root/" + version + " --version " + version)
}

// rests is the condition that a version is known-good and serves, on a kernel, with nothing left to do.
func rests(version, kernel string) string {
	return fmt.Sprintf(`grep -qs '"version":"%s",.*"state":"good"' /run/holdfast/status.json && [ "$(uname -r)" = %s ] && %s && %s`,
		version, kernel, leftAlone, serves)
}

// wantKernels asks dpkg, /boot and GRUB's menu which kernels there are.
func (h grubHost) wantKernels(kernels ...string) {
	h.Helper()
	want := strings.Join(kernels, " ")
	h.want(want+"\n"+want+"\n"+want, `dpkg --audit
		dpkg-query -W -f '${db:Status-Status} ${Package}\n' 'linux-image-*' | sed -n 's/^installed linux-image-//p' | xargs
		ls /boot | sed -n 's/^initrd.img-//p' | xargs
		grep -o 'vmlinuz-[^ ]*' /boot/grub/grub.cfg | cut -d- -f2- | sort -u | xargs`)
}

// goesBack waits until version 2 has failed, and the host is as it was.
func (h grubHost) goesBack(why, entries string) {
	h.Helper()
	h.await("[ -s /var/lib/holdfast/failed/2 ]")
	if reason := h.must("cat /var/lib/holdfast/failed/2"); !strings.Contains(reason, why) {
		h.Fatalf("version 2 has failed for another reason: %s", reason)
	}
	h.await(rests("1", h.image.old))
	h.wantKernels(h.image.old)
	h.want("", `grep -h -e sdz -e basic.target /etc/fstab /boot/grub/grub.cfg || true
		 holdfast status | grep 'not put this back' || true`)
	h.wantEntries(entries)
}

// TestBootFallback runs one machine at a time, since each keeps a core busy.
func TestBootFallback(t *testing.T) {
	image := needGRUBImage(t)
	first := grubHost{withDisk(t, image.dir+"/disk.raw"), image}
	first.boot()
	first.install(settings)
	first.deliver("1", "", "")
	first.await(rests("1", image.old))
	first.down("poweroff")

	run := func(name string, test func(grubHost)) {
		for _, firmware := range []string{"BIOS", "UEFI"} {
			t.Run(firmware+"/"+name, func(t *testing.T) {
				h := grubHost{withDisk(t, first.dir+"/disk"), image}
				h.uefi = firmware == "UEFI"
				h.boot()
				test(h)
			})
		}
	}
	t.Run("choice", func(t *testing.T) {
		h := grubHost{withDisk(t, first.dir+"/disk"), image}
		h.boot()
		h.awaitsReboot()
		h.down("poweroff")
		testGRUBsChoice(t, image, h.dir+"/disk")
	})
	run("sound", testASoundKernel)
	run("feed", testAKernelThatLosesTheFeed)
	run("late", testALateReboot)
	run("unsafe", testHostsWithNoFallback)
	run("full", testAFullBoot)
	run("panic", func(h grubHost) {
		h.must("head -c 100000 /dev/urandom >/var/cache/initramfs/" + image.new)
		h.deliver("2", newKernel, "")
		h.goesBack("old boot files", "stock try good try good stock")
		if !strings.Contains(h.consoles, "Kernel panic") {
			h.Error("the kernel has not panicked")
		}
	})
	run("initramfs", func(h grubHost) {
		h.must("truncate -s 3M /var/cache/initramfs/" + image.new)
		h.deliver("2", newKernel, "")
		h.goesBack("old boot files", "stock try good try good stock")
	})
	run("damaged", testADamagedKernel)
	run("root", func(h grubHost) {
		h.deliver("2", withParameter("root=/dev/sdz1"), "")
		h.goesBack("old boot files", "stock try good try good stock")
	})
	run("hang", func(h grubHost) {
		h.must(`cd /etc/systemd/system; mkdir holdfast-.timer.d; printf '[Timer]\nOnBootSec=2min\n' >holdfast-.timer.d/soon.conf`)
		h.deliver("2", withParameter("systemd.unit=basic.target"), "")
		h.goesBack("old boot files", "stock try good try good stock")
	})
	run("fstab", func(h grubHost) {
		const line = `  - {id: disk, kind: block, out: /etc/fstab, content: "/dev/sdz1 /mnt ext4 x-systemd.device-timeout=5 0 0\n"}`
		h.deliver("2", newKernel+line+"\n", "")
		h.goesBack("emergency mode", "stock try good stock")
	})
	run("separate", testASeparateBoot)
	run("cuts", testPowerCutsInAKernelUpgrade)
}

// awaitsReboot installs the new kernel on a host that leaves the reboot to the test.
func (h grubHost) awaitsReboot() {
	h.must("echo 'reboot: false' >>/etc/holdfast/config.yaml")
	h.deliver("2", newKernel, "")
	h.await("grep -qs 'waits for a reboot' /run/holdfast/status.json")
}

// testASoundKernel goes on to a rollback by hand, which must take the host off the kernel that it runs.
func testASoundKernel(h grubHost) {
	own := h.must(`cut -d' ' -f2- /proc/cmdline`)
	h.deliver("2", newKernel, "")
	h.await(rests("2", h.image.new))
	h.wantEntries("stock try")
	h.wantKernels(h.image.old, h.image.new)
	h.want("", "holdfast status | grep 'reboot is due' || true")
	h.want(own, `sed 's/^[^ ]* //; s/ holdfast.boot=.*//' /proc/cmdline`)
	h.down("reboot")
	h.boot()
	h.await(rests("2", h.image.new))
	h.wantEntries("stock try stock")

	h.must("echo 'reboot: false' >>/etc/holdfast/config.yaml; holdfast-rollback --to 1 >/dev/null 2>&1 &")
	h.await("holdfast status | grep -q 'next boot tries'")
	h.wantKernels(h.image.old, h.image.new)
	h.must("sed -i /reboot/d /etc/holdfast/config.yaml")
	h.await(rests("1", h.image.old))
	h.wantEntries("stock try stock try")
	h.wantKernels(h.image.old)
}

// testALateReboot has a release that asks for no reboot, and that wants the running kernel gone.
func testALateReboot(h grubHost) {
	h.deliver("2", "  - {id: kernel, kind: package, debs: [kernel.deb], remove: [linux-image-"+h.image.old+"]}\n", "")
	h.await("grep -qx 2 /var/lib/holdfast/known-good && [ ! -e /etc/holdfast/rescue ]")
	h.wantKernels(h.image.old, h.image.new)
	h.down("reboot")

	h.powerOn()
	for !strings.HasSuffix(h.entries(), "try") {
		time.Sleep(50 * time.Millisecond)
	}
	h.boot() // after a power cut
	h.await("holdfast status | grep -q 'has fallen back' && holdfast history | grep -q 'failure.*fallen back' && " + serves)
	h.want(h.image.old+"\n2", "uname -r; cd /var/lib/holdfast; test ! -e failed/2; cat known-good")
	h.down("reboot")
	h.boot()
	h.await(rests("2", h.image.new))
	h.wantEntries("stock try good try")
	h.wantKernels(h.image.new)
}

func testAFullBoot(h grubHost) {
	h.must(`mkfs.ext4 -q /dev/vda4 60M; mount /dev/vda4 /mnt; cp -a /boot/. /mnt; mount --bind /mnt /boot`)
	const files = `find /boot /var/lib/dpkg/status -type f | sort | xargs stat -c '%n %i %s %Y'`
	before := h.must(files)
	h.deliver("2", newKernel, "")
	h.await("grep -qs '/boot has .* MiB free' /run/holdfast/status.json")
	h.want(before, files)
	h.must(`grep -q '"state":"blocked"' /run/holdfast/status.json; [ ! -e /var/lib/holdfast/failed/2 ]; ` + leftAlone)
	h.must("umount /boot; systemctl reload holdfast")
	h.await(rests("2", h.image.new))
}

// testADamagedKernel has the damage come once with the package, and once while the host waits for its reboot.
func testADamagedKernel(h grubHost) {
	damage := "dd if=/dev/zero of=boot/vmlinuz-" + h.image.new + " bs=4k seek=500 count=1 conv=notrunc"
	h.deliver("shipped", newKernel, damage)
	h.await("grep -qs 'is damaged' /var/lib/holdfast/failed/shipped && " + rests("1", h.image.old))
	h.wantKernels(h.image.old)

	h.awaitsReboot()
	h.must("cd /; " + damage + "; sed -i /reboot/d /etc/holdfast/config.yaml")
	h.goesBack("old boot files", "stock try good try good stock")
}

func testAKernelThatLosesTheFeed(h grubHost) {
	work := h.TempDir()
	holdfast := func(script string, args ...string) {
		args = append([]string{work, testkit.Build(h, "holdfast/supervisor"), h.served}, args...)
		testkit.Shell(h, `cd "$1"; PATH=${2%/*}:$PATH; feed=$3/feed; shift 3; `+script, args...)
	}
	holdfast(`holdfast release keygen --no-password key; mkdir keys; cp key.pub keys`)
	h.put(work+"/keys", "/etc/holdfast/keys")
	holdfast(`holdfast release build "$1" --version 2 --key key.key -o 2.tar.gz
		holdfast release publish 2.tar.gz --feed "$feed" --key key.key`, h.source(newKernel, "find -name virtio_net.ko -delete"))
	h.must(`echo "feed: {url: '` + outside + `/feed', interval: 30s}" >>/etc/holdfast/config.yaml`)
	h.goesBack("feed", "stock try good")
}

// testASeparateBoot moves /boot to a partition of its own, as a host with its root on LVM has it.
func testASeparateBoot(h grubHost) {
	install := "grub-install --target=i386-pc /dev/vda"
	if h.uefi {
		install = "mount /dev/vda2 /boot/efi; grub-install --target=x86_64-efi --removable --no-nvram"
	}
	h.must(`mkfs.ext4 -q /dev/vda4; mount /dev/vda4 /mnt; mv /boot/* /mnt; umount /mnt
		echo '/dev/vda4 /boot ext4 defaults 0 0' >>/etc/fstab; mount /boot; ` + install + `; update-grub`)
	h.down("reboot")
	h.boot()
	h.must("head -c 100000 /dev/urandom >/var/cache/initramfs/" + h.image.new)
	h.deliver("2", newKernel, "")
	h.goesBack("old boot files", "stock stock try good try good stock")
}

func testHostsWithNoFallback(h grubHost) {
	h.must("echo 'reboot: false' >>/etc/holdfast/config.yaml")
	h.put(h.source(newKernel, ""), "/root/2")
	says := func(text string) { h.must("holdfast plan --from /root/2 2>&1 | grep '" + text + "'") }
	says("can fall back to " + h.image.old)
	const onBoot = ` /mnt; cp -a /boot/. /mnt; mount --bind /mnt /boot`
	h.must("mkfs.btrfs -q /dev/vda4; mount /dev/vda4" + onBoot)
	says("no fallback.*not on ext2")
	h.must(`umount /boot /mnt; wipefs -qa /dev/vda4; vgcreate vg /dev/vda4; lvcreate -y -n boot -L 200M vg
		mkfs.ext4 -q /dev/vg/boot; mount /dev/vg/boot` + onBoot)
	says("no fallback.*LVM")
	h.must("holdfast deliver /root/2 --version 2")
	h.await("grep -qs 'waits for a reboot' /run/holdfast/status.json")
	h.must("holdfast status | grep 'no fallback.*LVM'; [ ! -e /boot/grub/holdfast ]")
}
