package boot

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/testkit"
)

const (
	oldKernel = "6.1.0-1-amd64"
	newKernel = "6.1.0-2-amd64"
	ownCustom = "set color_normal=red/black\n"
)

// rooted is a host under a root. tests/vm shows that GRUB does with its files what reboot does here.
type rooted struct {
	*testing.T
	root    string
	machine Machine
}

func newRooted(t *testing.T) *rooted {
	r := &rooted{T: t, root: t.TempDir()}
	r.machine = Machine{Boot: "0", Kernel: oldKernel, Cmdline: "BOOT_IMAGE=/boot/vmlinuz-" + oldKernel + " root=/dev/a ro"}
	testkit.WriteTree(t, r.root, map[string]string{
		"usr/sbin/mkinitramfs": "", "boot/grub/custom.cfg": ownCustom,
		"etc/systemd/system/multi-user.target.wants/holdfast.service": "",
	})
	r.install(oldKernel)
	return r
}

// image returns a kernel that ends in its CRC.
func image(text string) []byte {
	data := make([]byte, 8192-4)
	data[0x1f1] = 1
	binary.LittleEndian.PutUint32(data[0x1f4:], (8192-1024)/16)
	copy(data[4096:], text)
	return binary.LittleEndian.AppendUint32(data, ^crc32.ChecksumIEEE(data))
}

// install gives the host just these kernels, the newest first.
func (r *rooted) install(kernels ...string) {
	menu := "set default=\"0\"\n"
	for _, k := range kernels {
		menu += fmt.Sprintf("menuentry 'Debian' {\n\tlinux\t/boot/vmlinuz-%s root=/dev/a ro \n\tinitrd\t/boot/initrd.img-%[1]s\n}\n", k)
		if _, err := os.Stat(r.root + "/boot/vmlinuz-" + k); err != nil {
			testkit.WriteTree(r, r.root, map[string]string{"boot/vmlinuz-" + k: string(image(k)), "boot/initrd.img-" + k: k})
		}
	}
	testkit.WriteTree(r, r.root, map[string]string{"boot/grub/grub.cfg": menu + "source $prefix/custom.cfg\n"})
}

func (r *rooted) open() *Host { return testkit.Must(Open(layout.Layout{Root: r.root}, r.machine)) }

// converge runs change between Protect and Settle, unless it is nil.
func (r *rooted) converge(c Converge, healthy bool, change func()) State {
	r.Helper()
	h := r.open()
	testkit.Check(r, h.Begin(r.Context(), healthy))
	if change != nil {
		testkit.Check(r, h.Protect(r.Context(), h.Obstacle()))
		change()
	}
	h = r.open()
	testkit.Check(r, h.Settle(r.Context(), c))
	return h.State
}

// reboot boots the entry that GRUB would, and returns the content of its initramfs.
func (r *rooted) reboot() string {
	r.Helper()
	files := testkit.ReadTree(r, r.root+Dir)
	if !strings.Contains(r.open().read(Hook), "menu.cfg") {
		r.Fatal("GRUB would not read holdfast's entries")
	}
	entries := regexp.MustCompile(`linux "\S+/(\S+)" (.*?)(?:; then)?\n.*initrd "\S+/(\S+)"`).FindAllStringSubmatch(files[menuName], -1)
	chosen := entries[0]
	if r.lacksKernelFor(`\n  set default=holdfast-good`, files[menuName]) {
		r.Fatal("GRUB would pass over holdfast's entries")
	}
	if files[flagName] == flagBlock(true) {
		if !r.lacksKernelFor(` set default=holdfast-try`, files[menuName]) {
			chosen = entries[1]
		}
		testkit.WriteTree(r, r.root+Dir, map[string]string{flagName: flagBlock(false)})
	}
	kernel := strings.Trim(files[chosen[1]][4096:8000], "\x00")
	r.machine = Machine{Boot: r.machine.Boot + "+", Kernel: kernel, Cmdline: "BOOT_IMAGE=x " + strings.Join(scriptWords(chosen[2]), " ")}
	return files[chosen[3]]
}

// lacksKernelFor reports whether a command of the menu depends on a file in /boot that is not there.
func (r *rooted) lacksKernelFor(command, menu string) bool {
	found := regexp.MustCompile(`-f "\S+/\.\./(\S+)" \]; then` + command).FindStringSubmatch(menu)
	if found == nil {
		return false
	}
	_, err := os.Stat(r.root + "/boot/" + found[1])
	return err != nil
}

// remove takes away a kernel's files.
func (r *rooted) remove(kernel string) { testkit.Shell(r.T, `rm "$1"/boot/*-"$2"`, r.root, kernel) }

func (r *rooted) wantBoot(initramfs string) {
	r.Helper()
	if got := r.reboot(); got != initramfs {
		r.Fatalf("the host has booted %q, want %q", got, initramfs)
	}
}

