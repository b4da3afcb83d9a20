package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// clockSlack is how long before a pass a file must have last changed for its
// change time to vouch for it. Some filesystems keep whole seconds, and a write
// sets the time before it moves its bytes.
const clockSlack = 2 * time.Second

// Mirror makes a directory equal to another that is still in use. Each pass
// copies only what has changed since the pass before, so the last one is short.
//
// It keeps owners, modes, times, extended attributes, projects, hard and symbolic links,
// special files and holes. It follows no link and enters no other filesystem.
type Mirror struct {
	// To exists, and is empty before the first pass. Both are on one filesystem.
	From, To string
	// Skip lists names at the top of From that are not copied.
	Skip []string
	// Progress is called before each file and each mebibyte. Its error ends the pass.
	Progress func() error

	top node
	// clones is set once the filesystem has made a reflink.
	clones         bool
	ours, original []byte
}

// node is what a name in From was when it was last copied.
type node struct {
	name  string
	inode uint64
	// changed is the change time, or 0 if a later write might not have moved it.
	changed int64
	kind    uint16
	inside  []node // sorted by name
}

func inodeOf(st *unix.Statx_t) Inode { return Inode{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino} }

// pass is one walk through the tree.
type pass struct {
	*Mirror
	// inspect is set in the last pass.
	inspect func(name string, file Inode) error
	// settled is the change time before which a file counts as at rest.
	settled int64
	device  uint64
	toTop   int
	// linked holds the first name of each file that has several.
	linked map[Inode]string
}

// Approach copies From while it may be changing.
func (m *Mirror) Approach() error {
	p := pass{Mirror: m, settled: time.Now().Add(-clockSlack).UnixNano()}
	// A write through a memory map sets the change time only if its page was
	// clean. The sync cleans every page, except on tmpfs.
	var st unix.Statfs_t
	if unix.Statfs(m.From, &st) != nil || st.Type == unix.TMPFS_MAGIC {
		p.settled = 0
	}
	if err := SyncFilesystem(m.From); err != nil {
		return err
	}
	return p.run()
}

// Finish makes the copy exact, once nothing writes to From. It shows each
// regular file to inspect, whose error ends it.
func (m *Mirror) Finish(inspect func(name string, file Inode) error) error {
	p := pass{Mirror: m, inspect: inspect}
	return p.run()
}

func (p *pass) run() error {
	p.linked = map[Inode]string{}
	err := inDir(p.From, "copy", p.From, func(from int) (err error) {
		if p.toTop, err = openDir(p.To); err != nil {
			return err
		}
		defer func() { _ = unix.Close(p.toTop) }()
		st, err := status(from, ".")
		if err != nil {
			return err
		}
		p.device = inodeOf(&st).Device
		return p.directory(from, p.toTop, ".", ".", &p.top, &st)
	})
	if err != nil {
		return err
	}
	return SyncFilesystem(p.To)
}

// directory copies the directory name, which exists in both parents. rel is its path below the top.
func (p *pass) directory(fromParent, toParent int, name, rel string, n *node, st *unix.Statx_t) error {
	from, err := openSource(fromParent, name, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	listing := os.NewFile(uintptr(from), rel)
	defer listing.Close()
	to, err := unix.Openat(toParent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(to) }()
	// The project comes before the files, which inherit it.
	if !n.vouchesFor(st) {
		if err := setProject(to, attrsOf(from).asProject()); err != nil {
			return fmt.Errorf("set the project: %w", err)
		}
	}
	names, err := listing.Readdirnames(-1)
	if err != nil {
		return err
	}
	if rel == "." {
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(p.Skip, name) })
	}
	slices.Sort(names)

	changed := !n.vouchesFor(st)
	touched, err := p.children(from, to, rel, n, names)
	if err != nil {
		return err
	}
	p.note(n, st)
	if changed || touched {
		return copyAttrs(place{from, "."}, place{to, "."}, st)
	}
	return nil
}

// children copies the sorted names in a directory, and reports whether that changed the directory's copy.
func (p *pass) children(from, to int, rel string, n *node, names []string) (touched bool, err error) {
	before := n.inside
	// What has gone is removed first, to make room.
	for _, old := range before {
		if _, still := slices.BinarySearch(names, old.name); still {
			continue
		}
		touched = true
		if err := p.remove(filepath.Join(rel, old.name)); err != nil {
			return touched, err
		}
	}
	n.inside = make([]node, 0, len(names))
	for _, name := range names {
		child := node{name: name}
		if i, ok := slices.BinarySearchFunc(before, name, compareName); ok {
			child = before[i]
		}
		path := filepath.Join(rel, name)
		made, err := p.entry(from, to, path, &child)
		touched = touched || made
		switch {
		case err == nil:
			n.inside = append(n.inside, child)
		case p.inspect == nil && vanished(err):
			touched = true
			if err := p.remove(path); err != nil {
				return touched, err
			}
		default:
			return touched, named(path, err)
		}
	}
	return touched, nil
}

