package delta

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
)

// ErrMismatch says that a delta did not give the tree that it was made for. For a
// delta that is intact, this means that the old tree is not the one it was made from.
var ErrMismatch = errors.New("the result is not what was signed")

// Old is the tree that a delta is applied to: the named files of a directory.
type Old struct {
	Dir   string
	Names []string
}

// New is where the new tree goes.
type New struct {
	Dir string
	// Admit is asked before each file is made. It refuses a name or a size that
	// must not be, and makes the file's directory.
	Admit func(name string, size int64) error
	// Room is asked before bytes are written. A reflink needs none.
	Room func(size int64) error
	// Create, if set, stands in for durable.Create. It gets the file's name in Dir, and reads r to its end.
	Create func(name string, r io.Reader, a durable.Attrs) error
}

// Apply writes the new tree and syncs its files. The caller has checked that the
// delta is the one that was signed. After an error it removes what was written.
func Apply(ctx context.Context, delta io.ReaderAt, size int64, old Old, to New) error {
	d, err := newDecoder(delta, size)
	if err != nil {
		return err
	}
	a := applier{decoder: d, from: old.Dir, to: to, unchanged: map[string]bool{}, made: map[string]content{}}
	for _, name := range old.Names {
		a.unchanged[name] = true
	}
	for !d.ended(control) {
		if err := a.operation(ctx); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.unchanged)) {
		if !a.unchanged[name] {
			continue
		}
		if err := a.copy(ctx, name, name, nil); err != nil {
			return err
		}
	}
	if !bytes.Equal(treeSum(a.made), d.sum[:]) {
		return ErrMismatch
	}
	return nil
}

type applier struct {
	*decoder
	from string
	to   New
	// unchanged has every old file, and is false for those that an operation has named.
	unchanged map[string]bool
	made      map[string]content
}

func (a *applier) operation(ctx context.Context) error {
	op := a.number(control, opPatch)
	name := a.name()
	if _, known := a.unchanged[name]; known {
		a.unchanged[name] = false
	}
	if op == opRemove {
		return a.err
	}
	executable := a.number(control, 1) == 1
	source := a.name()
	if a.err != nil {
		return a.err
	}
	if op == opCopy {
		return a.copy(ctx, name, source, &executable)
	}
	size := a.number(control, math.MaxInt64)
	p := &patched{decoder: a.decoder, ctx: ctx, old: strings.NewReader(""), left: size}
	if source != "" {
		f, _, err := a.open(source)
		if err != nil {
			return err
		}
		defer f.Close()
		p.old = f
	}
	if err := a.to.Admit(name, size); err != nil {
		return err
	}
	return a.write(name, p, size, executable)
}

// open opens an old file, and no other: a name in a delta cannot lead elsewhere.
func (a *applier) open(name string) (*os.File, os.FileInfo, error) {
	if _, known := a.unchanged[name]; !known {
		return nil, nil, fmt.Errorf("%w: %s is missing", ErrMismatch, name)
	}
	f, err := durable.Open(filepath.Join(a.from, name), math.MaxInt64)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, info, nil
}

// copy makes a file with an old file's bytes and, if executable is nil, its mode.
func (a *applier) copy(ctx context.Context, name, source string, executable *bool) error {
	f, info, err := a.open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	if executable == nil {
		executable = new(info.Mode()&0o100 != 0)
	}
	if err := a.to.Admit(name, info.Size()); err != nil {
		return err
	}
	path := filepath.Join(a.to.Dir, name)
	linked, err := durable.Reflink(path, f, attrs(*executable))
	if err != nil {
		return err
	}
	if !linked {
		return a.write(name, interruptible{ctx, f}, info.Size(), *executable)
	}
	// The new file is the one to read, since the old one may change meanwhile.
	made, err := os.Open(path)
	if err != nil {
		return err
	}
	defer made.Close()
	return a.hashFile(name, *executable, func(h io.Writer) error {
		_, err := io.CopyBuffer(h, interruptible{ctx, made}, a.buf)
		return err
	})
}

func (a *applier) write(name string, r io.Reader, size int64, executable bool) error {
	if err := a.to.Room(size); err != nil {
		return err
	}
	return a.hashFile(name, executable, func(h io.Writer) error {
		if a.to.Create != nil {
			return a.to.Create(name, io.TeeReader(r, h), attrs(executable))
		}
		return durable.Create(filepath.Join(a.to.Dir, name), io.TeeReader(r, h), attrs(executable))
	})
}

// hashFile notes the checksum of a new file, whose bytes pass writes.
func (a *applier) hashFile(name string, executable bool, pass func(io.Writer) error) error {
	h := sha256.New()
	err := pass(h)
	a.made[name] = content{[sha256.Size]byte(h.Sum(nil)), executable}
	return err
}

func attrs(executable bool) durable.Attrs {
	if executable {
		return durable.Perm(0o755)
	}
	return durable.Perm(0o644)
}

type interruptible struct {
	ctx context.Context
	r   io.Reader
}

func (i interruptible) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.r.Read(p)
}