func (r *rooted) wantLeftAlone() {
	r.Helper()
	for name, content := range testkit.ReadTree(r, r.root) {
		ours := strings.Contains(name, "holdfast") && !strings.HasSuffix(name, "holdfast.service")
		if ours || ("/"+name == Hook && content != ownCustom) {
			r.Errorf("%s is left", name)
		}
	}
}

var upgrade = Converge{Release: "v2", AsksReboot: true}

func TestNewFilesBecomeTheDefaultOnlyWhenHealthy(t *testing.T) {
	r := newRooted(t)
	r.converge(upgrade, false, func() {
		r.install(newKernel, oldKernel)
		testkit.WriteTree(t, r.root, map[string]string{"boot/initrd.img-" + oldKernel: "rebuilt"})
		r.wantBoot(oldKernel) // after a power cut
	})
	r.converge(upgrade, true, nil)
	r.wantBoot(newKernel)
	if s := r.converge(upgrade, false, nil); s.Phase != Trying {
		t.Fatalf("got %+v", s)
	}
	r.wantBoot(oldKernel)
	r.converge(upgrade, true, nil)
	r.wantBoot(newKernel)
	r.converge(upgrade, true, nil)
	r.wantLeftAlone()

	// The next change in the same boot falls back to these files, with none of the try's parameters.
	r.converge(upgrade, false, func() {
		r.wantBoot(newKernel)
		if want := "BOOT_IMAGE=x root=/dev/a ro holdfast.boot=good"; r.machine.Cmdline != want {
			t.Errorf("got %s", r.machine.Cmdline)
		}
	})
	r.wantLeftAlone()
}

func TestARollbackLeavesTheRunningKernelAtTheReboot(t *testing.T) {
	r := newRooted(t)
	r.converge(upgrade, false, func() { r.install(newKernel, oldKernel) })
	r.wantBoot(newKernel)
	back := Converge{Release: "v1", GoingBack: true, Leaving: []string{"linux-image-" + newKernel}}
	if s := r.converge(back, false, func() {}); !s.RebootDue(newKernel) {
		t.Errorf("no reboot is due: %+v", s)
	}
	r.wantBoot(oldKernel)
	if h := r.open(); h.Needs("linux-image-"+newKernel) || !h.Needs("linux-image-"+oldKernel) {
		t.Error("the wrong kernel must stay")
	}
	r.converge(Converge{Release: "v1"}, false, func() { r.install(oldKernel) })
	r.wantLeftAlone()
}

func TestATryThatWaitsFollowsOtherToolsAndNotDamage(t *testing.T) {
	r := newRooted(t)
	late := Converge{Release: "v2"}
	r.converge(late, false, func() { r.install(newKernel, oldKernel) })
	stamps := func() string {
		return string(testkit.Must(exec.CommandContext(t.Context(), "find", r.root, "-printf", "%p %i %C@\n").Output()))
	}
	before := stamps()
	r.converge(late, false, nil)
	if after := stamps(); after != before {
		t.Errorf("a quiet converge has written:\n%s\n%s", before, after)
	}

	sums := r.open().read(Dir + "/" + sumsName)
	testkit.Shell(t, `echo damage >>"$1"`, r.root+"/boot/vmlinuz-"+newKernel)
	r.converge(late, false, nil)
	if r.open().read(Dir+"/"+sumsName) != sums {
		t.Error("the damage has become what GRUB expects")
	}

	testkit.Shell(t, `printf rebuilt >"$1.new"; mv "$1.new" "$1"`, r.root+"/boot/initrd.img-"+newKernel)
	r.converge(late, false, nil)
	r.wantBoot("rebuilt")
}

func TestAKernelThatSomeoneElseLeftUnbootedGetsATry(t *testing.T) {
	r := newRooted(t)
	r.install(newKernel, oldKernel)
	r.converge(Converge{Release: "v2"}, false, func() {})
	r.wantBoot(newKernel)
	r.wantBoot(oldKernel)
}

func TestADamagedStateStartsFromTheRunningFiles(t *testing.T) {
	r := newRooted(t)
	r.converge(upgrade, false, func() { r.install(newKernel, oldKernel) })
	testkit.WriteTree(t, r.root, map[string]string{"var/lib/holdfast/boot.json": "{"})
	r.converge(Converge{Release: "v2"}, false, nil)
	r.wantBoot(newKernel)
	r.wantBoot(oldKernel)
}

func TestTheFallbackDoesNotRepeatARepair(t *testing.T) {
	for _, parameter := range []string{"single", "1", "systemd.unit=rescue.target", "init=/bin/bash", "break=mount"} {
		r := newRooted(t)
		const kept = " init=/sbin/init systemd.unit=graphical.target"
		r.machine.Cmdline += " " + parameter + kept
		r.converge(upgrade, false, func() { r.wantBoot(oldKernel) })
		if want := "BOOT_IMAGE=x root=/dev/a ro" + kept + " holdfast.boot=good"; r.machine.Cmdline != want {
			t.Errorf("got %s", r.machine.Cmdline)
		}
	}
}

