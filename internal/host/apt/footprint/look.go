package footprint

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// lookLimit is how long looking at one file, or copying it, may take.
const lookLimit = 10 * time.Minute

// pathsPerHelper is how many paths are worth a further core.
const pathsPerHelper = 16

// image holds the state of each path that was looked at and is there.
type image map[string]entry

// scope is what a run looks at besides the trees of the rules. Its paths have no link on the way to them.
type scope struct {
	// Paths are those of the packages, and those that the footprint has.
	Paths []string `json:"paths"`
	// Dirs are the directories whose other entries are looked at too.
	Dirs []string `json:"dirs"`
}

// has reports whether a path is among the scope's own, and not only in one of its directories.
func (s scope) has(path string) bool {
	_, found := slices.BinarySearch(s.Paths, path)
	return found
}

// looker makes images. It hashes a file again only if the file's inode has changed.
type looker struct {
	*Rules
	// hashed holds a hashedFile for each path.
	hashed sync.Map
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
	stored, _ := l.hashed.Load(path)
	if known, _ := stored.(hashedFile); known.inode == st.Ino && known.changed == st.Ctim {
		return known.sum
	}
	// Within one tick of the filesystem's clock, a file can change again and keep its time.
	settled := time.Since(time.Unix(st.Ctim.Unix())) > 2*time.Second
	sum := sumOfFile(path)
	if settled {
		l.hashed.Store(path, hashedFile{st.Ino, st.Ctim, sum})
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
	s.addTrees(ctx, s.Trees)
	behindLink := func(path string) bool { return !s.isRealDir(filepath.Dir(path)) }
	s.add(ctx, slices.DeleteFunc(slices.Clone(where.Paths), behindLink), never)
	for _, dir := range where.Dirs {
		if s.isRealDir(dir) {
			s.add(ctx, children(dir), s.shallow)
		}
	}
	return s.found
}

func never(string) bool { return false }

// note adds some paths, and returns the directories among them that have not been seen before.
func (s *scan) note(ctx context.Context, paths []string, shallow func(string) bool) (dirs []string) {
	entries := make([]entry, len(paths))
	var next atomic.Int64
	work := func() {
		for {
			i := int(next.Add(1) - 1)
			if i >= len(paths) {
				return
			}
			if _, seen := s.found[paths[i]]; !seen && !s.ignores(paths[i]) {
				report.Step(ctx, "comparing files", lookLimit)
				entries[i] = s.look(paths[i], !shallow(paths[i]))
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0)-1, len(paths)/pathsPerHelper) {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	for i, e := range entries {
		if !e.exists() || e.kind() == unix.S_IFSOCK {
			continue
		}
		s.found[paths[i]] = e
		if e.isDir() {
			dirs = append(dirs, paths[i])
		}
	}
	return dirs
}

// add adds some paths, and all that is below those of them that are new directories of programs.
func (s *scan) add(ctx context.Context, paths []string, shallow func(string) bool) {
	isKnown := func(dir string) bool { return !layout.Within(dir, s.Programs) || !s.isNew(dir) }
	dirs := s.note(ctx, paths, shallow)
	s.addTrees(ctx, localChildren(slices.DeleteFunc(dirs, isKnown)))
}

// addTrees adds some paths and all that is below them, one level at a time.
func (s *scan) addTrees(ctx context.Context, level []string) {
	for len(level) > 0 {
		level = localChildren(s.note(ctx, level, never))
	}
}

// localChildren returns what is in those of some directories that are not remote.
func localChildren(dirs []string) (paths []string) {
	for _, dir := range dirs {
		if !isRemote(dir) {
			paths = append(paths, children(dir)...)
		}
	}
	return paths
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

// Split is Path in two parts, for a path that is clean.
func (r Resolver) Split(path string) (dir, name string) {
	slash := strings.LastIndexByte(path, '/')
	return r.dir(path[:max(slash, 1)]), path[slash+1:]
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
