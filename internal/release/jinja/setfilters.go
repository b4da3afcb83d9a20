package jinja

import "slices"

func addSetFilters() {
	filters.add("unique", "_ case_sensitive? attribute?", func(m *machine, a bound) Value {
		items := m.items(a.values[0])
		if l := m.distinctKeys(items, m.keyOf(a.values[2], nil, a.flag(1))); l != nil {
			return l
		}
		if a.values[1] == Bool(false) || a.flag(2) {
			m.fail("lists and mappings cannot be told apart by an attribute, or without regard to case")
		}
		return m.distinct(items)
	})
	add := func(name string, run func(m *machine, a, b Value) *List) {
		filters.add(name, "_ b", func(m *machine, a bound) Value {
			if all(a.values, m.needsSet) {
				m.refuse("a set, which Ansible makes of two values of which neither is a list or a mapping,")
			}
			return run(m, a.values[0], a.values[1])
		})
	}
	add("union", (*machine).union)
	add("intersect", func(m *machine, a, b Value) *List { return m.distinct(m.among(a, b, true).Items) })
	add("difference", func(m *machine, a, b Value) *List { return m.distinct(m.among(a, b, false).Items) })
	add("symmetric_difference", func(m *machine, a, b Value) *List {
		return m.among(m.union(a, b), m.among(a, b, true), false)
	})
	addCombiningFilters()
}

// needsSet reports whether Python counts the type of v as hashable.
func (m *machine) needsSet(v Value) bool {
	m.needDefinedOrLenient(v)
	_, isList := asList(v)
	keys, isView := v.(view)
	return !isList && !is[*Dict](v) && (!isView || keys.method == "values")
}

func (m *machine) union(a, b Value) *List { return m.distinct(m.items(m.binary(a, "+", b))) }

// among returns the items of a that are in b, or those that are not.
func (m *machine) among(a, b Value, wanted bool) *List {
	l, isList := b.(*List)
	if isList && all(l.Items, isText) { // which is the common case, and need not take quadratic time
		b = m.keySet(l)
	}
	return m.keepIf(m.items(a), func(item Value) bool {
		if isList && !isText(item) {
			return m.contains(l, item) == wanted
		}
		return m.contains(b, item) == wanted
	})
}

// keySet stands for Python's set.
func (m *machine) keySet(v Value) *Dict {
	set := m.dict()
	for _, item := range m.items(v) {
		m.set(set, item, None{})
	}
	return set
}

// distinctKeys returns the first item with each key, or nil if a key is a list or a mapping.
func (m *machine) distinctKeys(items []Value, keyOf func(Value) Value) *List {
	seen := m.dict()
	l := m.list(nil)
	for _, item := range items {
		key := keyOf(item)
		id, ok := m.hash(key)
		if !ok {
			return nil
		}
		if seen.at(id) == nil {
			m.set(seen, key, None{})
			m.push(l, item)
		}
	}
	return l
}

func (m *machine) distinct(items []Value) *List {
	l := m.distinctKeys(items, itself)
	if l == nil {
		l = m.list(nil)
		for _, item := range items {
			if !m.contains(l, item) {
				m.push(l, item)
			}
		}
	}
	return l
}

func addCombiningFilters() {
	filters.add("zip", "* strict?", func(m *machine, a bound) Value {
		rows := m.zip(a.rest, nil)
		if a.flag(0) && !all(a.rest, func(v Value) bool { return m.length(v) == len(rows.Items) }) {
			m.fail("the lists differ in length")
		}
		return rows
	})
	filters.add("zip_longest", "* fillvalue?", func(m *machine, a bound) Value {
		return m.zip(a.rest, a.or(0, None{}))
	})
	filters.add("product", "* repeat?", func(m *machine, a bound) Value {
		if a.intOr(0, 1) < 0 {
			m.fail("repeat cannot be negative")
		}
		lists := m.each(a.rest, func(v Value) Value { return m.listOf(v) })
		pools := m.items(m.binary(lists, "*", a.or(0, Int(1))))
		pool := func(chosen []int) []Value { return pools[len(chosen)].(*List).Items }
		return m.choices(len(pools), pool, func([]int, int) bool { return true })
	})
	filters.add("permutations", "_ r?", func(m *machine, a bound) Value {
		items := m.items(a.values[0])
		count := len(items)
		if a.given(1) {
			count = m.needInt(a.values[1])
		}
		if count > len(items) {
			items = nil
		}
		return m.choices(count, func([]int) []Value { return items }, func(chosen []int, i int) bool {
			m.spend(len(chosen) / 8)
			return !slices.Contains(chosen, i)
		})
	})
	filters.add("combinations", "_ r", func(m *machine, a bound) Value {
		items := m.items(a.values[0])
		count := a.intOr(1, 0)
		return m.choices(count, func([]int) []Value { return items }, func(chosen []int, i int) bool {
			inOrder := len(chosen) == 0 || i > chosen[len(chosen)-1]
			enoughLeft := len(items)-i >= count-len(chosen)
			return inOrder && enoughLeft
		})
	})
}

// zip stops with the shortest list if fill is nil, and otherwise with the longest.
func (m *machine) zip(lists []Value, fill Value) *List {
	m.reserve(len(lists), entryBytes)
	nexts := make([]func() Value, len(lists))
	for i, l := range lists {
		nexts[i] = m.iterate(l)
	}
	rows := m.list(nil)
	for {
		row := make([]Value, len(nexts))
		ended := 0
		for i, next := range nexts {
			row[i] = next()
			if row[i] == nil {
				row[i] = fill
				ended++
			}
		}
		if ended == len(nexts) || (ended > 0 && fill == nil) {
			return rows
		}
		m.push(rows, m.tuple(row...))
	}
}

// choices lists every tuple of count items. Each is from the pool for its place, at an index that is allowed there.
func (m *machine) choices(count int, pool func(chosen []int) []Value, allowed func(chosen []int, i int) bool) *List {
	if count < 0 {
		m.fail("the number of items cannot be negative")
	}
	rows := m.list(nil)
	var choose func(chosen []int, row []Value)
	choose = func(chosen []int, row []Value) {
		m.enter()
		defer m.leave()
		if len(row) == count {
			m.push(rows, m.tuple(slices.Clone(row)...))
			return
		}
		for i, item := range pool(chosen) {
			m.spend(1)
			if allowed(chosen, i) {
				choose(append(chosen, i), append(row, item))
			}
		}
	}
	choose(make([]int, 0, min(count, depthLimit)), make([]Value, 0, min(count, depthLimit)))
	return rows
}
