package delta

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// File is one file of a tree that a delta is made from or for.
type File struct {
	Name       string
	Executable bool
	Data       []byte
	SHA256     [sha256.Size]byte
}

func contents(files []File) map[string]content {
	byName := map[string]content{}
	for _, f := range files {
		byName[f.Name] = content{f.SHA256, f.Executable}
	}
	return byName
}

// Make writes the delta that turns the tree from into the tree to.
func Make(ctx context.Context, w io.Writer, from, to []File) error {
	if _, err := io.WriteString(w, magic); err != nil {
		return err
	}
	e := newEncoder(w)
	wanted, old := contents(to), newSources(from, to)
	for _, f := range old.removed {
		e.operation(opRemove, f.Name)
	}
	for _, f := range to {
		if was, ok := old.byName[f.Name]; ok && was.SHA256 == f.SHA256 && was.Executable == f.Executable {
			continue
		}
		if err := cmp.Or(ctx.Err(), e.file(ctx, f, old.nearest(f))); err != nil {
			return err
		}
	}
	return e.finish(treeSum(wanted))
}

// sources are the old files that a new one can be made from.
type sources struct {
	byName map[string]File
	bySum  map[[sha256.Size]byte]File
	// removed are those that the new tree lacks, the smallest first.
	removed []File
}

func newSources(from, to []File) sources {
	s, wanted := sources{byName: map[string]File{}, bySum: map[[sha256.Size]byte]File{}}, contents(to)
	for _, f := range from {
		s.byName[f.Name], s.bySum[f.SHA256] = f, f
		if _, stays := wanted[f.Name]; !stays {
			s.removed = append(s.removed, f)
		}
	}
	slices.SortStableFunc(s.removed, func(a, b File) int { return len(a.Data) - len(b.Data) })
	return s
}

// nearest returns the old file with f's bytes, else the one with its name. Failing
// both, it takes a removed file of much the same size for f under an older name.
func (s sources) nearest(f File) (best File) {
	if same, ok := s.bySum[f.SHA256]; ok {
		return same
	} else if earlier, ok := s.byName[f.Name]; ok {
		return earlier
	}
	size := len(f.Data)
	i, _ := slices.BinarySearchFunc(s.removed, size, func(old File, size int) int { return len(old.Data) - size })
	off := size / 2
	for _, old := range s.removed[max(0, i-1):min(i+1, len(s.removed))] {
		if d := max(len(old.Data)-size, size-len(old.Data)); d < off {
			best, off = old, d
		}
	}
	return best
}

// encoder writes the literals straight out, and holds the other streams, packed, until the end.
type encoder struct {
	out     counter
	held    [streamCount]bytes.Buffer
	packers [streamCount]*flate.Writer
	streams [streamCount]*bufio.Writer
	// gap counts the unchanged bytes since the last edit.
	gap uint64
}

func newEncoder(w io.Writer) *encoder {
	e := &encoder{out: counter{w: w}}
	for i := range streamCount {
		to, level := io.Writer(&e.held[i]), flate.BestCompression
		if i == literals {
			to, level = &e.out, flate.DefaultCompression
		}
		e.packers[i], _ = flate.NewWriter(to, level) // the levels are valid
		e.streams[i] = bufio.NewWriter(e.packers[i])
	}
	return e
}

// A bufio.Writer keeps its first error, and finish reports it.

func (e *encoder) number(stream int, n uint64) {
	_, _ = e.streams[stream].Write(binary.AppendUvarint(e.streams[stream].AvailableBuffer(), n))
}

func (e *encoder) signed(stream int, n int64) {
	_, _ = e.streams[stream].Write(binary.AppendVarint(e.streams[stream].AvailableBuffer(), n))
}

func (e *encoder) name(name string) {
	e.number(control, uint64(len(name)))
	_, _ = e.streams[control].WriteString(name)
}

func (e *encoder) operation(op uint64, name string) {
	e.number(control, op)
	e.name(name)
}

func (e *encoder) file(ctx context.Context, f, old File) error {
	op, executable := uint64(opPatch), uint64(0)
	if old.Name != "" && old.SHA256 == f.SHA256 {
		op = opCopy
	}
	if f.Executable {
		executable = 1
	}
	e.operation(op, f.Name)
	e.number(control, executable)
	if e.name(old.Name); op == opCopy {
		return nil
	}
	e.number(control, uint64(len(f.Data)))
	found, err := stretches(ctx, old.Data, f.Data)
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, func(s stretch) bool { return s.length == 0 })
	done, position := 0, 0
	for ; done < len(f.Data); found = found[min(1, len(found)):] {
		s := stretch{start: len(f.Data), shift: position - len(f.Data)}
		if len(found) > 0 {
			s = found[0]
		}
		if _, err := e.streams[literals].Write(f.Data[done:s.start]); err != nil {
			return err
		}
		e.number(control, uint64(s.start-done))
		e.signed(control, int64(s.start+s.shift-position))
		e.number(control, uint64(s.length))
		done, position = s.start+s.length, s.start+s.shift+s.length
		e.edit(old.Data[s.start+s.shift:position], f.Data[s.start:done])
	}
	return nil
}

// edit writes what turns old into new, which have one length.
func (e *encoder) edit(old, new []byte) {
	for {
		same := commonLength(old, new)
		if e.gap += uint64(same); same == len(new) {
			return
		}
		end := min(same+editWidth, len(new))
		e.number(gaps, e.gap)
		e.signed(edits, int64(int32(word(new[same:end])-word(old[same:end]))))
		old, new, e.gap = old[end:], new[end:], 0
	}
}

func (e *encoder) finish(sum []byte) error {
	var trailer []byte
	for i := range streamCount {
		before := e.out.n
		if i == literals {
			before = 0
		}
		if err := errors.Join(e.streams[i].Flush(), e.packers[i].Close()); err != nil {
			return err
		} else if _, err := e.held[i].WriteTo(&e.out); err != nil {
			return err
		}
		trailer = binary.BigEndian.AppendUint64(trailer, e.out.n-before)
	}
	_, err := e.out.Write(append(trailer, sum...))
	return err
}

type counter struct {
	w io.Writer
	n uint64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.n += uint64(n)
	return n, err
}
