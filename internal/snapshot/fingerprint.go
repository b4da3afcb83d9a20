package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A fingerprint shows whether anything has written to data, without reading it. It sums up the
// names, and each file's inode, size and change time. It errs on one side only: a change to a mode,
// or a copy of the files, looks like a write, and then a set-aside copy merely waits for a person.

// clockTick is longer than the steps in which the kernel's clock for file times moves.
const clockTick = 20 * time.Millisecond

// fingerprint returns "" if the files' status cannot show every write. The filesystems must
// have been synced, since a write through a memory map sets the time only if its page was clean.
func fingerprint(ctx context.Context, trees []tree) string {
	for _, t := range trees {
		var st unix.Statfs_t
		if unix.Statfs(t.dir, &st) == nil && st.Type == unix.TMPFS_MAGIC {
			return ""
		}
	}
	sum := sha256.New()
	alive := progress(ctx)
	var latest time.Time
	err := walkAll(trees, func(path string, st *syscall.Stat_t) error {
		if path == filepath.Join(trees[0].dir, labelFile) {
			return nil
		}
		fmt.Fprintf(sum, "%q %d\n", filepath.Base(path), st.Ino)
		if st.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			return alive()
		}
		changed := time.Unix(st.Ctim.Unix())
		fmt.Fprintln(sum, st.Size, changed.UnixNano())
		if changed.After(latest) {
			latest = changed
		}
		return alive()
	})
	if err != nil {
		return ""
	}
	// The next write must get a later time than the last one has. Some filesystems keep only whole seconds, or two.
	tick := clockTick
	if latest.Nanosecond() == 0 {
		tick = 2 * time.Second
	}
	time.Sleep(min(tick, time.Until(latest.Add(tick))))
	return hex.EncodeToString(sum.Sum(nil))
}

// settleWrites finds out, once the data's users are stopped, whether they have written to what is about to be set aside.
func (d *Data) settleWrites(ctx context.Context, name string) error {
	i := slices.IndexFunc(d.Copies, func(c Copy) bool { return c.Path == d.Swap.Aside })
	if i < 0 || d.Copies[i].Pristine == "" {
		return nil
	}
	aside := d.Copies[i]
	trees := treesOf(d.dirsOf(d.host.Path(d.Swap.Dir), aside))
	if fingerprint(ctx, trees) != aside.Pristine || d.checkWriters(ctx, trees) != nil {
		aside.Writes = someWrites
	}
	aside.Pristine = ""
	// If this cannot be written, the copy counts as holding writes.
	return unlessFull(d.write(name, d.with(aside)))
}
