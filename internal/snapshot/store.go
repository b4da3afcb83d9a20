package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"holdfast/internal/durable"
	"holdfast/internal/layout"
	"holdfast/internal/report"
)

const (
	// storeName is the directory, at the top of a filesystem other than holdfast's own, that holds the copies of its data.
	storeName = ".holdfast-data"
	// reserveName is a file that is deleted to make room for a swap on a full disk.
	reserveName = "reserve"
	reserveSize = 256 << 10
	// spareRoom, and a tenth of the data's size, must stay free beside a snapshot.
	spareRoom = 2 << 20
)

// notData lists what stays where it is at the top of a data directory that is a mount point.
var notData = []string{storeName, "lost+found"}

// store returns where the copies of the data in dir go: on its own filesystem,
// so that they can be reflinks, and so that a restore is a matter of renames.
func (d *Data) store(dir string) string {
	if dir = existing(dir); durable.OneMount(dir, existing(d.dir)) {
		return d.file("copies")
	}
	for dir != d.host.Path("/") && durable.OneMount(dir, filepath.Dir(dir)) {
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, storeName, filepath.Base(d.dir))
}

// Inside returns the directory of copies if it lies inside the data, as it does in a mount point, or else "".
func (m *Migration) Inside() string {
	if store := filepath.Join(m.Dir, storeName); layout.Within(m.data.host.Path(m.snapshot.Path), store) {
		return store
	}
	return ""
}

// existing returns the nearest of path and the directories above it that exists.
func existing(path string) string {
	for {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
		path = filepath.Dir(path)
	}
}

// checkStore refuses a directory of copies that the owner of the filesystem's top could have planted.
func (d *Data) checkStore(store string) error {
	info, err := os.Lstat(filepath.Dir(store))
	if err != nil || info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() {
		return nil
	}
	// A container that runs chown -R on its volume takes this directory too. Taking it back lets nobody in.
	if info.IsDir() {
		return durable.ShutDir(filepath.Dir(store))
	}
	return fmt.Errorf("%s is where holdfast keeps copies of the data, but it is not a directory", d.host.HostPath(filepath.Dir(store)))
}

