package jinja

import (
	"slices"
	"strings"
)

// method returns a method of v, or nil. It knows all of Python's, for d.items is a method even if d has such a key.
func (m *machine) method(v Value, name string) Value {
	var methods registry
	var others string
	switch v := v.(type) {
	case Str, str, nativeStr, markup:
		methods = textMethods
	case *List:
		methods = tupleMethods
		if v.kind == plainList {
			methods = listMethods
		}
	case *Dict, *Lazy, allVars:
		methods = dictMethods
	case Int, Bool, bigInt:
		methods = intMethods
		others = "as_integer_ratio bit_count conjugate denominator from_bytes imag numerator real to_bytes"
	case Float:
		methods = floatMethods
		others = "as_integer_ratio conjugate fromhex hex imag real"
	case span:
		others = "count index start step stop"
	case view:
		others = "isdisjoint mapping"
	}
	if b := methods[name]; b != nil {
		return m.function(b, v)
	}
	if others != "" && slices.Contains(strings.Fields(others), name) {
		m.refuse("the attribute " + name + " of a " + v.typeName())
	}
	return nil
}

func addSequenceMethods() {
	for _, methods := range []registry{listMethods, tupleMethods} {
		methods.add("count", "_ _", func(m *machine, a bound) Value {
			count := 0
			for _, item := range m.items(a.values[0]) {
				if m.equal(item, a.values[1]) {
					count++
				}
			}
			return Int(count)
		})
		methods.add("index", "_ _ _? _?", func(m *machine, a bound) Value {
			items := a.values[0].(*List).Items
			start := m.sliceIndex(a.values[2], len(items), 1, 0)
			stop := max(start, m.sliceIndex(a.values[3], len(items), 1, len(items)))
			return Int(start + m.needIndexOf(items[start:stop], a.values[1]))
		})
	}
}

func (m *machine) needIndexOf(items []Value, item Value) int {
	i := m.indexOf(items, item)
	if i < 0 {
		m.fail("the list has no such item")
	}
	return i
}

func addListMethods() {
	listMethods.add("copy", "_", func(m *machine, a bound) Value { return m.listOf(a.values[0]) })
	changes := func(name, params string, change func(m *machine, l *List, a bound)) {
		listMethods.add(name, params, func(m *machine, a bound) Value {
			l := a.values[0].(*List)
			m.willChange(l.owned)
			if name != "append" && name != "extend" {
				m.spend(len(l.Items) / 8)
			}
			change(m, l, a)
			return None{}
		})
	}
	changes("append", "_ _", func(m *machine, l *List, a bound) { m.push(l, a.values[1]) })
	changes("clear", "_", func(_ *machine, l *List, _ bound) { l.Items = nil })
	changes("reverse", "_", func(_ *machine, l *List, _ bound) { slices.Reverse(l.Items) })
	changes("sort", "_ * reverse?", func(m *machine, l *List, a bound) {
		l.Items = m.sorted(l.Items, itself, a.flag(1))
	})
	changes("extend", "_ _", func(m *machine, l *List, a bound) {
		for _, item := range m.items(a.values[1]) {
			m.push(l, item)
		}
	})
	changes("insert", "_ _ _", func(m *machine, l *List, a bound) {
		m.reserve(1, itemBytes)
		i := m.sliceIndex(Int(a.intOr(1, 0)), len(l.Items), 1, 0)
		l.Items = slices.Insert(l.Items, i, a.values[2])
	})
	changes("remove", "_ _", func(m *machine, l *List, a bound) {
		i := m.needIndexOf(l.Items, a.values[1])
		l.Items = slices.Delete(l.Items, i, i+1)
	})
	listMethods.add("pop", "_ _?", func(m *machine, a bound) Value {
		l := a.values[0].(*List)
		i := a.intOr(1, -1)
		m.willChange(l.owned)
		if i < 0 {
			i += len(l.Items)
		}
		if i < 0 || i >= len(l.Items) {
			m.fail("the list has no such item")
		}
		m.spend((len(l.Items) - i) / 8)
		item := l.Items[i]
		l.Items = slices.Delete(l.Items, i, i+1)
		return item
	})
}

func addDictMethods() {
	dictMethods.add("fromkeys", "_ _ _?", func(m *machine, a bound) Value {
		d := m.dict()
		for _, key := range m.items(a.values[1]) {
			m.set(d, key, a.or(2, None{}))
		}
		return d
	})
	for _, name := range []string{"keys", "values", "items"} {
		dictMethods.add(name, "_", func(m *machine, a bound) Value { return view{m.needDict(a.values[0]), name} })
	}
	dictMethods.add("copy", "_", func(m *machine, a bound) Value { return m.copyDict(m.needDict(a.values[0])) })
	dictMethods.add("get", "_ _ _?", func(m *machine, a bound) Value {
		m.needHash(a.values[1])
		if v := m.item(a.values[0], a.values[1]); v != nil {
			return v
		}
		return a.or(2, None{})
	})
	changes := func(name, params string, change func(m *machine, d *Dict, a bound) Value) {
		dictMethods.add(name, params, func(m *machine, a bound) Value {
			d := m.needDict(a.values[0])
			m.willChange(d.owned)
			return change(m, d, a)
		})
	}
	changes("update", "_ _? **", func(m *machine, d *Dict, a bound) Value {
		m.fill(d, a.values[1], a.keywords)
		return None{}
	})
	changes("__setitem__", "_ _ _", func(m *machine, d *Dict, a bound) Value {
		m.set(d, a.values[1], a.values[2])
		return None{}
	})
	changes("clear", "_", func(_ *machine, d *Dict, _ bound) Value {
		d.entries, d.index = nil, nil
		return None{}
	})
	changes("setdefault", "_ _ _?", func(m *machine, d *Dict, a bound) Value {
		if m.get(d, a.values[1]) == nil {
			m.set(d, a.values[1], a.or(2, None{}))
		}
		return m.get(d, a.values[1])
	})
	changes("pop", "_ _ _?", func(m *machine, d *Dict, a bound) Value {
		if i := d.find(m.needHash(a.values[1])); i >= 0 {
			return m.remove(d, i).value
		}
		if a.values[2] == nil {
			m.fail("the mapping has no such key")
		}
		return a.values[2]
	})
	changes("popitem", "_", func(m *machine, d *Dict, _ bound) Value {
		if d.Len() == 0 {
			m.fail("the mapping is empty")
		}
		e := m.remove(d, d.Len()-1)
		return m.tuple(e.key, e.value)
	})
}
