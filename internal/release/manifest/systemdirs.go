package manifest

import (
	"path"
	"slices"
	"strings"
)

// Directories that a host cannot boot, be reached or be repaired without, or whose
// content belongs to many packages. A slip in a manifest must not empty one.
// Only the directories themselves count, and not what is below them.
var (
	topDirs = strings.Fields(`
		bin boot dev etc home lib lib32 lib64 libx32 media mnt opt proc root run sbin srv sys tmp usr var`)
	systemDirs = strings.Fields(`
		/boot/efi /boot/firmware /boot/grub
		/etc/alternatives /etc/apt /etc/default /etc/dpkg /etc/init.d /etc/ld.so.conf.d /etc/network /etc/pam.d
		/etc/security /etc/ssh /etc/ssl /etc/ssl/certs /etc/systemd /etc/systemd/system /etc/udev
		/root/.ssh /run/lock /run/systemd
		/usr/bin /usr/games /usr/include /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/local /usr/sbin
		/usr/share /usr/src /usr/local/bin /usr/local/etc /usr/local/lib /usr/local/sbin /usr/local/share
		/usr/lib/systemd /usr/lib/systemd/system /usr/lib/firmware /usr/lib/modules /usr/lib/udev
		/var/backups /var/cache /var/lib /var/local /var/lock /var/log /var/mail /var/opt /var/run /var/spool
		/var/tmp /var/lib/apt /var/lib/docker /var/lib/dpkg /var/lib/dpkg/info /var/lib/systemd`)
)

// IsSystemDir reports whether a clean path of the host is a directory that no surface may empty, remove or replace.
func IsSystemDir(hostPath string) bool {
	top, rest, _ := strings.Cut(strings.TrimPrefix(hostPath, "/"), "/")
	switch {
	case hostPath == "/" || top == "proc" || top == "sys":
		return true
	case rest == "":
		return slices.Contains(topDirs, top)
	case top == "lib": // the same as /usr/lib on most hosts
		hostPath = "/usr" + hostPath
	}
	dir, name := path.Split(hostPath)
	holdsLibraries := dir == "/usr/lib/" && strings.Contains(name, "-linux-gnu")
	return holdsLibraries || slices.Contains(systemDirs, hostPath)
}

func refuseSystemDir(at place, s *Surface, how string) {
	if out := path.Clean(s.Out); path.IsAbs(out) && IsSystemDir(out) {
		at.Key("out").Errorf("%s is a directory of the system, and cannot be %s\nname a path below it", out, how)
	}
}
