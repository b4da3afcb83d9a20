package footprint

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// lookLimit is how long looking at one file, or copying it, may take.
const lookLimit = 10 * time.Minute

// image holds the state of each path that was looked at and is there.
type image map[string]entry

// scope is what a run looks at besides the trees of the rules. Its paths have no link on the way to them.
type scope struct {
	// Paths are those of the packages, and those that the footprint has.
	Paths []string
	// Dirs are the directories whose other entries are looked at too.
	Dirs []string
}

// has reports whether a path is among the scope's own, and not only in one of its directories.
func (s scope) has(path string) bool {
	_, found := slices.BinarySearch(s.Paths, path)
	return found
}

// looker makes images. It hashes a file again only if the file's inode has changed.
type looker struct {
	*Rules
	hashed map[string]hashedFile
}

type hashedFile struct {
	inode   uint64
	changed unix.Timespec
	sum     string
}

// look returns the state of one path. It hashes a regular file if deep is set.
func (l *looker) look(path string, deep bool) entry {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil {
		return entry{}
	}
	e := entry{Mode: uint32(st.Mode), UID: int(st.Uid), GID: int(st.Gid)} //nolint:unconvert // 16 bits on macOS
	switch {
	case e.isLink():
		e.Target, _ = os.Readlink(path) // one that has just gone differs from any link
		return e
	case e.isFile():
		e.Size = st.Size
		e.Modified, _ = st.Mtim.Unix()
		if deep {
			e.Sum = l.sum(path, &st)
		}
	case !e.isDir():
		return e
	}
	e.Xattrs, _ = durable.Xattrs(path) // what cannot be read cannot be compared
	return e
}

func (l *looker) sum(path string, st *unix.Stat_t) string {
	if known := l.hashed[path]; known.inode == st.Ino && known.changed == st.Ctim {
		return known.sum
	}
	// Within one tick of the filesystem's clock, a file can change again and keep its time.
	settled := time.Since(time.Unix(st.Ctim.Unix())) > 2*time.Second
	sum := sumOfFile(path)
	if settled {
		l.hashed[path] = hashedFile{st.Ino, st.Ctim, sum}
	}
	return sum
}

// scan is one pass over a scope.
type scan struct {
	*looker
	found image
	// shallow reports whether a neighbour's size and time may stand for its bytes.
	shallow func(path string) bool
	// isNew reports whether a directory has come since the run began.
	isNew func(path string) bool
	// realDirs remembers which directories have no link on the way to them.
	realDirs map[string]bool
}

func (s *scan) run(ctx context.Context, where scope) image {
	s.found = image{}
	s.realDirs = map[string]bool{"/": true}
	for _, tree := range s.Trees {
		s.addTree(ctx, tree)
	}
	for _, path := range where.Paths {
		if s.isRealDir(filepath.Dir(path)) {
			s.add(ctx, path, true)
		}
	}
	for _, dir := range where.Dirs {
		if !s.isRealDir(dir) {
			continue
		}
		for _, path := range children(dir) {
			s.add(ctx, path, !s.shallow(path))
		}
	}
	return s.found
}

// note adds one path, and reports whether it is a directory that has not been seen before.
func (s *scan) note(ctx context.Context, path string, deep bool) bool {
	if _, seen := s.found[path]; seen || s.ignores(path) {
		return false
	}
	report.Step(ctx, "comparing files", lookLimit)
	e := s.look(path, deep)
	if !e.exists() || e.kind() == unix.S_IFSOCK {
		return false
	}
	s.found[path] = e
	return e.isDir()
}

func (s *scan) add(ctx context.Context, path string, deep bool) {
	if s.note(ctx, path, deep) && layout.Within(path, s.Programs) && s.isNew(path) {
		s.addChildren(ctx, path)
	}
}

func (s *scan) addTree(ctx context.Context, path string) {
	if s.note(ctx, path, true) {
		s.addChildren(ctx, path)
	}
}

func (s *scan) addChildren(ctx context.Context, dir string) {
	if isRemote(dir) {
		return
	}
	for _, path := range children(dir) {
		s.addTree(ctx, path)
	}
}

func (s *scan) isRealDir(dir string) bool {
	is, known := s.realDirs[dir]
	if !known {
		info, err := os.Lstat(dir)
		is = err == nil && info.IsDir() && !s.ignores(dir) && s.isRealDir(filepath.Dir(dir))
		s.realDirs[dir] = is
	}
	return is
}

func children(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed cannot be compared
	for _, e := range entries {
		paths = append(paths, filepath.Join(dir, e.Name()))
	}
	return paths
}

// isRemote reports whether a directory is on a filesystem that other machines may write to,
// as a cluster's configuration is.
func isRemote(dir string) bool {
	const fuse, nfs, cifs, smb2, ceph = 0x65735546, 0x6969, 0xff534d42, 0xfe534d42, 0x00c36400
	var st unix.Statfs_t
	if unix.Statfs(dir, &st) != nil {
		return false
	}
	return slices.Contains([]uint32{fuse, nfs, cifs, smb2, ceph}, uint32(st.Type))
}

// changedAt returns when a path's inode last changed.
func changedAt(path string) time.Time {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil {
		return time.Time{}
	}
	return time.Unix(st.Ctim.Unix())
}

// Resolver takes the links out of the way to paths as dpkg spells them, such as /lib/x for /usr/lib/x.
type Resolver map[string]string

// Path returns where a path really is. It does not follow a link at the path itself.
func (r Resolver) Path(path string) string {
	return filepath.Join(r.dir(filepath.Dir(path)), filepath.Base(path))
}

func (r Resolver) dir(dir string) string {
	resolved, known := r[dir]
	if known {
		return resolved
	}
	if dir == filepath.Dir(dir) {
		return dir
	}
	// The directories above are resolved already, so this costs one system call unless it is a link.
	resolved = r.Path(dir)
	if info, err := os.Lstat(resolved); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		if behind, err := filepath.EvalSymlinks(resolved); err == nil {
			resolved = behind
		}
	}
	r[dir] = resolved
	return resolved
}
