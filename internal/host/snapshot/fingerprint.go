package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
)

// A fingerprint shows whether anything has written to data, without reading it. It sums up the
// names, and each file's inode, size and change time. It errs on one side only: a change to a mode,
// or a copy of the files, looks like a write, and then a set-aside copy merely waits for a person.

// clockTick is longer than the steps in which the kernel's clock for file times moves.
const clockTick = 20 * time.Millisecond

// fingerprint returns "" if the data cannot be read. The filesystems must have been
// synced, since a write through a memory map sets the time only if its page was clean.
func fingerprint(ctx context.Context, trees []tree) string {
	sum := sha256.New()
	alive := progress(ctx)
	var latest time.Time
	for _, t := range trees {
		// No sync cleans a page of tmpfs, so there the bytes are read too.
		var disk unix.Statfs_t
		inMemory := unix.Statfs(t.dir, &disk) == nil && disk.Type == unix.TMPFS_MAGIC
		t.skip = append(slices.Clone(t.skip), labelFile)
		err := walkAll([]tree{t}, func(path string, st *syscall.Stat_t) error {
			fmt.Fprintf(sum, "%q %d\n", filepath.Base(path), st.Ino)
			kind := st.Mode & syscall.S_IFMT
			if kind == syscall.S_IFDIR {
				return alive()
			}
			changed := time.Unix(st.Ctim.Unix())
			fmt.Fprintln(sum, st.Size, changed.UnixNano())
			if changed.After(latest) {
				latest = changed
			}
			if inMemory && kind == syscall.S_IFREG {
				return addContent(sum, path)
			}
			return alive()
		})
		if err != nil {
			return ""
		}
	}
	awaitTick(latest)
	return hex.EncodeToString(sum.Sum(nil))
}

func addContent(sum io.Writer, path string) error {
	f, err := durable.Open(path, math.MaxInt64)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(sum, f)
	return err
}

// awaitTick returns once a write would get a later time than the given one.
// Some filesystems keep only whole seconds, or two.
func awaitTick(latest time.Time) {
	tick := clockTick
	if latest.Nanosecond() == 0 {
		tick = 2 * time.Second
	}
	time.Sleep(min(tick, time.Until(latest.Add(tick))))
}

// settleWrites finds out, once the data's users are stopped, whether they have written to
// what is about to be set aside.
func (d *Data) settleWrites(ctx context.Context, name string) error {
	aside, listed := d.find(func(c Copy) bool { return c.Path == d.Swap.Aside })
	if !listed || aside.Pristine == "" {
		return nil
	}
	trees := treesOf(d.dirsOf(d.host.Path(d.Swap.Dir), aside))
	if fingerprint(ctx, trees) != aside.Pristine || d.checkWriters(ctx, trees) != nil {
		aside.Writes = someWrites
	}
	aside.Pristine = ""
	// If this cannot be written, the copy counts as holding writes.
	return unlessFull(d.write(name, d.with(aside)))
}
