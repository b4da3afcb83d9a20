package jinja

import (
	"iter"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
)

// A Dict is a mapping that keeps the order in which its keys were added. The zero value is empty.
type Dict struct {
	entries []entry
	index   map[identity]int // only for a mapping that is too long to search
	owned   bool             // a render made it, and may change it
}

type entry struct {
	id         identity
	key, value Value
}

// An identity is the same for keys that are equal, such as 1, 1.0 and true.
type identity struct {
	class byte
	text  string
}

func identify(key Value) (identity, bool) {
	if s, ok := asText(key); ok {
		return identity{'s', s}, true
	}
	if n, ok := asInt(key); ok {
		return identity{'n', strconv.FormatInt(n, 16)}, true
	}
	switch key := key.(type) {
	case None:
		return identity{}, true
	case bigInt:
		return identity{'n', key.Text(16)}, true
	case Float:
		if f := float64(key); f == math.Trunc(f) && !math.IsInf(f, 0) {
			n, _ := big.NewFloat(f).Int(nil)
			return identity{'n', n.Text(16)}, true
		}
		return identity{'f', floatText(float64(key))}, true
	case *date:
		return identity{'d', key.iso}, true
	}
	return identity{}, false
}

func (d *Dict) find(id identity) int {
	if d.index == nil {
		return slices.IndexFunc(d.entries, func(e entry) bool { return e.id == id })
	}
	if i, ok := d.index[id]; ok {
		return i
	}
	return -1
}

func (d *Dict) put(e entry) {
	if i := d.find(e.id); i >= 0 {
		d.entries[i].value = e.value
		return
	}
	d.entries = append(d.entries, e)
	if d.index != nil {
		d.index[e.id] = len(d.entries) - 1
	} else {
		d.reindex()
	}
}

func (d *Dict) reindex() {
	d.index = nil
	if len(d.entries) > 8 {
		d.index = make(map[identity]int, len(d.entries))
		for i, e := range d.entries {
			d.index[e.id] = i
		}
	}
}

// Set gives a key its value. It panics if the key is a list or a mapping.
func (d *Dict) Set(key, value Value) {
	id, ok := identify(key)
	if !ok {
		panic("jinja: a " + key.typeName() + " cannot be a key")
	}
	d.put(entry{id, key, value})
}

// Get returns the value of a key.
func (d *Dict) Get(key Value) (Value, bool) {
	id, ok := identify(key)
	if !ok {
		return nil, false
	}
	v := d.at(id)
	return v, v != nil
}

func (d *Dict) at(id identity) Value {
	if i := d.find(id); i >= 0 {
		return d.entries[i].value
	}
	return nil
}

// named returns the value of a key that is text, or nil.
func (d *Dict) named(name string) Value { return d.at(identity{'s', name}) }

// Len returns the number of keys.
func (d *Dict) Len() int { return len(d.entries) }

// All returns the keys and their values, in order.
func (d *Dict) All() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		for _, e := range d.entries {
			if !yield(e.key, e.value) {
				return
			}
		}
	}
}

func (m *machine) dict() *Dict {
	m.reserve(1, itemBytes)
	return &Dict{owned: true}
}

func (m *machine) copyDict(d *Dict) *Dict {
	m.spend(d.Len())
	m.reserve(d.Len()+1, entryBytes/2)
	return &Dict{entries: slices.Clone(d.entries), index: maps.Clone(d.index), owned: true}
}

// hash returns the identity of a key, which may also be a tuple.
func (m *machine) hash(key Value) (identity, bool) {
	m.needDefinedOrLenient(key)
	switch key := key.(type) {
	case *undefined:
		return identity{class: 'u'}, true
	case span, *object, *namespace, Func:
		m.refuse("a " + key.typeName() + " as a key")
	case *List:
		if key.kind == plainList {
			break
		}
		m.enter()
		defer m.leave()
		b := m.builder()
		for _, item := range key.Items {
			id, ok := m.hash(item)
			m.spend(2)
			if !ok {
				return id, false
			}
			b.write(string(rune(id.class)), strconv.Itoa(len(id.text)), ":", id.text)
		}
		return identity{'t', b.String()}, true
	}
	id, ok := identify(key)
	m.scan(id.text)
	return id, ok
}

func (m *machine) needHash(key Value) identity {
	id, ok := m.hash(key)
	if !ok {
		m.fail("a %s cannot be a key", key.typeName())
	}
	return id
}

// get returns the value of a key, or nil.
func (m *machine) get(d *Dict, key Value) Value { return d.at(m.needHash(key)) }

func (m *machine) set(d *Dict, key, value Value) {
	before := d.Len()
	d.put(entry{m.needHash(key), key, value})
	m.reserve(d.Len()-before, entryBytes)
}

func (m *machine) remove(d *Dict, i int) entry {
	m.willChange(d.owned)
	m.spend(2 * d.Len())
	e := d.entries[i]
	d.entries = slices.Delete(d.entries, i, i+1)
	d.reindex()
	return e
}

// update adds a mapping, or a list of pairs, to d.
func (m *machine) update(d *Dict, from Value) {
	m.needDefined(from)
	if other, ok := from.(*Dict); ok {
		m.spend(other.Len())
		for key, value := range other.All() {
			m.set(d, key, value)
		}
		return
	}
	for _, item := range m.items(from) {
		pair := m.unpack(item, 2)
		m.set(d, pair[0], pair[1])
	}
}
