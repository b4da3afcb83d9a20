package snapshot

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"holdfast/internal/base/durable"
)

const (
	// storeName is the directory, at the top of a filesystem other than holdfast's own, that
	// holds the copies of its data.
	storeName = ".holdfast-data"
	// reserveName is a file that is deleted to make room for a swap on a full disk.
	reserveName = "reserve"
	reserveSize = 256 << 10
)

// store returns where the copies of the data in dir go: on its own filesystem,
// so that they can be reflinks, and so that a restore is a matter of renames.
func (d *Data) store(dir string) string {
	dir = existing(dir)
	if durable.OneMount(dir, existing(d.dir)) {
		return d.file("copies")
	}
	for dir != d.host.Path("/") && durable.OneMount(dir, filepath.Dir(dir)) {
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, storeName, d.Key())
}

// checkStore refuses a directory of copies that the owner of the filesystem's top could have planted.
func (d *Data) checkStore(store string) error {
	top := filepath.Dir(store)
	info, err := os.Lstat(top)
	switch {
	case err != nil:
		return nil
	case !info.IsDir():
		const text = "%s is where holdfast keeps copies of the data, but it is not a directory"
		return fmt.Errorf(text, d.host.HostPath(top))
	case int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid():
		return nil
	}
	// A container that runs chown -R on its volume takes this directory too. Taking it back lets nobody in.
	return durable.ShutDir(top)
}

// prepare makes those of the data's real directories that are new, and gives each
// of the copies a number, and an empty directory for each of the data's.
func (d *Data) prepare(surface Surface, dirs []string, copies ...*Copy) error {
	var stores []string
	for _, dir := range dirs {
		if existing(dir) == dir && !isDir(dir) && d.Moved == nil {
			return fmt.Errorf("%s is not a directory", d.host.HostPath(dir))
		}
		store := d.store(dir)
		if d.Moved != nil && !isDir(dir) {
			store = d.store(filepath.Dir(dir))
		}
		if err := d.checkStore(store); err != nil {
			return err
		}
		if err := durable.Remove(filepath.Join(store, reserveName)); err != nil {
			return err
		}
		stores = append(stores, store)
	}
	d.Made = slices.Concat(d.missing(dirs[0]), d.Made)
	for _, dir := range dirs[1:] {
		d.MadeAlso = slices.Concat(d.missing(dir), d.MadeAlso)
	}
	d.Swap = nil
	d.Keep = surface.Keep
	if d.ID == "" {
		d.describe(surface)
	}
	var own []string
	for _, store := range stores {
		own = append(own, filepath.Dir(store), store)
	}
	for _, c := range copies {
		d.number(c, dirs, stores)
		d.Scrap = append(d.Scrap, c.Paths()...)
		for _, path := range c.Paths() {
			own = append(own, d.host.Path(path), d.host.Path(path+topSuffix))
		}
	}
	// The record goes first, so that Tidy finds all that follows.
	if err := d.write(stateFile, d.State); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := makeData(dir); err != nil {
			return err
		}
	}
	for _, dir := range own {
		if err := durable.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return nil
}

// number gives a copy the next number and its paths. A directory that the record has lost track of is left alone.
func (d *Data) number(c *Copy, dirs, stores []string) {
	taken := func(path string) bool { return isDir(d.host.Path(path)) }
	for c.Path == "" || slices.ContainsFunc(c.Paths(), taken) {
		d.Numbered++
		c.Number = d.Numbered
		c.Path = d.host.HostPath(filepath.Join(stores[0], strconv.Itoa(c.Number)))
		c.Also = nil
		for i := 1; i < len(dirs); i++ {
			path := filepath.Join(stores[i], fmt.Sprintf("%d.also-%d", c.Number, i))
			c.Also = append(c.Also, Part{Dir: d.host.HostPath(dirs[i]), Path: d.host.HostPath(path)})
		}
	}
}

// missing returns the host's paths of dir and the directories above it that do not exist, deepest first.
func (d *Data) missing(dir string) (paths []string) {
	for ; dir != existing(dir); dir = filepath.Dir(dir) {
		paths = append(paths, d.host.HostPath(dir))
	}
	return paths
}

// makeData makes a data directory if there is none. It belongs to the owner of the directory above it.
func makeData(dir string) error {
	if existing(dir) == dir {
		return nil
	}
	parent := filepath.Dir(dir)
	if err := durable.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	attrs, err := ownedLike(parent, 0o750)
	if err != nil {
		return err
	}
	if err := durable.Mkdir(dir, attrs); err != nil {
		return err
	}
	return durable.SyncDir(parent)
}

// ownedLike returns a mode together with the owner of path, as far as the running user can give that.
func ownedLike(path string, mode fs.FileMode) (durable.Attrs, error) {
	attrs := durable.Perm(mode)
	info, err := os.Stat(path)
	if err == nil && os.Geteuid() == 0 {
		owner := info.Sys().(*syscall.Stat_t)
		attrs.UID = int(owner.Uid)
		attrs.GID = int(owner.Gid)
	}
	return attrs, err
}

// makeReserve keeps room in a store for a second list of the names at the top of the data.
func makeReserve(store, data string) error {
	info, err := os.Stat(data)
	path := filepath.Join(store, reserveName)
	if err != nil || durable.Exists(path) {
		return err
	}
	return durable.Create(path, bytes.NewReader(make([]byte, reserveSize+2*info.Size())), durable.Perm(0o600))
}
