package boot

import (
	"os"
	"slices"
	"strings"

	"holdfast/internal/base/layout"
)

// Change is what a converge may do to the boot, as far as that can be told beforehand.
type Change struct {
	// Kernels counts those that it installs.
	Kernels int
	// Initramfs is set if one is built, and Menu if anything else changes that GRUB boots.
	Initramfs, Menu bool
	// Mounts is set if it changes what the boot mounts, which is the same for every kernel.
	Mounts bool
	// Adds is set unless it only removes packages, which may be meant to make room.
	Adds bool
}

// Files reports whether the kernel, the initramfs or the command line may change.
func (c Change) Files() bool { return c.Kernels > 0 || c.Initramfs || c.Menu }

// These paths hold what each part is made from.
const (
	initramfsPaths = "/etc/initramfs-tools /usr/share/initramfs-tools /etc/dracut.conf /etc/dracut.conf.d"
	menuPaths      = "/boot /etc/default/grub /etc/default/grub.d /etc/grub.d"
	mountFiles     = "/etc/fstab /etc/crypttab"
)

// A command or a package that changes a part has one of its words. A package lists its files with no first slash.
const (
	initramfsWords = "update-initramfs mkinitramfs initramfs-tools/"
	menuWords      = "update-grub grub-mkconfig vmlinuz initrd.img etc/default/grub etc/grub.d/"
)

// AddPath takes in a path that changes.
func (c *Change) AddPath(path string) {
	isIn := func(paths string) bool {
		return slices.ContainsFunc(strings.Fields(paths), func(dir string) bool { return layout.Within(path, dir) })
	}
	c.Initramfs = c.Initramfs || isIn(initramfsPaths)
	c.Menu = c.Menu || isIn(menuPaths)
	c.Mounts = c.Mounts || isIn(mountFiles)
	c.Adds = c.Adds || isIn(initramfsPaths) || isIn(menuPaths)
}

// AddCommand takes in a command that runs, with the scripts that it names.
func (c *Change) AddCommand(text string) {
	c.AddPackage(text, true)
	c.Initramfs = c.Initramfs || mentions(text, "dracut")
	c.Mounts = c.Mounts || mentions(text, mountFiles)
}

// AddPackage takes in the control files of a package that changes. adds is false if it is removed.
func (c *Change) AddPackage(control string, adds bool) {
	initramfs := mentions(control, initramfsWords)
	menu := mentions(control, menuWords)
	c.Initramfs = c.Initramfs || initramfs
	c.Menu = c.Menu || menu
	c.Adds = c.Adds || (adds && (initramfs || menu))
}

func mentions(text, words string) bool {
	return slices.ContainsFunc(strings.Fields(words), func(word string) bool { return strings.Contains(text, word) })
}

// HasFiles reports whether a host has anything in /boot. A container does not.
func HasFiles(l layout.Layout) bool {
	files, _ := os.ReadDir(l.Path(bootDir))
	return len(files) > 0
}
