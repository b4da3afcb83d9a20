package deliver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"holdfast/internal/base/durable"
	"holdfast/internal/release"
	"holdfast/internal/versions"
)

// A new version takes a hard link to each file that an earlier one has with the same bytes, so that a large
// tree is not written again for one change. Damage to such a file reaches both versions. So they share
// only what every converge holds to its checksum, which is what their surfaces copy, and never a program.

// sharing makes a stage's files, by links to an earlier version's where it can.
type sharing struct {
	// from and to are the directories of that version and of the stage.
	from, to string
	// checked says which files of the earlier release a converge checks.
	checked func(name string) bool
	// wasRead is set if that release is the one that sealing has read beside the source.
	wasRead bool
	owner   int

	mutex sync.Mutex
	// plain says of each directory whether it is reached through no link, which might lead to managed files.
	plain  map[string]bool
	linked []string
}

// shareWith has the stage share files with a version, which may be the zero value.
func (s *stage) shareWith(v versions.Version) {
	s.shared = &sharing{
		from:    v.Dir,
		to:      s.dir,
		checked: checkedIn(v),
		owner:   os.Geteuid(),
		plain:   map[string]bool{".": true},
	}
}

// checkedIn returns a test of whether a converge checks a file, by its path in a version.
func checkedIn(v versions.Version) func(name string) bool {
	checked := sync.OnceValue(func() func(string) bool { return release.CheckedFiles(v.Release()) })
	return func(name string) bool {
		name, inRelease := strings.CutPrefix(name, versions.ReleaseName+"/")
		return inRelease && checked()(name)
	}
}

// mayShare reports whether the earlier version's file of this name is one to share, if it is the same.
func (sh *sharing) mayShare(name string) bool {
	sh.mutex.Lock()
	defer sh.mutex.Unlock()
	return sh.checked(name) && sh.isPlain(path.Dir(name))
}

func (sh *sharing) isPlain(dir string) bool {
	plain, known := sh.plain[dir]
	if !known {
		info, err := os.Lstat(filepath.Join(sh.from, dir))
		plain = err == nil && info.IsDir() && sh.isPlain(path.Dir(dir))
		sh.plain[dir] = plain
	}
	return plain
}

// link gives the stage the earlier version's files of one directory. It returns how many it
// has linked before one failed, as it does if that version is on another filesystem.
func (sh *sharing) link(dir string, names ...string) int {
	count, _ := durable.LinkAll(filepath.Join(sh.from, dir), filepath.Join(sh.to, dir), names)
	sh.mutex.Lock()
	defer sh.mutex.Unlock()
	for _, name := range names[:count] {
		sh.linked = append(sh.linked, dir+"/"+name)
	}
	return count
}

// unchanged reports whether sealing has found the file's bytes and mode in the earlier version.
func (sh *sharing) unchanged(f release.File) bool {
	sameBytes := sh.wasRead && f.SHA256 != "" && f.Earlier.SHA256 == f.SHA256
	return sameBytes && f.Earlier.Mode == attrsOf(f).Mode && f.Earlier.UID == sh.owner && sh.mayShare(f.Path)
}

// creator makes a file, as durable.Create does.
type creator func(path string, r io.Reader, a durable.Attrs) error

// create makes a name in the stage, whose bytes are not known until r has given them.
func (sh *sharing) create(name string, r io.Reader, a durable.Attrs, write creator) error {
	old, size := sh.openAlike(name, a)
	if old == nil {
		return write(filepath.Join(sh.to, name), r, a)
	}
	defer old.Close()
	compared := &comparison{old: old}
	buf := make([]byte, min(size+1, 64<<10))
	_, err := io.CopyBuffer(compared, struct{ io.Reader }{r}, buf)
	if err != nil && !errors.Is(err, errDiffers) {
		return err
	}
	if err == nil && compared.same == size && sh.link(path.Dir(name), path.Base(name)) == 1 {
		return nil
	}
	whole := []io.Reader{io.NewSectionReader(old, 0, compared.same)}
	if err != nil {
		whole = append(whole, bytes.NewReader(compared.other), r)
	}
	return write(filepath.Join(sh.to, name), io.MultiReader(whole...), a)
}

// openAlike opens the earlier version's file, if that may be shared and has the right mode and owner.
func (sh *sharing) openAlike(name string, a durable.Attrs) (f *os.File, size int64) {
	if !sh.mayShare(name) {
		return nil, 0
	}
	info, err := os.Lstat(filepath.Join(sh.from, name))
	if err != nil || info.Mode() != fs.FileMode(a.Mode) || int(info.Sys().(*syscall.Stat_t).Uid) != sh.owner {
		return nil, 0
	}
	f, _ = durable.Open(filepath.Join(sh.from, name), release.FileLimit) // then the file is written
	return f, info.Size()
}

var errDiffers = errors.New("the bytes differ")

// comparison takes bytes for as long as they are those of old.
type comparison struct {
	old io.Reader
	// same counts those bytes, and other holds the piece that came next.
	same       int64
	other, buf []byte
}

func (c *comparison) Write(piece []byte) (int, error) {
	if len(c.buf) < len(piece) {
		c.buf = make([]byte, len(piece))
	}
	n, _ := io.ReadFull(c.old, c.buf[:len(piece)]) // a file that cannot be read is one that differs
	if !bytes.Equal(piece, c.buf[:n]) {
		c.other = bytes.Clone(piece)
		return 0, errDiffers
	}
	c.same += int64(n)
	return n, nil
}

// separate gives the stage its own copy of each shared file that its own release does not check.
func (sh *sharing) separate() error {
	checked := checkedIn(versions.Version{Dir: sh.to})
	for _, name := range sh.linked {
		if checked(name) {
			continue
		}
		if err := copyOverItself(filepath.Join(sh.to, name)); err != nil {
			return err
		}
	}
	return nil
}

func copyOverItself(path string) error {
	f, err := durable.Open(path, release.FileLimit)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return durable.Replace(path, f, info.Mode())
}

// shareFrom is the size from which a file's blocks are worth sharing.
const shareFrom = 64 << 10

// shareBlocks has the other staged files use the blocks of the earlier version's,
// where they are the same and the filesystem can. A failure costs only room.
func (sh *sharing) shareBlocks(ctx context.Context) {
	if sh.from == "" {
		return
	}
	_ = fs.WalkDir(os.DirFS(sh.to), ".", func(name string, e fs.DirEntry, err error) error {
		staged := filepath.Join(sh.to, name)
		old := filepath.Join(sh.from, name)
		if err == nil && e.Type().IsRegular() && !durable.SameFile(staged, old) {
			durable.Share(staged, old, shareFrom)
		}
		return ctx.Err()
	})
}
