package snapshot

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

const (
	fstabLimit     = 1 << 20
	notMountedText = "%s belongs on the filesystem at %s, which is not mounted"
)

// mountOf returns the host's path of the mount point that a real directory is under, or "" if that is the root.
func mountOf(host layout.Layout, dir string) string {
	for ; dir != host.Path("/") && dir != "/"; dir = filepath.Dir(dir) {
		if durable.IsMountPoint(dir) {
			return host.HostPath(dir)
		}
	}
	return ""
}

// unmounted returns the first of the mount points above a real directory at which nothing is mounted, or "".
func unmounted(host layout.Layout, dir string, mounts ...string) string {
	for _, mount := range mounts {
		path := host.Path(mount)
		if mount != "" && layout.Within(dir, path) && !durable.IsMountPoint(path) {
			return mount
		}
	}
	return ""
}

// awaitedMount returns a mount point above a real directory that /etc/fstab lists, and at
// which nothing is mounted, or "".
// One with noauto may be meant to stay so, and counts only if the directory is empty. So may all those of an image.
func awaitedMount(host layout.Layout, dir string) string {
	if host.Rooted() {
		return ""
	}
	text, _ := durable.ReadFile("/etc/fstab", fstabLimit) // a host need not have one
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`)
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.HasPrefix(fields[0], "#") || !filepath.IsAbs(fields[1]) {
			continue
		}
		mount, err := host.Resolve(unescape.Replace(fields[1]))
		if err != nil || mount == "/" || unmounted(host, dir, mount) == "" {
			continue
		}
		optional := len(fields) > 3 && slices.Contains(strings.Split(fields[3], ","), "noauto")
		if !optional || !holdsData(dir) {
			return mount
		}
	}
	return ""
}

// lastMount returns the mount point that the data was last seen under. If it has no label, its copies show that.
func (s State) lastMount() string {
	if s.Labelled.Current || s.Labelled.Mount != "" || len(s.Copies) == 0 {
		return s.Labelled.Mount
	}
	top, _, elsewhere := strings.Cut(s.Copies[len(s.Copies)-1].Path, "/"+storeName+"/")
	if !elsewhere {
		return ""
	}
	return top
}

// alsoMounts returns the mount points of the further directories. One whose disk is away stays in the list.
func (d *Data) alsoMounts(s State) (mounts []string) {
	for _, also := range s.Also {
		dir, err := d.host.Resolve(also)
		if err != nil {
			continue
		}
		mount := unmounted(d.host, dir, s.Labelled.AlsoMounts...)
		if mount == "" {
			mount = mountOf(d.host, dir)
		}
		if mount != "" && !slices.Contains(mounts, mount) {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// checkMounted refuses a further directory whose disk is away.
func (d *Data) checkMounted(dir string) error {
	if mount := unmounted(d.host, dir, d.Labelled.AlsoMounts...); mount != "" {
		return d.notMounted(d.host.HostPath(dir), mount)
	}
	return checkListed(d.host, dir)
}

// checkListed refuses a real directory whose disk /etc/fstab lists, and is away.
func checkListed(host layout.Layout, dir string) error {
	mount := awaitedMount(host, dir)
	if mount == "" {
		return nil
	}
	return report.Hint(fmt.Errorf(notMountedText, dir, mount), "mount it, or take it out of /etc/fstab")
}

func (d *Data) notMounted(dir, mount string) error {
	const hint = "mount it; if the data has left it for good, say so with: holdfast data label %s %d"
	return report.Hint(fmt.Errorf(notMountedText, dir, mount), hint, report.Quote(d.Out), d.Number)
}
