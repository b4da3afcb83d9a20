package manifest

import (
	"path"
	"strings"
)

// Directories that a host cannot boot, be reached or be repaired without, or whose
// content belongs to many packages. A slip in a manifest must not empty one.
const (
	// systemDirs and topDirs count only the directories themselves, and not what is below them.
	systemDirs = " /etc/alternatives /etc/apt /etc/default /etc/dpkg /etc/init.d /etc/ld.so.conf.d /etc/network /etc/pam.d /etc/security" +
		" /etc/ssh /etc/ssl /etc/ssl/certs /etc/systemd /etc/systemd/system /etc/udev /root/.ssh /run/lock /run/systemd" +
		" /usr/bin /usr/games /usr/include /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/local /usr/sbin /usr/share /usr/src" +
		" /usr/local/bin /usr/local/etc /usr/local/lib /usr/local/sbin /usr/local/share /usr/lib/systemd /usr/lib/systemd/system" +
		" /usr/lib/firmware /usr/lib/modules /usr/lib/udev /var/backups /var/cache /var/lib /var/local /var/lock /var/log /var/mail" +
		" /var/opt /var/run /var/spool /var/tmp /var/lib/apt /var/lib/docker /var/lib/dpkg /var/lib/dpkg/info /var/lib/systemd /boot/efi /boot/firmware /boot/grub "
	topDirs = " bin boot dev etc home lib lib32 lib64 libx32 media mnt opt proc root run sbin srv sys tmp usr var "
)

// IsSystemDir reports whether a clean path of the host is a directory that no surface may empty, remove or replace.
func IsSystemDir(hostPath string) bool {
	top, rest, _ := strings.Cut(strings.TrimPrefix(hostPath, "/"), "/")
	switch {
	case hostPath == "/" || top == "proc" || top == "sys":
		return true
	case rest == "":
		return strings.Contains(topDirs, " "+top+" ")
	case top == "lib": // the same as /usr/lib on most hosts
		hostPath = "/usr" + hostPath
	}
	dir, name := path.Split(hostPath)
	return !strings.Contains(hostPath, " ") && strings.Contains(systemDirs, " "+hostPath+" ") || dir == "/usr/lib/" && strings.Contains(name, "-linux-gnu")
}

func refuseSystemDir(at place, s *Surface, how string) {
	if path.IsAbs(s.Out) && IsSystemDir(path.Clean(s.Out)) {
		at.Key("out").Errorf("%s is a directory of the system, and cannot be %s\nname a path below it", path.Clean(s.Out), how)
	}
}
