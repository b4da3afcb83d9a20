package delta

import (
	"bufio"
	"bytes"
	"compress/flate"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"unicode"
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
	wanted := contents(to)
	old := newSources(from, to)
	for _, f := range old.removed {
		e.operation(opRemove, f.Name)
	}
	for _, f := range to {
		if was, ok := old.byName[f.Name]; ok && was.SHA256 == f.SHA256 && was.Executable == f.Executable {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := e.file(ctx, f, old.nearest(f)); err != nil {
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
	// byStem has those of them that are alone in having their name, but for its digits.
	byStem map[string]File
}

// stem returns what stays of a name, such as web-1.4.tar, from one version to the next.
func stem(name string) string { return strings.Join(strings.FieldsFunc(name, unicode.IsDigit), "0") }

func newSources(from, to []File) sources {
	s := sources{byName: map[string]File{}, bySum: map[[sha256.Size]byte]File{}}
	wanted := contents(to)
	for _, f := range from {
		s.byName[f.Name] = f
		s.bySum[f.SHA256] = f
		if _, stays := wanted[f.Name]; !stays {
			s.removed = append(s.removed, f)
		}
	}
	slices.SortStableFunc(s.removed, func(a, b File) int { return len(a.Data) - len(b.Data) })
	s.byStem = map[string]File{}
	for _, f := range s.removed {
		key := stem(f.Name)
		if _, shared := s.byStem[key]; shared {
			f = File{}
		}
		s.byStem[key] = f
	}
	return s
}

// nearest returns the old file with f's bytes, else the one with its name, or with that name and other
// digits. Failing those, it takes a removed file of much the same size for f under an older name.
func (s sources) nearest(f File) (best File) {
	if same, ok := s.bySum[f.SHA256]; ok {
		return same
	}
	if earlier, ok := s.byName[f.Name]; ok {
		return earlier
	}
	if renamed := s.byStem[stem(f.Name)]; renamed.Name != "" {
		return renamed
	}
	size := len(f.Data)
	i, _ := slices.BinarySearchFunc(s.removed, size, func(old File, size int) int { return len(old.Data) - size })
	bestDifference := size / 2
	neighbours := s.removed[max(0, i-1):min(i+1, len(s.removed))]
	for _, old := range neighbours {
		difference := max(len(old.Data)-size, size-len(old.Data))
		if difference < bestDifference {
			best = old
			bestDifference = difference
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
		to := io.Writer(&e.held[i])
		level := flate.BestCompression
		if i == literals {
			to = &e.out
			level = flate.DefaultCompression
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
	op := uint64(opPatch)
	executable := uint64(0)
	if old.Name != "" && old.SHA256 == f.SHA256 {
		op = opCopy
	}
	if f.Executable {
		executable = 1
	}
	e.operation(op, f.Name)
	e.number(control, executable)
	e.name(old.Name)
	if op == opCopy {
		return nil
	}
	e.number(control, uint64(len(f.Data)))
	found, err := stretches(ctx, old.Data, f.Data)
	if err != nil {
		return err
	}
	return e.steps(old.Data, f.Data, found)
}

// steps writes a new file as literals and stretches of the old one.
func (e *encoder) steps(old, new []byte, found []stretch) error {
	done := 0     // in the new file
	position := 0 // in the old one
	step := func(s stretch) error {
		if _, err := e.streams[literals].Write(new[done:s.start]); err != nil {
			return err
		}
		from := s.start + s.shift
		e.number(control, uint64(s.start-done))
		e.signed(control, int64(from-position))
		e.number(control, uint64(s.length))
		done = s.start + s.length
		position = from + s.length
		e.edit(old[from:position], new[s.start:done])
		return nil
	}
	for _, s := range found {
		if s.length == 0 {
			continue
		}
		if err := step(s); err != nil {
			return err
		}
	}
	if done == len(new) {
		return nil
	}
	// The last literals come with an empty stretch, which does not move in the old file.
	return step(stretch{start: len(new), shift: position - len(new)})
}

// edit writes what turns old into new, which have one length.
func (e *encoder) edit(old, new []byte) {
	for {
		same := commonLength(old, new)
		e.gap += uint64(same)
		if same == len(new) {
			return
		}
		end := min(same+editWidth, len(new))
		e.number(gaps, e.gap)
		e.signed(edits, int64(int32(word(new[same:end])-word(old[same:end]))))
		old = old[end:]
		new = new[end:]
		e.gap = 0
	}
}

func (e *encoder) finish(sum []byte) error {
	var trailer []byte
	for i := range streamCount {
		before := e.out.n
		if i == literals {
			before = 0
		}
		if err := e.streams[i].Flush(); err != nil {
			return err
		}
		if err := e.packers[i].Close(); err != nil {
			return err
		}
		if _, err := e.held[i].WriteTo(&e.out); err != nil {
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