func TestAKernelThatIsRemovedBeforeItsTryGetsNone(t *testing.T) {
	r := newRooted(t)
	r.converge(upgrade, false, func() { r.install(newKernel, oldKernel) })
	r.remove(newKernel)
	r.install(oldKernel)
	r.wantBoot(oldKernel)
	r.converge(Converge{Release: "v1"}, false, nil)
	r.wantLeftAlone()
}

func TestAChangeThatRemovesTheOldKernelPromisesNoFallback(t *testing.T) {
	r := newRooted(t)
	r.converge(upgrade, false, func() {
		r.remove(oldKernel)
		r.install(newKernel)
	})
	if found := Findings(layout.Layout{Root: r.root}); len(found) != 1 || found[0].Code != "no-boot-fallback" {
		t.Errorf("got %v", found)
	}
}

func TestAFallbackThatSomeoneHasRemovedIsMadeAnew(t *testing.T) {
	const third, fourth = "6.1.0-3-amd64", "6.1.0-4-amd64"
	r := newRooted(t)
	r.converge(upgrade, false, func() { r.install(newKernel, oldKernel) })
	r.remove(oldKernel)
	r.install(third)
	r.machine = Machine{Boot: "later", Kernel: third, Cmdline: "BOOT_IMAGE=x root=/dev/a ro"}
	r.converge(Converge{Release: "v3"}, false, func() { r.install(fourth, third) })
	r.wantBoot(fourth)
	r.wantBoot(third)
}

func TestACopyThatSomeoneHasDeletedIsNeverTheDefault(t *testing.T) {
	for _, script := range []string{`rm -r "$1"`, `rm "$1"/good-*`} {
		r := newRooted(t)
		s := r.converge(upgrade, false, func() { r.install(newKernel, oldKernel) })
		for _, f := range s.Good.Files {
			if menu := menuScript(s); !strings.Contains(menu, `-a -f "${holdfast_dir}/`+f.Kept+`"`) {
				t.Errorf("GRUB does not look for the copy of %s:\n%s", f.Name, menu)
			}
		}
		testkit.Shell(t, script, r.root+Dir)
		r.converge(upgrade, false, nil)
		r.wantBoot(newKernel)
		r.wantBoot(oldKernel)
	}
}

func TestABootThatIsNotMountedKeepsItsState(t *testing.T) {
	r := newRooted(t)
	r.converge(upgrade, false, func() { r.install(newKernel, oldKernel) })
	testkit.Shell(t, `mv "$1" "$1.away"; mkdir "$1"`, r.root+"/boot")
	testkit.Check(t, r.open().Begin(t.Context(), false))
	if s := r.open().State; s.Good == nil {
		t.Errorf("got %+v", s)
	}
}

func TestWhatCannotBootIsRefused(t *testing.T) {
	for want, script := range map[string]string{
		"":                "true",
		"is damaged":      "printf x | dd of=vmlinuz-$2 bs=1 seek=5000 conv=notrunc 2>&1",
		"its own check":   "truncate -s 5000 vmlinuz-$2",
		"the first entry": "rm grub/grub.cfg",
		"is not in /boot": "rm initrd.img-$2",
		"boots no kernel": "sed -i '2i menuentry Windows {' grub/grub.cfg",
	} {
		r := newRooted(t)
		testkit.Check(t, r.open().Protect(t.Context(), ""))
		r.install(newKernel, oldKernel)
		testkit.Shell(t, `cd "$1"; `+script, r.root+"/boot", newKernel)
		if err := r.open().Check(t.Context(), nil); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

func TestAHostWithNoFallbackSaysSoAndKeepsItsBoot(t *testing.T) {
	for want, script := range map[string]string{
		"GRUB has not booted": "rm boot/grub/grub.cfg",
		"does not read":       "sed -i /custom/d boot/grub/grub.cfg",
		"GRUB_DEFAULT":        "sed -i s/0/1/ boot/grub/grub.cfg",
		"initramfs-tools":     "mkdir usr/bin; touch usr/bin/dracut",
		"is not enabled":      "rm -r etc",
		"running kernel":      "rm boot/initrd.img-*",
	} {
		r := newRooted(t)
		testkit.Shell(t, `cd "$1"; `+script, r.root)
		before := testkit.ReadTree(t, r.root+"/boot")
		r.converge(upgrade, false, func() {})
		found := Findings(layout.Layout{Root: r.root})
		if len(found) != 1 || found[0].Code != "no-boot-fallback" || !strings.Contains(found[0].Message, want) {
			t.Errorf("%s: got %v", script, found)
		}
		if !maps.Equal(before, testkit.ReadTree(t, r.root+"/boot")) {
			t.Errorf("%s: /boot has changed", script)
		}
	}
	if DiskObstacle("/dev/shm") == "" {
		t.Error("GRUB cannot write to a tmpfs")
	}
}
