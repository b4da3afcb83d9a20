package delta

import (
	"bufio"
	"compress/flate"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

const nameLimit = 4 << 10

var errMalformed = errors.New("it is not a delta that this program can read")

// decoder reads a delta's streams. After its first error every number reads as 0.
type decoder struct {
	streams [streamCount]*bufio.Reader
	sum     [sha256.Size]byte
	// gap counts the unchanged bytes before the next edit.
	gap int64
	buf []byte
	err error
}

func newDecoder(r io.ReaderAt, size int64) (*decoder, error) {
	head := make([]byte, len(magic))
	trailer := make([]byte, trailerSize)
	at := int64(len(magic))
	end := size - trailerSize
	if end < at {
		return nil, errMalformed
	}
	if _, err := r.ReadAt(head, 0); err != nil {
		return nil, err
	}
	if _, err := r.ReadAt(trailer, end); err != nil {
		return nil, err
	}
	if string(head) != magic {
		return nil, errMalformed
	}
	d := &decoder{buf: make([]byte, 128<<10)}
	for i := range streamCount {
		length := binary.BigEndian.Uint64(trailer[8*i:])
		if length > uint64(end-at) {
			return nil, errMalformed
		}
		d.streams[i] = bufio.NewReader(flate.NewReader(io.NewSectionReader(r, at, int64(length))))
		at += int64(length)
	}
	copy(d.sum[:], trailer[8*streamCount:])
	d.nextGap()
	return d, d.err
}

func (d *decoder) fail(err error) {
	if err != nil && d.err == nil {
		// The cause is not wrapped, since io.EOF would pass for a clean end.
		d.err = fmt.Errorf("%w: %s", errMalformed, err.Error())
	}
}

func (d *decoder) ended(stream int) bool {
	_, err := d.streams[stream].Peek(1)
	return errors.Is(err, io.EOF)
}

func (d *decoder) number(stream int, limit int64) int64 {
	n, err := binary.ReadUvarint(d.streams[stream])
	d.fail(err)
	if n > uint64(limit) {
		d.fail(errors.New("a number is out of range"))
	}
	if d.err != nil {
		return 0
	}
	return int64(n)
}

func (d *decoder) signed(stream int) int64 {
	n, err := binary.ReadVarint(d.streams[stream])
	d.fail(err)
	return n
}

func (d *decoder) name() string {
	name := d.buf[:d.number(control, nameLimit)]
	_, err := io.ReadFull(d.streams[control], name)
	d.fail(err)
	return string(name)
}

func (d *decoder) nextGap() {
	if d.ended(gaps) {
		d.gap = math.MaxInt64
		return
	}
	d.gap = d.number(gaps, math.MaxInt64)
}

// patched reads one new file.
type patched struct {
	*decoder
	ctx context.Context
	old io.ReaderAt
	// left counts the bytes of the file that no step has announced yet.
	left int64
	// The current step has this many literals and bytes of its stretch to go. position is in old.
	literals, stretch, position int64
	ready                       []byte
}

func (p *patched) Read(to []byte) (int, error) {
	for len(p.ready) == 0 {
		var err error
		switch {
		case p.err != nil:
			err = p.err
		case p.ctx.Err() != nil:
			err = p.ctx.Err()
		case p.literals > 0:
			p.ready = p.buf[:min(p.literals, int64(len(p.buf)))]
			_, short := io.ReadFull(p.streams[literals], p.ready)
			p.fail(short)
			p.literals -= int64(len(p.ready))
		case p.stretch > 0:
			err = p.readStretch()
		case p.left > 0:
			p.step()
		default:
			err = io.EOF
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(to, p.ready)
	p.ready = p.ready[n:]
	return n, nil
}

func (p *patched) step() {
	p.literals = p.number(control, p.left)
	p.position += p.signed(control)
	p.stretch = p.number(control, p.left-p.literals)
	p.left -= p.literals + p.stretch
	if p.literals+p.stretch == 0 || p.position < 0 {
		p.fail(errors.New("a step leads nowhere"))
	}
}

// readStretch reads the next piece of the stretch, and makes the edits in it.
func (p *patched) readStretch() error {
	piece := p.buf[:min(p.stretch, int64(len(p.buf)))]
	n, err := p.old.ReadAt(piece, p.position)
	if n < len(piece) {
		if errors.Is(err, io.EOF) {
			return ErrMismatch
		}
		return err
	}
	at := 0
	for p.gap < int64(len(piece)-at) && p.err == nil {
		at += int(p.gap)
		p.gap = 0
		end := at + int(min(editWidth, p.stretch-int64(at)))
		if end > len(piece) {
			piece = piece[:at] // the next piece starts with this edit
			break
		}
		edited := word(piece[at:end]) + uint32(p.signed(edits))
		putWord(piece[at:end], edited)
		at = end
		p.nextGap()
	}
	p.gap -= int64(len(piece) - at)
	p.ready = piece
	p.position += int64(len(piece))
	p.stretch -= int64(len(piece))
	return nil
}
