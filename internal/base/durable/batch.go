package durable

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Batch makes many new files, and syncs each while the next ones are written. Its zero value is ready for use.
type Batch struct {
	begin sync.Once
	syncs errgroup.Group
}

// Create is the package's Create, but the file is synced only by the time that Wait returns.
func (b *Batch) Create(path string, r io.Reader, a Attrs) error {
	f, err := fillUnsynced("create", path, unix.O_CREAT|unix.O_EXCL, r, a)
	if err != nil {
		return err
	}
	if Parallel == 1 {
		return syncAndClose(f)
	}
	b.begin.Do(func() { b.syncs.SetLimit(Parallel) })
	b.syncs.Go(func() error { return syncAndClose(f) })
	return nil
}

// Wait returns once every file is synced. The caller syncs their directories.
func (b *Batch) Wait() error { return b.syncs.Wait() }

func syncAndClose(f *os.File) error {
	defer func() { _ = f.Close() }() // the sync reports what a close could
	return step("sync", f.Name(), f.Sync)
}