// prepare makes the data directory if it is new, and gives each of the copies a
// number and an empty directory. It returns where the data really is.
func (d *Data) prepare(surface Surface, copies ...*Copy) (string, error) {
	dir, err := d.host.Resolve(d.Out)
	if err == nil && d.has(forwardFile) { // of a restore that never began, and whose journal is lost
		_, err = d.Tidy(false)
	}
	if err != nil {
		return "", err
	}
	var missing []string
	for path := dir; path != existing(path); path = filepath.Dir(path) {
		missing = append(missing, d.host.HostPath(path))
	}
	switch {
	case len(missing) > 0 && d.Number > 0:
		return "", report.Hint(fmt.Errorf("%s has had data of schema %d, and is now missing", d.Out, d.Number),
			"mount its disk or, to start again with no data, delete %s", d.host.HostPath(d.file(stateFile)))
	case len(missing) == 0 && !isDir(dir):
		return "", fmt.Errorf("%s is not a directory", d.Out)
	}
	store := d.store(dir)
	if err := d.checkStore(store); err != nil {
		return "", err
	}
	if err := durable.Remove(filepath.Join(store, reserveName)); err != nil {
		return "", err
	}
	d.Made, d.Swap = slices.Concat(missing, d.Made), nil
	if d.Keep = surface.Keep; d.ID == "" {
		d.Surface = surface
	}
	dirs := []string{filepath.Dir(store), store}
	for _, c := range copies {
		// A directory that the record has lost track of is left alone.
		for c.Path == "" || isDir(d.host.Path(c.Path)) {
			d.Numbered++
			c.Number, c.Path = d.Numbered, d.host.HostPath(filepath.Join(store, strconv.Itoa(d.Numbered)))
		}
		d.Scrap, dirs = append(d.Scrap, c.Path), append(dirs, d.host.Path(c.Path), d.host.Path(c.Path+topSuffix))
	}
	// The record goes first, so that Tidy finds all that follows.
	if err := d.write(stateFile, d.State); err != nil {
		return "", err
	}
	if len(missing) > 0 {
		if err := makeData(dir); err != nil {
			return "", err
		}
	}
	for _, dir := range dirs {
		if err := durable.MkdirAll(dir, 0o700); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// makeData makes a data directory, which belongs to the owner of the directory above it.
func makeData(dir string) error {
	parent := filepath.Dir(dir)
	if err := durable.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	info, err := os.Stat(parent)
	if err != nil {
		return err
	}
	attrs := durable.Perm(0o750)
	if owner := info.Sys().(*syscall.Stat_t); os.Geteuid() == 0 {
		attrs.UID, attrs.GID = int(owner.Uid), int(owner.Gid)
	}
	if err := durable.Mkdir(dir, attrs); err != nil {
		return err
	}
	return durable.SyncDir(parent)
}

// makeReserve keeps room for a second list of the names at the top of the data.
func makeReserve(path, data string) error {
	info, err := os.Stat(data)
	if err != nil {
		return err
	}
	return durable.Create(path, bytes.NewReader(make([]byte, reserveSize+2*info.Size())), durable.Perm(0o600))
}

// Exists reports whether there is anything at the data's path.
func (d *Data) Exists() bool {
	dir, err := d.host.Resolve(d.Out)
	return err != nil || existing(dir) == dir
}

// CheckRoom refuses a snapshot that would leave too little room. It changes nothing.
func (d *Data) CheckRoom(ctx context.Context) error {
	dir, err := d.host.Resolve(d.Out)
	if err != nil || !isDir(dir) {
		return err
	}
	size, files, err := usage(dir, progress(ctx))
	if err != nil {
		return err
	}
	free, err := durable.Free(dir)
	if err != nil {
		return err
	}
	needed := size/10 + spareRoom
	if !durable.Reflinks(dir) {
		needed += size
	}
	if inodes, limited := durable.FreeInodes(dir); limited && inodes < files+files/10 {
		err = fmt.Errorf("it has %d files, and its filesystem has room for %d more", files, inodes)
	} else if free < needed {
		err = fmt.Errorf("it takes %s, a snapshot and a way back need %s, and %s is free", Size(size), Size(needed), Size(free))
	} else {
		return nil
	}
	return report.Hint(fmt.Errorf("there is no room for a snapshot of %s: %w", d.Out, err), "make room on its filesystem; see what holdfast keeps there with: holdfast data list")
}

// Usage returns how much of the disk a copy takes, counting what it shares by reflinks.
func (d *Data) Usage(c Copy) (uint64, error) {
	size, _, err := usage(d.host.Path(c.Path), func() error { return nil })
	return size, err
}

func usage(dir string, progress func() error) (size, files uint64, err error) {
	counted := map[uint64]bool{}
	err = walk(dir, func(_ string, st *syscall.Stat_t) error {
		if !counted[st.Ino] {
			size, files = size+uint64(st.Blocks)*512, files+1
		}
		if st.Nlink > 1 && st.Mode&syscall.S_IFMT != syscall.S_IFDIR {
			counted[st.Ino] = true
		}
		return progress()
	})
	return size, files, err
}

// walk visits all the data in dir, by names relative to it, and passes over what is deleted meanwhile.
func walk(dir string, visit func(name string, st *syscall.Stat_t) error) error {
	var below func(rel string, skip []string) error
	below = func(rel string, skip []string) error {
		names, err := entries(filepath.Join(dir, rel), skip)
		for _, name := range names {
			var st syscall.Stat_t
			name = filepath.Join(rel, name)
			if syscall.Lstat(filepath.Join(dir, name), &st) != nil {
				continue
			}
			err := visit(name, &st)
			if err == nil && st.Mode&syscall.S_IFMT == syscall.S_IFDIR {
				err = below(name, nil)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
				return err
			}
		}
		return err
	}
	return below("", notData)
}

// Size spells a byte count for a person.
func Size(n uint64) string {
	size, units := float64(n)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
