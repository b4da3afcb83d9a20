package jinja

import (
	"slices"
	"strings"
)

func addDictFilters() {
	filters.add("items", "_", func(m *machine, a bound) Value {
		if is[*undefined](a.values[0]) {
			return m.list(nil)
		}
		return m.listOf(view{m.needDict(a.values[0]), "items"})
	})
	filters.add("dictsort", "_ case_sensitive? by? reverse?", func(m *machine, a bound) Value {
		by := slices.Index([]string{"key", "value"}, a.textOr(2, "key"))
		if by < 0 {
			m.fail("it sorts by key or by value")
		}
		pairs := m.items(view{m.needDict(a.values[0]), "items"})
		key := m.keyOf(Int(by), nil, a.flag(1))
		reverse := a.intOr(3, 0) != 0
		return m.list(m.sorted(pairs, key, reverse))
	})
	filters.add("dict2items", "_ key_name? value_name?", func(m *machine, a bound) Value {
		return m.dictToItems(m.needDict(a.values[0]), a.or(1, str("key")), a.or(2, str("value")))
	})
	filters.add("items2dict", "_ key_name? value_name?", func(m *machine, a bound) Value {
		if !isSequence(a.values[0]) {
			panic(m.mismatch(a.values[0], "a list"))
		}
		d := m.dict()
		for _, item := range m.items(a.values[0]) {
			key := m.needItem(item, a.or(1, str("key")))
			value := m.needItem(item, a.or(2, str("value")))
			m.set(d, key, value)
		}
		return d
	})
	filters.add("extract", "_ container morekeys?", func(m *machine, a bound) Value {
		v := m.subscript(a.values[1], a.values[0])
		if keys, ok := asList(a.values[2]); ok {
			for _, key := range m.items(keys) {
				v = m.subscript(v, key)
			}
		} else if a.given(2) {
			v = m.subscript(v, a.values[2])
		}
		return m.readLazy(v)
	})
	filters.add("attr", "_ name", func(m *machine, a bound) Value {
		return orUndefined(m.attribute(a.values[0], a.text(1)))
	})
	filters.add("combine", "* recursive? list_merge?", combine)
	filters.add("subelements", "_ subelements skip_missing?", subelements)
	filters.add("rekey_on_member", "_ key duplicates?", rekeyOnMember)
}

func (m *machine) needItem(v, key Value) Value {
	found := m.item(v, key)
	if found == nil {
		m.fail("an item lacks a key that is needed")
	}
	return found
}

func (m *machine) dictToItems(d *Dict, keyName, valueName Value) *List {
	l := m.list(nil)
	for key, value := range d.All() {
		item := m.dict()
		m.set(item, keyName, key)
		m.set(item, valueName, value)
		m.push(l, item)
	}
	return l
}

func combine(m *machine, a bound) Value {
	terms := m.flatten(m.list(nil), a.rest, 1, true)
	m.walk(terms, m.needDefined)
	if len(terms.Items) == 0 {
		return m.dict()
	}
	last := len(terms.Items) - 1
	result := terms.Items[last]
	for _, term := range slices.Backward(terms.Items[:last]) {
		lists := a.textOr(1, "replace")
		if !slices.Contains(strings.Fields("replace keep append prepend append_rp prepend_rp"), lists) {
			m.fail("list_merge must be replace, keep, append, prepend, append_rp or prepend_rp")
		}
		result = m.merge(m.needDict(term), m.needDict(result), a.flag(0), lists)
	}
	return result
}

// walk checks v, and all that its lists and mappings hold.
func (m *machine) walk(v Value, check func(Value)) {
	m.enter()
	if d, ok := v.(*Dict); ok {
		for _, e := range d.entries {
			m.walk(e.value, check)
		}
	} else if l, ok := asList(v); ok {
		for _, item := range l.Items {
			m.walk(item, check)
		}
	}
	check(v)
	m.leave()
}

// merge returns low with the entries of high.
func (m *machine) merge(low, high *Dict, recursive bool, lists string) *Dict {
	m.enter()
	defer m.leave()
	if m.equal(low, high) {
		return m.copyDict(high)
	}
	merged := m.copyDict(low)
	for key, value := range high.All() {
		old := m.get(merged, key)
		_, wasList := asList(old)
		if _, isList := asList(value); wasList && isList {
			value = m.mergeLists(old, value, lists)
		} else if recursive && is[*Dict](old) && is[*Dict](value) {
			value = m.merge(old.(*Dict), value.(*Dict), recursive, lists)
		}
		m.spend(1)
		m.set(merged, key, value)
	}
	return merged
}

func (m *machine) mergeLists(low, high Value, how string) Value {
	how, dropsRepeats := strings.CutSuffix(how, "_rp")
	if dropsRepeats {
		low = m.among(low, high, false)
	}
	switch how {
	case "keep":
		return low
	case "append":
		return m.binary(low, "+", high)
	case "prepend":
		return m.binary(high, "+", low)
	}
	return high
}

// valuesOf returns the values of a mapping, or the items of anything else.
func (m *machine) valuesOf(v Value) []Value {
	if d, ok := v.(*Dict); ok {
		v = view{d, "values"}
	}
	return m.items(v)
}

func subelements(m *machine, a bound) Value {
	if _, isList := asList(a.values[0]); !isList {
		m.needDict(a.values[0])
	}
	path, isList := asList(a.values[1])
	if !isList {
		path = m.listOf(m.textMethod("split", a.values[1], str(".")))
	}
	pairs := m.list(nil)
	for _, element := range m.valuesOf(a.values[0]) {
		v := element
		for _, key := range m.items(path) {
			if d, ok := v.(*Dict); ok && m.get(d, key) == nil && a.flag(2) {
				v = m.list(nil)
				break
			}
			v = m.needItem(v, key)
		}
		if _, isList := asList(v); !isList {
			panic(m.mismatch(v, "a list under the key"))
		}
		for _, item := range m.items(v) {
			m.push(pairs, m.tuple(element, item))
		}
	}
	return pairs
}

func rekeyOnMember(m *machine, a bound) Value {
	duplicates := a.textOr(2, "error")
	if duplicates != "error" && duplicates != "overwrite" {
		m.fail("duplicates must be error or overwrite")
	}
	if isText(a.values[0]) {
		panic(m.mismatch(a.values[0], "a list or a mapping"))
	}
	d := m.dict()
	for _, item := range m.valuesOf(a.values[0]) {
		key := m.needItem(m.needDict(item), a.values[1])
		if m.get(d, key) != nil && duplicates == "error" {
			m.fail("two items have the same key")
		}
		m.set(d, key, item)
	}
	return d
}
