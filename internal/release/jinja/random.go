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
			values := []Value{Int(0), Int(end), Int(1)}
			if a.flag(1) {
				values[0] = a.values[1]
			}
			if a.flag(2) {
				values[2] = a.values[2]
			}
			from = m.apply(globals["range"], arguments{values: values})
		} else if a.flag(1) || a.flag(2) {
			m.fail("start and step go only with a number")
		} else if is[bigInt](from) {
			m.refuse("so large a number")
		}
		if m.length(from) == 0 {
			m.fail("there is nothing to choose from")
		}
		t := m.twister(a.values[3])
		return m.needItem(from, Int(t.below(m.length(from))))
	})
	filters.add("shuffle", "_ seed?", func(m *machine, a bound) Value {
		if !a.flag(1) {
			m.refuse("a result without a seed")
		}
		if _, sized := m.size(a.values[0]); !sized {
			return a.values[0]
		}
		l := m.listOf(a.values[0])
		t := m.twister(a.values[1])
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

// seedNumber returns the integer that Python makes of a seed.
func (m *machine) seedNumber(seed Value) *big.Int {
	if s, ok := asText(seed); ok {
		m.reserve(len(s), 4)
		data := append([]byte(m.needUTF8(s)), m.digest("sha512", s)...)
		return new(big.Int).SetBytes(data)
	}
	m.needDefined(seed)
	n, ok := asBig(seed)
	if !ok {
		m.refuse("a seed that is neither text nor an integer")
	}
	return n
}

func (m *machine) twister(seed Value) *twister {
	n := m.seedNumber(seed)
	words := max(1, (n.BitLen()+31)/32)
	data := n.FillBytes(make([]byte, 4*words))
	var key []uint32
	for word := range slices.Chunk(data, 4) {
		key = append(key, binary.BigEndian.Uint32(word))
	}
	slices.Reverse(key)
	m.spend(100 + len(key))
	return newTwister(key)
}

func newTwister(key []uint32) *twister {
	t := &twister{}
	s := &t.state
	spread := func(i int) uint32 { return s[i-1] ^ s[i-1]>>30 }
	s[0] = 19650218
	for i := 1; i < len(s); i++ {
		s[i] = 1812433253*spread(i) + uint32(i)
	}
	i := 1
	mix := func(factor, add uint32) {
		s[i] = (s[i] ^ spread(i)*factor) + add
		i++
		if i == len(s) {
			s[0] = s[len(s)-1]
			i = 1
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
	s := &t.state
	i := t.at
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
	size := bits.Len(uint(n))
	for {
		var drawn uint64
		for have := 0; have < size; have += 32 {
			drawn |= uint64(t.next()>>max(0, 32-(size-have))) << have
		}
		if drawn < uint64(n) {
			return int(drawn)
		}
	}
}
