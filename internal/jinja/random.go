package jinja

import (
	"encoding/binary"
	"math/big"
	"math/bits"
	"slices"
)

// With a seed, random and shuffle give the same on every host. They draw what Python's generator would.
func addRandomFilters() {
	filters.add("random", "_ start? step? seed?", func(m *machine, a bound) Value {
		if !a.given(3) {
			m.refuse("a result without a seed")
		}
		from := a.values[0]
		if end, ok := asInt(from); ok {
			from = m.apply(globals["range"], arguments{values: []Value{
				either[Value](a.flag(1), a.values[1], Int(0)), Int(end), either[Value](a.flag(2), a.values[2], Int(1)),
			}})
		} else if a.flag(1) || a.flag(2) {
			m.fail("start and step go only with a number")
		} else if is[bigInt](from) {
			m.refuse("so large a number")
		}
		if m.length(from) == 0 {
			m.fail("there is nothing to choose from")
		}
		return m.needItem(from, Int(m.twister(a.values[3]).below(m.length(from))))
	})
	filters.add("shuffle", "_ seed?", func(m *machine, a bound) Value {
		if !a.flag(1) {
			m.refuse("a result without a seed")
		} else if _, sized := m.size(a.values[0]); !sized {
			return a.values[0]
		}
		l, t := m.listOf(a.values[0]), m.twister(a.values[1])
		for i := len(l.Items) - 1; i > 0; i-- {
			j := t.below(i + 1)
			l.Items[i], l.Items[j] = l.Items[j], l.Items[i]
		}
		return l
	})
}

// A twister is the generator MT19937.
type twister struct {
	state [624]uint32
	at    int
}

func (m *machine) twister(seed Value) *twister {
	n, ok := asBig(seed)
	if s, isText := asText(seed); isText {
		m.reserve(len(s), 4)
		n = new(big.Int).SetBytes(append([]byte(m.valid(s)), m.digest("sha512", s)...))
	} else if m.defined(seed); !ok {
		m.refuse("a seed that is neither text nor an integer")
	}
	var key []uint32
	for word := range slices.Chunk(n.FillBytes(make([]byte, 4*max(1, (n.BitLen()+31)/32))), 4) {
		key = append(key, binary.BigEndian.Uint32(word))
	}
	slices.Reverse(key)
	m.spend(100 + len(key))

	t := &twister{}
	s, i := &t.state, 1
	spread := func(i int) uint32 { return s[i-1] ^ s[i-1]>>30 }
	s[0] = 19650218
	for i := 1; i < len(s); i++ {
		s[i] = 1812433253*spread(i) + uint32(i)
	}
	mix := func(factor, add uint32) {
		s[i] = (s[i] ^ spread(i)*factor) + add
		if i++; i == len(s) {
			s[0], i = s[len(s)-1], 1
		}
	}
	for j := range max(len(s), len(key)) {
		mix(1664525, key[j%len(key)]+uint32(j%len(key)))
	}
	for range len(s) - 1 {
		mix(1566083941, -uint32(i))
	}
	s[0] = 1 << 31
	return t
}

func (t *twister) next() uint32 {
	s, i := &t.state, t.at
	t.at = (i + 1) % len(s)
	y := s[i]&(1<<31) | s[t.at]&(1<<31-1)
	y = s[(i+397)%len(s)] ^ y>>1 ^ y&1*0x9908b0df
	s[i] = y
	y ^= y >> 11
	y ^= y << 7 & 0x9d2c5680
	y ^= y << 15 & 0xefc60000
	return y ^ y>>18
}

// below draws numbers of as many bits as n has, until one is less than n.
func (t *twister) below(n int) int {
	for size := bits.Len(uint(n)); ; {
		var drawn uint64
		for have := 0; have < size; have += 32 {
			drawn |= uint64(t.next()>>max(0, 32-(size-have))) << have
		}
		if drawn < uint64(n) {
			return int(drawn)
		}
	}
}