func compareName(n node, name string) int { return strings.Compare(n.name, name) }

// entry copies one name, and reports whether it changed the directory that holds the copy.
func (p *pass) entry(from, to int, rel string, n *node) (made bool, err error) {
	if err := p.Progress(); err != nil {
		return false, err
	}
	st, err := status(from, n.name)
	if err != nil {
		return false, err
	}
	kind := st.Mode & unix.S_IFMT
	inode := inodeOf(&st)
	otherDevice := kind == unix.S_IFDIR && inode.Device != p.device
	if st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || otherDevice {
		return false, errors.New("another filesystem is mounted there, and a snapshot covers only one")
	}
	if p.inspect != nil && kind == unix.S_IFREG {
		if err := p.inspect(rel, inode); err != nil {
			return false, err
		}
	}
	// A file that is unchanged takes its step too, so that steps have the same numbers in every run.
	err = step("write", rel, func() (err error) {
		made, err = p.update(from, to, rel, n, &st)
		return err
	})
	if err != nil {
		return made, err
	}
	if kind == unix.S_IFDIR {
		return made, p.directory(from, to, n.name, rel, n, &st)
	}
	if _, seen := p.linked[inode]; st.Nlink > 1 && !seen {
		p.linked[inode] = rel
	}
	p.note(n, &st)
	return made, nil
}

// update brings the copy of one name up to date, except for what is inside a directory.
func (p *pass) update(from, to int, rel string, n *node, st *unix.Statx_t) (made bool, err error) {
	kind := st.Mode & unix.S_IFMT
	first, linked := p.linked[inodeOf(st)]
	linked = linked && st.Nlink > 1 && kind != unix.S_IFDIR
	switch {
	case linked:
		if sameInode(place{p.toTop, first}, place{to, n.name}) {
			return false, nil
		}
	case n.kind == kind && (kind == unix.S_IFDIR || n.vouchesFor(st)):
		return false, nil
	case n.kind == kind && kind == unix.S_IFREG && n.inode == st.Ino:
		return false, p.file(from, to, n.name, st, false)
	}
	if n.kind != 0 {
		if err := os.RemoveAll(filepath.Join(p.To, rel)); err != nil {
			return true, err
		}
	}
	*n = node{name: n.name}
	switch {
	case linked:
		return true, unix.Linkat(p.toTop, first, to, n.name, 0)
	case kind == unix.S_IFDIR:
		return true, unix.Mkdirat(to, n.name, 0o700)
	case kind == unix.S_IFREG:
		return true, p.file(from, to, n.name, st, true)
	}
	return true, copySpecial(place{from, n.name}, place{to, n.name}, st)
}

func (p *pass) remove(rel string) error { return RemoveAll(filepath.Join(p.To, rel)) }

func (p *pass) note(n *node, st *unix.Statx_t) {
	n.inode = st.Ino
	n.kind = st.Mode & unix.S_IFMT
	n.changed = changeTime(st)
	if n.changed >= p.settled {
		n.changed = 0
	}
}

func (n *node) vouchesFor(st *unix.Statx_t) bool {
	return n.changed != 0 && n.changed == changeTime(st) && n.inode == st.Ino
}

func changeTime(st *unix.Statx_t) int64 { return st.Ctime.Sec*1e9 + int64(st.Ctime.Nsec) }

// vanished reports whether a name was removed or replaced while it was being copied.
func vanished(err error) bool {
	return slices.ContainsFunc([]error{fs.ErrNotExist, unix.ENOTDIR, unix.ELOOP, unix.ENXIO, unix.ENODATA, ErrMoving},
		func(cause error) bool { return errors.Is(err, cause) })
}

// namedError says which file a pass failed at.
type namedError struct{ error }

func (e namedError) Unwrap() error { return e.error }

func named(rel string, err error) error {
	if _, ok := errors.AsType[namedError](err); ok {
		return err
	}
	return namedError{fmt.Errorf("%q: %w", rel, err)}
}
