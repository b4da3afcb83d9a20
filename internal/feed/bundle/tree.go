package bundle

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/feed/delta"
)

// Tree is a bundle's files, laid out for making deltas. They lie end to end in one
// file that is mapped into memory, so the kernel can drop what is not in use, and
// a filesystem that ignores the case of names does no harm.
type Tree struct {
	files  []delta.File
	mapped []byte
}

// Tree unpacks the bundle into a new file at path, which is deleted again at once.
func (b *Bundle) Tree(ctx context.Context, path string) (*Tree, error) {
	t := &Tree{}
	var sizes []int64
	var dirs []string
	unpacked, pipe := io.Pipe()
	add := func(e entry) error {
		if e.dir {
			dirs = append(dirs, e.name)
		}
		if e.dir || e.name == versionName {
			return nil
		}
		sum := sha256.New()
		_, err := io.Copy(io.MultiWriter(pipe, sum), e)
		t.files = append(t.files, delta.File{
			Name:       e.name,
			Executable: e.perm&0o100 != 0,
			SHA256:     [sha256.Size]byte(sum.Sum(nil)),
		})
		sizes = append(sizes, e.size)
		return err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pipe.CloseWithError(b.walk(ctx, add))
	}()
	// An empty file cannot be mapped, so one byte follows.
	err := durable.Append(path, io.MultiReader(unpacked, strings.NewReader("\n")), 0o600)
	_ = unpacked.Close() // this only stops the writer
	<-done
	if err == nil {
		t.mapped, err = mapFile(path)
	}
	removeErr := durable.Remove(path)
	if err := errors.Join(err, removeErr); err != nil {
		return nil, err
	}
	if err := t.refuseEmpty(dirs); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	rest := t.mapped
	for i, size := range sizes {
		t.files[i].Data = rest[:size]
		rest = rest[size:]
	}
	return t, nil
}

// refuseEmpty returns an error if one of the directories holds no file, at any depth.
func (t *Tree) refuseEmpty(dirs []string) error {
	filled := map[string]bool{".": true}
	for _, f := range t.files {
		for dir := filepath.Dir(f.Name); !filled[dir]; dir = filepath.Dir(dir) {
			filled[dir] = true
		}
	}
	for _, dir := range dirs {
		if !filled[dir] {
			return fmt.Errorf("a delta cannot describe the empty directory %s", dir)
		}
	}
	return nil
}

func mapFile(path string) ([]byte, error) {
	f, err := durable.Open(path, math.MaxInt)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	mapped, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	return mapped, os.NewSyscallError("mmap", err)
}

// Close gives the tree's memory and disk space back.
func (t *Tree) Close() error { return unix.Munmap(t.mapped) }

func isProgram(f delta.File) bool { return f.Name == programName }

// TakeProgram gives a tree without a program that of another, which must stay open.
func (t *Tree) TakeProgram(from *Tree) {
	if i := slices.IndexFunc(from.files, isProgram); i >= 0 && !slices.ContainsFunc(t.files, isProgram) {
		t.files = append(t.files, from.files[i])
	}
}

// WriteDelta writes the delta that makes this tree from a version that holds old.
func (t *Tree) WriteDelta(ctx context.Context, w io.Writer, old *Tree) error {
	from := slices.Clone(old.files)
	// Every version on a host has a program, though not always the one that its bundle brought.
	// So unless one program is made from another, the host's is taken for an empty file.
	if !slices.ContainsFunc(t.files, isProgram) || !slices.ContainsFunc(from, isProgram) {
		from = append(slices.DeleteFunc(from, isProgram), delta.File{Name: programName})
	}
	return delta.Make(ctx, w, from, t.files)
}
