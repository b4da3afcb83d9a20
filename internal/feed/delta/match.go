package delta

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/bits"
)

const (
	// tableBits bounds a table at 64 MiB. Of a larger file, only every so many positions are listed.
	tableBits = 24
	// Old bytes are looked up by a long window, which tells repetitive places
	// apart, and by a short one, which fits between the edits of a program.
	longWindow  = 32
	shortWindow = 8
	// switchCost is by how many bytes another place must be better than the stretch that is under way.
	switchCost = 8
	// stepLimit bounds how fast the search skips through bytes that match nothing.
	stepLimit = 63
)

// stretch says that length bytes of the new file, from start, are much like those at start+shift in the old one.
type stretch struct{ start, length, shift int }

// table finds a place in a file by the bytes that start there.
type table struct {
	window, stride int
	bits           int
	// slots hold a position divided by the stride, plus one.
	slots []uint32
}

func newTable(old []byte, window int) table {
	size := bits.Len(uint(len(old)))
	t := table{window: window, stride: 1 << max(0, size-tableBits), bits: min(size+1, tableBits)}
	t.slots = make([]uint32, 1<<t.bits)
	if len(old) < window {
		return t
	}
	// The first place wins, because the longest match in a run of equal bytes starts there.
	for i := (len(old) - window) / t.stride; i >= 0; i-- {
		t.slots[t.slot(old[i*t.stride:])] = uint32(i + 1)
	}
	return t
}

func (t table) slot(b []byte) uint64 {
	var h uint64
	for i := 0; i < t.window; i += 8 {
		h = (bits.RotateLeft64(h, 29) ^ binary.LittleEndian.Uint64(b[i:])) * 0x9e3779b97f4a7c15
	}
	return h >> (64 - t.bits)
}

// matcher lines a new file up with an old one.
type matcher struct {
	old, new []byte
	tables   []table
}

// stretches returns the parts of the new file that are worth taking from the old one, in order.
func stretches(ctx context.Context, old, new []byte) (found []stretch, err error) {
	m := matcher{old, new, []table{newTable(old, longWindow), newTable(old, shortWindow)}}
	var current stretch
	at := 0
	misses := 0
	for at < len(new) {
		if at+current.shift < len(old) {
			same := commonLength(old[at+current.shift:], new[at:])
			at += same
			if same >= longWindow {
				misses = 0
			}
		}
		shift, length := m.find(at)
		if !m.beats(at, length, current.shift) {
			misses++
			if misses%(1<<16) == 0 && ctx.Err() != nil {
				return nil, ctx.Err()
			}
			// An odd step meets a listed position sooner or later, since the stride is a power of two.
			at += min(misses>>8, stepLimit) | 1
			continue
		}
		ended, start := m.divide(current, at, shift)
		found = append(found, ended)
		current = stretch{start: start, shift: shift}
		at += length
		misses = 0
	}
	current.length = m.reach(current.start, len(new), 1, current.shift)
	return append(found, current), nil
}

// find returns the longest exact match that the tables know for the new file's bytes from at.
func (m *matcher) find(at int) (shift, length int) {
	for _, t := range m.tables {
		if at+t.window > len(m.new) {
			continue
		}
		if slot := t.slots[t.slot(m.new[at:])]; slot > 0 {
			from := int(slot-1) * t.stride
			if n := commonLength(m.old[from:], m.new[at:]); n > length {
				shift = from - at
				length = n
			}
		}
	}
	return shift, length
}

// agrees reports whether the new file's byte at i is the old one's at i+shift.
func (m *matcher) agrees(i, shift int) bool {
	return i+shift >= 0 && i+shift < len(m.old) && m.old[i+shift] == m.new[i]
}

// beats reports whether an exact match is clearly better than going on with the given shift.
func (m *matcher) beats(at, length, shift int) bool {
	wrong := 0
	for i := at; i < at+length && wrong <= switchCost; i++ {
		if !m.agrees(i, shift) {
			wrong++
		}
	}
	return wrong > switchCost
}

// reach returns how many bytes a stretch should cover, going from one position
// towards another. It picks the length at which matching bytes outnumber the others by the most.
func (m *matcher) reach(from, to, direction, shift int) (best int) {
	score, bestScore := 0, 0
	length := 0
	for i := from; i != to; i += direction {
		length++
		if !m.agrees(i, shift) {
			score--
			continue
		}
		score++
		if score > bestScore {
			best = length
			bestScore = score
		}
	}
	return best
}

// divide ends the current stretch, and says where the next one starts, which matches exactly from at.
func (m *matcher) divide(current stretch, at, shift int) (ended stretch, next int) {
	end := current.start + m.reach(current.start, at, 1, current.shift)
	next = at - m.reach(at-1, current.start-1, -1, shift)
	if next < end {
		// Both could cover these bytes, so the border goes where the fewest edits are left.
		border := next
		lead := 0
		bestLead := 0
		for i := next; i < end; i++ {
			if m.agrees(i, current.shift) {
				lead++
			}
			if m.agrees(i, shift) {
				lead--
			}
			if lead > bestLead {
				border = i + 1
				bestLead = lead
			}
		}
		end, next = border, border
	}
	current.length = end - current.start
	return current, next
}

// commonLength returns how many bytes two slices have in common at their start.
func commonLength(a, b []byte) (n int) {
	const block = 64
	limit := min(len(a), len(b))
	for n+block <= limit && bytes.Equal(a[n:n+block], b[n:n+block]) {
		n += block
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}
