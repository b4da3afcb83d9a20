package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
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
	sum := sha256.New()
	sum.Write(start)
	if len(start) > textLimit {
		_, err = io.Copy(sum, f)
	} else if utf8.Valid(start) && bytes.IndexByte(start, 0) < 0 {
		text = string(start)
	}
	return hex.EncodeToString(sum.Sum(nil)), text, err
}

// Base is the root that all hosts began with. It is read only where one of them differs from it.
type Base struct {
	Dir   string
	items sync.Map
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
	entries, err := os.ReadDir(root + dir)
	if gone(err) && dir != "/" {
		return nil
	}
	if err != nil {
		return err
	}
	inBase := map[string]fs.DirEntry{}
	if r.Base.item(dir).Mode.IsDir() {
		baseEntries, err := os.ReadDir(r.Base.Dir + dir)
		if err != nil {
			return err
		}
		for _, entry := range baseEntries {
			inBase[entry.Name()] = entry
		}
	}
	for _, entry := range entries {
		err := r.visit(root, filepath.Join(dir, entry.Name()), inBase[entry.Name()], items)
		if err == nil {
			delete(inBase, entry.Name())
		} else if !gone(err) {
			return err
		}
	}
	for name := range inBase {
		path := filepath.Join(dir, name)
		items[Key{Path, path}] = Item{Unread: r.leavesOut(path)}
	}
	return nil
}

func (r *Reader) leavesOut(path string) bool { return isUnread(path) || r.LeftOut(path) }

// visit adds one path. original is the base's path of that name, if it has one.
func (r *Reader) visit(root, path string, original fs.DirEntry, items map[Key]Item) error {
	info, err := os.Lstat(root + path)
	if err != nil {
		return err
	}
	if original != nil {
		if was, err := original.Info(); err == nil && stampOf(was) == stampOf(info) {
			return nil
		}
	}
	if r.leavesOut(path) || info.Mode()&fs.ModeSocket != 0 {
		items[Key{Path, path}] = Item{Exists: true, Unread: true}
		return nil
	}
	last, known := r.seen[path]
	if !known || last.stamp != stampOf(info) {
		last.stamp = stampOf(info)
		if last.item, err = describe(root+path, info); err != nil {
			return err
		}
		r.seen[path] = last
	}
	items[Key{Path, path}] = last.item
	if !info.IsDir() {
		return nil
	}
	return r.walk(root, path, items)
}
