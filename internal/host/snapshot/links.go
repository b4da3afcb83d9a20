package snapshot

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// Covered reports whether a path of the host needs no place in a snapshot, though the data has a link to it.
type Covered func(path string, isDir bool) bool

// checkLinks refuses a link that leads to more of the data than the real directories hold. A restore of
// the rest would leave that part as the newer release had it. The files are those of t, which stands for dirs[i].
func (d *Data) checkLinks(ctx context.Context, t tree, dirs []string, i int, covered Covered) error {
	var top syscall.Stat_t
	if syscall.Stat(t.dir, &top) != nil {
		return nil
	}
	alive := progress(ctx)
	return walkAll([]tree{t}, func(path string, st *syscall.Stat_t) error {
		if st.Mode&syscall.S_IFMT != syscall.S_IFLNK {
			return alive()
		}
		link := d.host.HostPath(dirs[i] + strings.TrimPrefix(path, t.dir))
		spelt, target, info := d.follow(path, link)
		if info == nil || withinAny(target, dirs) || underSecondName(target, dirs) {
			return nil
		}
		ownFile := info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Uid == top.Uid
		target = d.host.HostPath(target)
		if (!info.IsDir() && !ownFile) || covered(spelt, info.IsDir()) || covered(target, info.IsDir()) {
			return nil
		}
		also := target
		if ownFile {
			also = filepath.Dir(target)
		}
		err := fmt.Errorf("the link %q leads out of the data, to %q", link, target)
		const hint = "if that is part of the data, list %q under the surface's also; if not, list it as unmanaged"
		return report.Hint(err, hint, also)
	})
}

// follow reads the link at path as if it were at the host's path link. info is nil if it leads nowhere.
func (d *Data) follow(path, link string) (spelt, target string, info os.FileInfo) {
	spelt, err := os.Readlink(path)
	if err != nil {
		return "", "", nil
	}
	if filepath.IsAbs(spelt) {
		spelt = d.host.HostPath(spelt)
	} else {
		spelt = filepath.Dir(link) + "/" + spelt
	}
	if target, err = d.host.Follow(spelt); err != nil {
		return "", "", nil
	}
	if info, err = os.Lstat(target); err != nil {
		return "", "", nil
	}
	return filepath.Clean(spelt), target, info
}

// underSecondName reports whether path is in one of the directories by way of a bind mount.
func underSecondName(path string, dirs []string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if slices.ContainsFunc(dirs, func(dir string) bool { return durable.SameFile(path, dir) }) {
			return true
		}
	}
	return false
}

// CheckWhole refuses the restore of a copy that lacks a part of the data.
// Only one whose links were never looked at can.
func (d *Data) CheckWhole(ctx context.Context, c Copy, covered Covered) error {
	if c.Whole {
		return nil
	}
	dir, err := d.realDir()
	if err != nil {
		return err
	}
	if err := d.checkLinks(ctx, tree{dir: d.host.Path(c.Path)}, d.dirsOf(dir, c), 0, covered); err != nil {
		err = fmt.Errorf("the snapshot is not restored, since it may lack a part of the data: %s", err.Error())
		const hint = "go on with a later release, or restore it even so with: holdfast data restore %s"
		return report.Hint(err, hint, report.Quote(d.Out))
	}
	return nil
}
