package boot

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/proc"
)

// marker begins the parameters that holdfast adds to a command line. Its value is "good" or the ID of a try.
const marker = "holdfast.boot="

// Machine is what the running kernel says of this boot.
type Machine struct {
	// Boot identifies the boot, and Kernel is what uname -r prints.
	Boot, Kernel, Cmdline string
	// Obstacle says what is known to stand in the way of a single try, or is empty.
	Obstacle string
}

// ThisMachine reads the running machine.
func ThisMachine() Machine {
	return Machine{
		Boot:     proc.BootID(),
		Kernel:   kernelText("/proc/sys/kernel/osrelease"),
		Cmdline:  kernelText("/proc/cmdline"),
		Obstacle: machineObstacle(),
	}
}

func kernelText(path string) string {
	data, _ := durable.ReadFile(path, textLimit) // what the kernel does not have is empty
	return strings.TrimSpace(string(data))
}

// IsTry reports whether GRUB has started this boot as a single try, which has a deadline.
func IsTry() bool {
	id := Machine{Cmdline: kernelText("/proc/cmdline")}.entryID()
	return id != "" && id != goodID
}

// entryID returns which of holdfast's entries has been booted, or "".
func (m Machine) entryID() string {
	_, added, _ := strings.Cut(m.Cmdline, " "+marker)
	id, _, _ := strings.Cut(added, " ")
	return id
}

// runs reports whether an entry has been booted: as holdfast's try, or by a person from GRUB's own menu.
func (m Machine) runs(e Entry) bool {
	if id := m.entryID(); id != "" {
		return id == e.ID()
	}
	return m.matches(e)
}

// matches reports whether an entry has the running kernel and command line.
func (m Machine) matches(e Entry) bool {
	return m.Kernel == e.Kernel && m.args() == quoteWords(scriptWords(e.Args))
}

// args returns the command line as GRUB's scripts spell it, without what GRUB, holdfast and a repair have added.
func (m Machine) args() string {
	own, _, _ := strings.Cut(m.Cmdline, " "+marker)
	words := cmdlineWords(own)
	if len(words) > 0 && strings.HasPrefix(words[0], "BOOT_IMAGE=") {
		words = words[1:]
	}
	return quoteWords(slices.DeleteFunc(words, waitsForAPerson))
}

// waitsForAPerson reports whether a parameter stops the boot at a shell. A host goes on
// running with it once that shell has ended, as after GRUB's recovery entry.
func waitsForAPerson(word string) bool {
	name, value, _ := strings.Cut(word, "=")
	switch name {
	case "single", "s", "S", "-s", "1", "rescue", "emergency", "-b":
		return value == ""
	case "systemd.unit":
		return value == "rescue.target" || value == "emergency.target"
	case "init":
		return slices.Contains([]string{"sh", "bash", "dash"}, path.Base(value))
	}
	return name == "break"
}

func machineObstacle() string {
	if runtime.GOARCH != "amd64" {
		return "a single try is made only on x86-64"
	}
	// The variable's data follows four bytes of attributes.
	secureBoot, _ := os.ReadFile("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
	if len(secureBoot) > 4 && secureBoot[4] == 1 {
		return "Secure Boot is on, under which GRUB may not load what checks the new files"
	}
	return DiskObstacle(grubDir)
}

// DiskObstacle says why GRUB could not clear a flag in a directory, or returns "".
// It writes straight to the disk's sectors, and so knows no layer and no checksum.
func DiskObstacle(dir string) string {
	const extMagic = 0xEF53
	var filesystem unix.Statfs_t
	var st unix.Stat_t
	if unix.Statfs(dir, &filesystem) != nil || unix.Stat(dir, &st) != nil {
		return grubDir + " cannot be read"
	}
	if filesystem.Type != extMagic {
		return grubDir + " is not on ext2, ext3 or ext4, so GRUB cannot be relied on to clear a flag there"
	}
	number := uint64(st.Dev) //nolint:unconvert // 32 bits on macOS
	device, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	if err != nil {
		return "the disk that holds " + grubDir + " is not known"
	}
	if durable.Present(device + "/partition") {
		device = path.Dir(device)
	}
	if below, _ := os.ReadDir(device + "/slaves"); len(below) > 0 {
		return grubDir + " is on LVM, RAID or an encrypted device, where GRUB cannot clear a flag"
	}
	return ""
}

// Obstacle says why a single try cannot be made safe on this host, or returns "".
func (h *Host) Obstacle() string {
	text := h.read(grubMenu)
	switch {
	case text == "" || !strings.HasPrefix(h.Machine.Cmdline, "BOOT_IMAGE="):
		return "GRUB has not booted it"
	case h.Machine.Obstacle != "":
		return h.Machine.Obstacle
	case h.State.Unwritable:
		return unwritable
	case !strings.Contains(text, path.Base(Hook)):
		return grubMenu + " does not read " + path.Base(Hook)
	case !h.bootsFirstEntry():
		return "GRUB_DEFAULT names another entry than the first"
	case !onOneFilesystem(h.Layout.Path(bootDir), h.Layout.Path(grubDir)):
		return bootDir + " and " + grubDir + " are on different filesystems"
	case !durable.Present(h.Layout.Path("/usr/sbin/mkinitramfs")) || durable.Present(h.Layout.Path("/usr/bin/dracut")):
		return "its initramfs is not made by initramfs-tools, which resets the host if it finds no root"
	case !durable.Present(h.Layout.Path(unitDir + "/multi-user.target.wants/holdfast.service")):
		return "holdfast.service is not enabled, so nothing would judge the next boot"
	case h.State.Good == nil && !h.menuHas(h.Machine.Kernel):
		return "the files of the running kernel are not in " + bootDir + " and in GRUB's menu"
	case h.goodIsGone():
		return "the kernel to fall back to, " + h.State.Good.Kernel + ", has been removed"
	}
	return ""
}

// goodIsGone reports whether someone has removed the copy, or the copied kernel with its modules. GRUB then passes
// over the copy. A /boot that is not mounted has no menu either, and tells nothing.
func (h *Host) goodIsGone() bool {
	good := h.State.Good
	if good == nil || !durable.Exists(h.Layout.Path(grubMenu)) {
		return false
	}
	lacksCopy := func(f File) bool { return !durable.Exists(h.kept(f)) }
	return slices.ContainsFunc(good.Files, lacksCopy) || !durable.Exists(h.path(good.Files[0]))
}

func onOneFilesystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}
