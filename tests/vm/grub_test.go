//go:build integration

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

const (
	uefiFirmware = "/usr/share/ovmf/OVMF.fd"
	// rootOffset is where the root filesystem begins on the disk of grub-image.
	rootOffset = 131072 * 512
)

// grubImage is the directory that grub-image has built, with the releases of its two kernels.
type grubImage struct{ dir, old, new string }

var buildGRUBImage = sync.OnceValues(func() ([]byte, error) {
	build := exec.Command(testkit.Source("tests", "vm", "grub-image"))
	build.Stderr = os.Stderr
	return build.Output()
})

func needGRUBImage(t *testing.T) grubImage {
	testkit.Need(t, "root", "qemu-system-x86_64", "debugfs", "busybox", "mmdebstrap", "sfdisk", "mkfs.vfat")
	dir := strings.TrimSpace(string(testkit.Must(buildGRUBImage())))
	release := func(name string) string {
		return strings.TrimSpace(string(testkit.Must(os.ReadFile(dir + "/" + name))))
	}
	return grubImage{dir: dir, old: release("old"), new: release("new")}
}

// bootThroughGRUB starts the machine, and again each time that it resets, until its shell answers.
func (m *machine) bootThroughGRUB() {
	m.Helper()
	for range 4 {
		m.powerOn()
		said := ""
		var err error
		m.check(m.shell.SetDeadline(time.Now().Add(patience)))
		for err == nil && !strings.HasSuffix(said, "ready\n") {
			said, err = m.answers.ReadString('\n')
		}
		if err == nil {
			return
		}
		if os.IsTimeout(err) {
			m.Fatalf("the machine neither comes up nor resets:\n%s", m.console())
		}
	}
	m.Fatalf("the machine keeps resetting:\n%s%s", m.consoles, m.console())
}

func (m *machine) powerOn() {
	m.Helper()
	m.cutPower()
	m.consoles += m.console()
	_ = os.Remove(m.dir + "/console") // the first boot finds none
	m.boots++
	m.start("")
}

func (m *machine) console() string {
	text, _ := os.ReadFile(m.dir + "/console") // QEMU may not have made it yet
	return strings.NewReplacer("\x1b", "", "\r", "").Replace(string(text))
}

// entries names the entry that GRUB has chosen in each boot: "try", "good", or "stock" for one of its own.
func (m *machine) entries() string {
	var chosen []string
	for _, match := range regexp.MustCompile("Booting `([^']*)'").FindAllStringSubmatch(m.consoles+m.console(), -1) {
		switch {
		case strings.Contains(match[1], "once"):
			chosen = append(chosen, "try")
		case strings.Contains(match[1], "last worked"):
			chosen = append(chosen, "good")
		default:
			chosen = append(chosen, "stock")
		}
	}
	return strings.Join(chosen, " ")
}

func (m *machine) wantEntries(want string) {
	m.Helper()
	if got := m.entries(); got != want {
		m.Fatalf("GRUB has booted %q, want %q", got, want)
	}
}

// down runs a command of systemctl that ends the boot, and waits until it has.
func (m *machine) down(how string) {
	m.Helper()
	_, _, _ = m.try("systemctl " + how + "; sleep 600") // the answer never comes
	m.cutPower()
}

// debugfs runs commands on the root filesystem of a machine that is off.
func (m *machine) debugfs(commands string) string {
	m.Helper()
	cmd := exec.Command("debugfs", "-w", "-f", "-", fmt.Sprint(m.dir, "/disk?offset=", rootOffset))
	cmd.Stdin = strings.NewReader(commands)
	out, err := cmd.CombinedOutput()
	m.check(err)
	return string(out)
}

// testGRUBsChoice shows what GRUB does with the flag and the hashes. No kernel needs to boot for that.
// armed is the disk of a host whose next boot is a try.
func testGRUBsChoice(t *testing.T, image grubImage, armed string) {
	const dir = "/boot/grub/holdfast/"
	for _, c := range []struct {
		name, damage, qemu string
		// want has the entry of each boot, and resets says that GRUB ends the first one itself.
		want   string
		resets bool
	}{
		{name: "sound", want: "try good"},
		{name: "damaged kernel", damage: "zap_block -f /boot/vmlinuz-" + image.new + " 500", want: "try good", resets: true},
		{name: "damaged initramfs", damage: "zap_block -f /boot/initrd.img-" + image.new + " 9", want: "try good", resets: true},
		{name: "read-only disk", qemu: "-set drive.disk.readonly=on", want: "good good"},
		{name: "damaged flag", damage: "zap_block -f " + dir + "try 0", want: "good"},
		{name: "old kernel removed by hand", damage: "unlink /boot/vmlinuz-" + image.old, want: "stock"},
		{name: "new kernel removed by hand", damage: "unlink /boot/vmlinuz-" + image.new, want: "good"},
	} {
		for _, firmware := range []string{"BIOS", "UEFI"} {
			t.Run(c.name+" "+firmware, func(t *testing.T) {
				m := withDisk(t, armed)
				defer m.cutPower() // it has no shell to ask for a journal
				m.uefi = firmware == "UEFI"
				m.debugfs(c.damage)
				for boot := range len(strings.Fields(c.want)) {
					m.consoles += m.console()
					_ = os.Remove(m.dir + "/console")
					m.start("", strings.Fields(c.qemu)...)
					m.check(m.shell.SetDeadline(time.Now().Add(patience)))
					if c.resets && boot == 0 {
						_, err := m.answers.ReadString(0)
						if os.IsTimeout(err) || !strings.Contains(m.console(), "HASH MISMATCH") {
							t.Fatalf("GRUB has not reset for a wrong hash: %v\n%s", err, m.console())
						}
					}
					for end := time.Now().Add(patience); len(strings.Fields(m.entries())) <= boot; {
						if time.Now().After(end) {
							t.Fatalf("GRUB boots nothing:\n%s", m.console())
						}
						time.Sleep(50 * time.Millisecond)
					}
					m.cutPower()
				}
				m.wantEntries(c.want)
			})
		}
	}
}
