package state

import (
	"bytes"
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"unicode/utf8"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

// textLimit bounds the files whose text is kept, to be compared word by word.
const textLimit = 64 << 10

// isUnread reports whether a path is the top of something that is never compared.
func isUnread(path string) bool {
	switch path {
	case "/proc", "/sys", "/dev", "/run", "/tmp", "/var/tmp", "/var/log", "/var/cache", "/etc/ld.so.cache":
		return true
	case layout.EtcDir, layout.StateDir, layout.LibexecDir + "/versions":
		return true
	// The packages, units, containers and accounts are compared as such.
	case "/var/lib/apt", "/var/lib/dpkg", "/var/lib/ucf", "/var/lib/systemd", "/etc/.updated", "/var/.updated":
		return true
	case "/var/lib/docker", "/var/lib/containerd", "/opt/containerd", "/etc/docker/key.json":
		return true
	}
	accountFiles := []string{"passwd", "group", "shadow", "gshadow", "subuid", "subgid", ".pwd.lock"}
	if slices.Contains(accountFiles, strings.TrimSuffix(strings.TrimPrefix(path, "/etc/"), "-")) {
		return true
	}
	name := filepath.Base(path)
	// Any tool that root runs may keep its history and such in a hidden file of its own.
	if filepath.Dir(path) == "/root" && strings.HasPrefix(name, ".") {
		return !slices.Contains([]string{".ssh", ".profile", ".bashrc", ".bash_profile"}, name)
	}
	extension := filepath.Ext(name)
	// dpkg and ucf keep the version of a configuration file that they have not used.
	if name == "__pycache__" || strings.HasPrefix(extension, ".dpkg-") || strings.HasPrefix(extension, ".ucf-") {
		return true
	}
	isLogOrCache := extension == ".log" || extension == ".pid" || name == ".cache" || name == ".holdfast-data"
	return isLogOrCache && !layout.Within(path, "/etc")
}

// gone reports whether a path has vanished under a reader, as a service's files do.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

// stamp changes whenever a path or, for an overlay's directory, anything below it has been written.
type stamp struct {
	changed syscall.Timespec
	size    int64
	mode    fs.FileMode
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{info.Sys().(*syscall.Stat_t).Ctim, info.Size(), info.Mode()}
}

func describe(path string, info fs.FileInfo) (item Item, err error) {
	stat := info.Sys().(*syscall.Stat_t)
	item = Item{Exists: true, Mode: info.Mode(), UID: stat.Uid, GID: stat.Gid}
	if info.Mode()&fs.ModeSymlink != 0 {
		item.Value, err = os.Readlink(path)
	} else if info.Mode().IsRegular() {
		item.Value, item.Text, err = read(path)
	}
	return item, err
}

// hashSeed makes the hashes of one run comparable. They tell files apart, and need not withstand a forger.
var hashSeed = maphash.MakeSeed()

// read returns a file's hash and, if it is small and holds text, that text.
func read(path string) (hash, text string, err error) {
	f, err := durable.Open(path, math.MaxInt64)
	if err != nil {
		return "", "", err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, textLimit+1))
	if err != nil {
		return "", "", err
	}
	var sum maphash.Hash
	sum.SetSeed(hashSeed)
	_, _ = sum.Write(start) // it never fails
	if len(start) > textLimit {
		_, err = io.Copy(&sum, f)
	} else if utf8.Valid(start) && bytes.IndexByte(start, 0) < 0 {
		text = string(start)
	}
	return strconv.FormatUint(sum.Sum64(), 16), text, err
}

// Base is the root that all hosts began with. It is read only where one of them differs from it.
type Base struct {
	Dir string
	// items and listings remember what has been read, by its path.
	items, listings sync.Map
}

// list returns what is in a directory.
func list(dir string) ([]fs.FileInfo, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdir(-1)
}

// stamps returns those of all that the base has in a directory, by name.
func (b *Base) stamps(dir string) (map[string]stamp, error) {
	if known, ok := b.listings.Load(dir); ok {
		return known.(map[string]stamp), nil
	}
	stamps := map[string]stamp{}
	if b.item(dir).Mode.IsDir() {
		entries, err := list(b.Dir + dir)
		if err != nil {
			return nil, err
		}
		for _, info := range entries {
			stamps[info.Name()] = stampOf(info)
		}
	}
	b.listings.Store(dir, stamps)
	return stamps, nil
}

func (b *Base) item(path string) Item {
	if known, ok := b.items.Load(path); ok {
		return known.(Item)
	}
	var item Item
	// A link above the path would lead elsewhere, and perhaps out of the base.
	if path == "/" || b.item(filepath.Dir(path)).Mode.IsDir() {
		if info, err := os.Lstat(b.Dir + path); err == nil {
			item, _ = describe(b.Dir+path, info) // a file that cannot be read differs from all others
		}
	}
	b.items.Store(path, item)
	return item
}

// seen is a path as it was last described.
type seen struct {
	stamp stamp
	item  Item
}

// walk adds to items what differs from the base below a directory of the host.
func (r *Reader) walk(root, dir string, items map[Key]Item) error {
	entries, err := list(root + dir)
	if gone(err) && dir != "/" {
		return nil
	}
	if err != nil {
		return err
	}
	inBase, err := r.Base.stamps(dir)
	if err != nil {
		return err
	}
	lacking := maps.Clone(inBase)
	for _, info := range entries {
		if was, known := inBase[info.Name()]; !known || was != stampOf(info) {
			err = r.visit(root, filepath.Join(dir, info.Name()), info, items)
			if gone(err) {
				continue
			}
			if err != nil {
				return err
			}
		}
		delete(lacking, info.Name())
	}
	for name := range lacking {
		path := filepath.Join(dir, name)
		items[Key{Path, path}] = Item{Unread: r.leavesOut(path)}
	}
	return nil
}

func (r *Reader) leavesOut(path string) bool { return isUnread(path) || r.LeftOut(path) }

// visit adds one path that is not as in the base.
func (r *Reader) visit(root, path string, info fs.FileInfo, items map[Key]Item) (err error) {
	last, known := r.seen[path]
	if !known || last.stamp != stampOf(info) {
		last.stamp = stampOf(info)
		if r.leavesOut(path) || info.Mode()&fs.ModeSocket != 0 {
			last.item = Item{Exists: true, Unread: true}
		} else if last.item, err = describe(root+path, info); err != nil {
			return err
		}
		r.seen[path] = last
	}
	items[Key{Path, path}] = last.item
	if !info.IsDir() || last.item.Unread {
		return nil
	}
	return r.walk(root, path, items)
}
