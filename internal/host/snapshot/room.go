package snapshot

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// spareRoom, and a tenth of the data's size, must stay free beside a snapshot.
const spareRoom = 2 << 20

// volume is a filesystem, or a project with a quota of its own.
type volume struct {
	device  uint64
	project uint32
}

// checkRoom refuses a snapshot that would leave too little room. It changes nothing.
func (d *Data) checkRoom(ctx context.Context, trees []tree) error {
	var volumes []volume
	sharing := map[volume][]tree{}
	for _, t := range trees {
		var st syscall.Stat_t
		if !isDir(t.dir) || syscall.Stat(t.dir, &st) != nil {
			continue
		}
		v := volume{st.Dev, durable.ProjectOf(t.dir).Number}
		if sharing[v] == nil {
			volumes = append(volumes, v)
		}
		sharing[v] = append(sharing[v], t)
	}
	for _, v := range volumes {
		if err := d.checkVolume(ctx, sharing[v]); err != nil {
			return err
		}
	}
	return nil
}

func (d *Data) checkVolume(ctx context.Context, trees []tree) error {
	dir := trees[0].dir
	size, files, err := usage(trees, progress(ctx))
	if err != nil {
		return err
	}
	free, err := durable.Free(dir)
	if err != nil {
		return err
	}
	needed := size/10 + spareRoom
	// A quota counts a reflink in full.
	if !durable.Reflinks(dir) || totalSize(dir) != totalSize(existing(d.store(dir))) {
		needed += size
	}
	inodes, limited := durable.FreeInodes(dir)
	switch {
	case limited && inodes < files+files/10:
		err = fmt.Errorf("it has %d files, and its filesystem has room for %d more", files, inodes)
	case free < needed:
		const text = "it takes %s, a snapshot and a way back need %s, and %s is free"
		err = fmt.Errorf(text, Size(size), Size(needed), Size(free))
	default:
		return nil
	}
	var names []string
	for _, t := range trees {
		names = append(names, d.host.HostPath(t.dir))
	}
	err = fmt.Errorf("there is no room for a snapshot of %s: %w", strings.Join(names, " and "), err)
	return report.Hint(err, "make room on its filesystem; see what holdfast keeps there with: holdfast data list")
}

// totalSize returns how many blocks the filesystem of dir has or, under a directory quota, how many that allows.
func totalSize(dir string) uint64 {
	var st syscall.Statfs_t
	_ = syscall.Statfs(dir, &st) // the callers have just used dir
	return st.Blocks
}

// Usage returns how much of the disks a copy takes, counting what it shares by reflinks.
func (d *Data) Usage(c Copy) (total uint64, err error) {
	for _, path := range c.Paths() {
		if _, err := os.Stat(d.host.Path(path)); err != nil {
			return total, err
		}
		size, _, err := usage([]tree{{dir: d.host.Path(path)}}, func() error { return nil })
		if err != nil {
			return total, err
		}
		total += size
	}
	return total, nil
}

func usage(trees []tree, progress func() error) (size, files uint64, err error) {
	counted := map[uint64]bool{}
	err = walkAll(trees, func(_ string, st *syscall.Stat_t) error {
		if !counted[st.Ino] {
			size += uint64(st.Blocks) * 512
			files++
		}
		if st.Nlink > 1 && st.Mode&syscall.S_IFMT != syscall.S_IFDIR {
			counted[st.Ino] = true
		}
		return progress()
	})
	return size, files, err
}

// Size spells a byte count for a person.
func Size(n uint64) string {
	size := float64(n) / 1024
	units := []string{"KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size /= 1024
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
