package overrides

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
)

// tree is the overrides directory. Its listing only says where to look: what is
// trusted is decided on the open file, which cannot be swapped afterwards.
type tree struct {
	// ctx is that of the converge or command, and ends a wait for a file's writer.
	ctx context.Context
	dir string
	// entries has the type of everything in it. A directory that cannot be listed is fs.ModeIrregular.
	entries map[string]fs.FileMode
}

func scan(ctx context.Context, dir string) *tree {
	t := &tree{ctx: ctx, dir: dir, entries: map[string]fs.FileMode{}}
	_ = filepath.WalkDir(dir, func(file string, e fs.DirEntry, err error) error {
		name := path.Clean("." + file[len(dir):])
		if release.Absent(err) {
			return nil
		}
		if err != nil {
			t.entries[name] = fs.ModeIrregular
			return nil
		}
		isStaged := strings.HasPrefix(e.Name(), ".holdfast-") // by a converge
		isTop := name == "." && e.IsDir()
		if !isStaged && !isTop {
			t.entries[name] = e.Type()
		}
		return nil
	})
	return t
}

// mayHold reports whether there is, or may be, anything at name.
func (t *tree) mayHold(name string) bool {
	_, listed := t.entries[name]
	return listed || t.hides(path.Dir(name))
}

// hides reports whether dir is, or lies behind, a link or a directory that cannot be listed.
func (t *tree) hides(dir string) bool {
	for dir = path.Clean(dir); ; dir = path.Dir(dir) {
		if t.entries[dir]&(fs.ModeSymlink|fs.ModeIrregular) != 0 {
			return true
		}
		if dir == "." || dir == "/" {
			return false
		}
	}
}

// read returns the override at name. It checks the directories that exist on
// the way even if the file does not, so it also says whether one could be put there.
func (t *tree) read(name string) (data []byte, found bool, err error) {
	f, err := t.open(name, checkOwner)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	if err == nil {
		defer f.Close()
		data, err = durable.ReadOpened(t.ctx, f, SizeLimit)
	}
	if err != nil {
		return nil, false, fmt.Errorf("the override %s is unusable: %w", name, err)
	}
	return data, true, nil
}

// open goes down to name one step at a time, follows no link, and checks each step.
func (t *tree) open(name string, check func(at string, st *unix.Stat_t) error) (*os.File, error) {
	steps := append([]string{t.dir}, strings.Split(name, "/")...)
	fd, at := unix.AT_FDCWD, ""
	for i, step := range steps {
		at = filepath.Join(at, step)
		next, err := openAt(fd, step, at, i < len(steps)-1, check)
		if i > 0 {
			_ = unix.Close(fd)
		}
		if err != nil {
			return nil, err
		}
		fd = next
	}
	return os.NewFile(uintptr(fd), at), nil
}

func openAt(dir int, name, at string, wantDir bool, check func(string, *unix.Stat_t) error) (int, error) {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) {
		return -1, report.Hint(fmt.Errorf("%s is a symbolic link", at), "replace it with a copy of what it points to")
	}
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: at, Err: err}
	}
	if err := checkOpened(fd, at, wantDir, check); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func checkOpened(fd int, at string, wantDir bool, check func(string, *unix.Stat_t) error) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: at, Err: err}
	}
	const makeItAFile = "remove it, or put a file in its place"
	kind := st.Mode & unix.S_IFMT
	switch {
	case wantDir && kind != unix.S_IFDIR:
		return report.Hint(fmt.Errorf("%s is not a directory", at), "move it out of the way")
	case !wantDir && kind == unix.S_IFDIR:
		return report.Hint(fmt.Errorf("%s is a directory, %w", at, durable.ErrNotRegular), makeItAFile)
	case !wantDir && kind != unix.S_IFREG:
		return report.Hint(fmt.Errorf("%s is %w", at, durable.ErrNotRegular), makeItAFile)
	}
	return check(at, &st)
}

// checkOwner refuses what anyone but the running user could have written.
func checkOwner(at string, st *unix.Stat_t) error {
	uid := os.Geteuid()
	switch {
	case int(st.Uid) != uid:
		err := fmt.Errorf("%s is owned by user %d, and holdfast runs as user %d", at, st.Uid, uid)
		return report.Hint(err, "check its content, then: chown %d %s", uid, report.Quote(at))
	case st.Mode&0o022 != 0:
		err := fmt.Errorf("%s is writable by its group or by others", at)
		return report.Hint(err, "mend it with: chmod go-w %s", report.Quote(at))
	case st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink > 1:
		err := fmt.Errorf("%s has %d hard links", at, st.Nlink)
		return report.Hint(err, "remove its other names, or replace it with a copy")
	}
	return nil
}
