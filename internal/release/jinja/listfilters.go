package jinja

import (
	"slices"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

// Ansible turns what a filter yields into a list, so none of these is lazy.
func addListFilters() {
	filters.add("list", "_", func(m *machine, a bound) Value { return m.listOf(a.values[0]) })
	filters.add("length count", "_", func(m *machine, a bound) Value { return Int(m.length(a.values[0])) })
	filters.add("first", "_", func(m *machine, a bound) Value {
		next := m.iterate(a.values[0])
		return orUndefined(next())
	})
	filters.add("last", "_", func(m *machine, a bound) Value {
		v := a.values[0]
		if !isIndexable(v) {
			v = m.listOf(v)
		}
		return orUndefined(m.item(v, Int(-1)))
	})
	filters.add("reverse", "_", func(m *machine, a bound) Value {
		if isText(a.values[0]) {
			return m.slice(a.values[0], None{}, None{}, Int(-1))
		}
		l := m.listOf(a.values[0])
		slices.Reverse(l.Items)
		return l
	})
	filters.add("join", "_ d? attribute?", func(m *machine, a bound) Value {
		pick := m.picker(a.values[2], nil)
		items := m.items(a.values[0])
		separator := m.text(a.or(1, str("")))
		return m.join(items, separator, func(v Value) string { return m.text(pick(v)) })
	})
	filters.add("sum", "_ attribute? start?", func(m *machine, a bound) Value {
		total := a.or(2, Int(0))
		pick := m.picker(a.values[1], nil)
		if isText(total) {
			m.fail("it cannot add up text; use join")
		}
		for _, item := range m.items(a.values[0]) {
			total = m.binary(total, "+", pick(item))
		}
		return total
	})
	filters.add("batch", "_ linecount fill_with?", batch)
	filters.add("slice", "_ slices fill_with?", columns)
	filters.add("flatten", "_ levels? skip_nulls?", func(m *machine, a bound) Value {
		levels := depthLimit
		if _, ok := asBig(a.values[1]); ok {
			levels = a.intOr(1, 0)
		} else if a.given(1) {
			m.refuse("a number of levels that is no integer")
		}
		items := m.items(a.values[0])
		skipNulls := len(items) > 0 && a.flagOrTrue(2)
		return m.flatten(m.list(nil), items, levels, skipNulls)
	})
	filters.add("map", "_ * **", mapItems)
	for _, name := range []string{"select", "reject", "selectattr", "rejectattr"} {
		filters.add(name, "_ * **", func(m *machine, a bound) Value {
			return m.selectItems(a, strings.HasPrefix(name, "select"), strings.HasSuffix(name, "attr"))
		})
	}
	addOrderFilters()
}

func orUndefined(v Value) Value {
	if v == nil {
		return &undefined{}
	}
	return v
}

// picker returns a function that follows a path such as "a.0.b" from an item. path and fallback may be nil.
func (m *machine) picker(path, fallback Value) func(Value) Value {
	if path == nil || is[None](path) {
		return itself
	}
	steps := []Value{path}
	if s, ok := asText(path); ok {
		parts := m.textMethod("split", str(s), str("."))
		steps = m.each(m.items(parts), func(step Value) Value {
			if n, rest := cutNumber(m.text(step)); n >= 0 && rest == "" {
				return m.needAnyInt(step)
			}
			return step
		}).Items
	}
	return func(v Value) Value {
		m.spend(len(steps))
		for _, step := range steps {
			v = m.subscript(v, step)
			if is[*undefined](v) && fallback != nil && !is[None](fallback) {
				v = fallback
			}
		}
		return m.readLazy(v)
	}
}

// keyOf returns the function by which items are ordered or told apart.
func (m *machine) keyOf(path, fallback Value, caseSensitive bool) func(Value) Value {
	pick := m.picker(path, fallback)
	return func(v Value) Value {
		v = pick(v)
		if !caseSensitive && isText(v) {
			return str(m.lower(m.text(v)))
		}
		return v
	}
}

// findBuiltin finds the filter or the test that map, select and their like are told to use.
func (m *machine) findBuiltin(kind syntax.Kind, name Value) *builtin {
	b := registryOf(kind).find(m.needText(name))
	if b == nil {
		m.fail("it names a %s that is not in ansible-core", kindName(kind))
	}
	return b
}

// applyTo applies what the first of args names to an item and the other args.
func (m *machine) applyTo(kind syntax.Kind, item Value, args []Value, keywords *Dict) Value {
	b := m.findBuiltin(kind, args[0])
	values := append([]Value{item}, args[1:]...)
	return m.unrolled(m.apply(b, arguments{values, keywords}))
}

func mapItems(m *machine, a bound) Value {
	if !m.truth(a.values[0]) {
		return m.list(nil)
	}
	if len(a.rest) > 0 {
		return m.each(m.items(a.values[0]), func(item Value) Value {
			return m.applyTo(syntax.Filter, item, a.rest, a.keywords)
		})
	}
	how := m.bind("attribute default?", arguments{keywords: a.keywords})
	return m.each(m.items(a.values[0]), m.picker(how.values[0], how.values[1]))
}

func (m *machine) selectItems(a bound, wanted, byAttribute bool) Value {
	if !m.truth(a.values[0]) {
		return m.list(nil)
	}
	pick := itself
	test := a.rest
	if byAttribute {
		if len(test) == 0 {
			m.fail("it needs the name of an attribute")
		}
		pick = m.picker(test[0], nil)
		test = test[1:]
	}
	return m.keepIf(m.items(a.values[0]), func(item Value) bool {
		v := pick(item)
		if len(test) > 0 {
			v = m.applyTo(syntax.Test, v, test, a.keywords)
		}
		return m.truth(v) == wanted
	})
}

func (m *machine) keepIf(items []Value, keep func(Value) bool) *List {
	l := m.list(nil)
	for _, item := range items {
		if keep(item) {
			m.push(l, item)
		}
	}
	return l
}

func batch(m *machine, a bound) Value {
	rows := m.list(nil)
	row := m.list(nil)
	for _, item := range m.items(a.values[0]) {
		if m.equal(Int(len(row.Items)), a.values[1]) {
			m.push(rows, row)
			row = m.list(nil)
		}
		m.push(row, item)
	}
	if len(row.Items) > 0 {
		for a.given(2) && len(row.Items) < a.intOr(1, 0) {
			m.push(row, a.values[2])
		}
		m.push(rows, row)
	}
	return rows
}

func columns(m *machine, a bound) Value {
	items := m.items(a.values[0])
	count := a.intOr(1, 0)
	result := m.list(nil)
	m.checkDivisor(count == 0)
	size := len(items) / count
	longer := len(items) % count
	for i := range count {
		n := size
		if i < longer {
			n++
		}
		column := m.list(slices.Clone(items[:n]))
		items = items[n:]
		if a.given(2) && i >= longer {
			m.push(column, a.values[2])
		}
		m.push(result, column)
	}
	return result
}

// flatten adds items to a list, with the items of the lists among them, down to so many levels.
func (m *machine) flatten(into *List, items []Value, levels int, skipNulls bool) *List {
	m.enter()
	defer m.leave()
	for _, item := range items {
		if skipNulls && m.isNull(item) {
			continue
		}
		if levels > 0 && isSequence(item) {
			m.flatten(into, m.items(item), levels-1, skipNulls)
		} else {
			m.push(into, item)
		}
	}
	return into
}

// isNull reports whether Ansible's flatten takes v for nothing.
func (m *machine) isNull(v Value) bool {
	return m.equal(v, None{}) || m.equal(v, str("None")) || m.equal(v, str("null"))
}

func isSequence(v Value) bool { return is[*List](v) || is[span](v) }

func addOrderFilters() {
	filters.add("sort", "_ reverse? case_sensitive? attribute?", func(m *machine, a bound) Value {
		paths := a.values[3:]
		if isText(paths[0]) {
			paths = m.items(m.textMethod("split", paths[0], str(",")))
		}
		m.reserve(len(paths), entryBytes)
		keys := make([]func(Value) Value, len(paths))
		for i, path := range paths {
			keys[i] = m.keyOf(path, nil, a.flag(2))
		}
		keyOf := func(item Value) Value {
			key := m.list(make([]Value, len(keys)))
			for i := range keys {
				key.Items[i] = keys[i](item)
			}
			return key
		}
		items := m.items(a.values[0])
		reverse := a.intOr(1, 0) != 0
		return m.list(m.sorted(items, keyOf, reverse))
	})
	for name, operator := range map[string]string{"min": "<", "max": ">"} {
		filters.add(name, "_ case_sensitive? attribute?", func(m *machine, a bound) Value {
			var best, bestKey Value
			keyOf := m.keyOf(a.values[2], nil, a.flag(1))
			for _, item := range m.items(a.values[0]) {
				if key := keyOf(item); best == nil || m.holds(key, operator, bestKey) {
					best, bestKey = item, key
				}
			}
			return orUndefined(best)
		})
	}
	filters.add("groupby", "_ attribute default? case_sensitive?", func(m *machine, a bound) Value {
		keyOf := m.keyOf(a.values[1], a.values[2], a.flag(3))
		pick := m.picker(a.values[1], a.values[2])
		groups := m.list(nil)
		var members *List
		for _, item := range m.sorted(m.items(a.values[0]), keyOf, false) {
			if members == nil || !m.equal(keyOf(members.Items[0]), keyOf(item)) {
				members = m.list(nil)
				group := m.tuple(pick(item), members)
				group.kind = groupTuple
				m.push(groups, group)
			}
			m.push(members, item)
		}
		return groups
	})
}

// each makes the list of what change returns for the items.
func (m *machine) each(items []Value, change func(Value) Value) *List {
	l := m.list(nil)
	for _, item := range items {
		m.push(l, change(item))
	}
	return l
}
