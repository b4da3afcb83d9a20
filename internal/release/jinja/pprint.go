package jinja

import "unicode/utf8"

// prettyWidth is the width that Python's pprint fills.
const prettyWidth = 80

func pprint(m *machine, a bound) Value {
	b := m.builder()
	m.pretty(b, m.withSortedKeys(a.values[0]), 0, 0)
	return str(b.String())
}

func (m *machine) withSortedKeys(v Value) Value {
	m.enter()
	defer m.leave()
	switch v := v.(type) {
	case *List:
		if v.kind == groupTuple {
			m.refuse("the result of groupby")
		}
		l := m.each(v.Items, m.withSortedKeys)
		l.kind = v.kind
		return l
	case *Dict:
		keys := m.items(v)
		d := m.dict()
		if !sortable(keys) {
			m.refuse("a mapping with keys of several types")
		}
		for _, key := range m.sorted(keys, itself, false) {
			m.set(d, key, m.withSortedKeys(m.get(v, key)))
		}
		return d
	}
	return v
}

// pretty writes v from a column, and leaves room for so many closing characters after it.
func (m *machine) pretty(b *builder, v Value, column, closing int) {
	m.enter()
	defer m.leave()
	flat := m.repr(v)
	if m.length(str(flat)) <= prettyWidth-column-closing {
		b.write(flat)
		return
	}
	next := ",\n" + m.repeat(" ", column+1)
	switch v := v.(type) {
	case *List:
		start, end := v.brackets()
		b.write(start)
		for i, item := range v.Items {
			if i > 0 {
				b.write(next)
			}
			after := len(",")
			if i == len(v.Items)-1 {
				after = closing + len(end)
			}
			m.pretty(b, item, column+1, after)
		}
		b.write(end)
	case *Dict:
		b.write("{")
		for i, e := range v.entries {
			key := m.repr(e.key) + ": "
			if i > 0 {
				b.write(next)
			}
			b.write(key)
			after := len(",")
			if i == v.Len()-1 {
				after = closing + len("}")
			}
			m.pretty(b, e.value, column+1+utf8.RuneCountInString(key), after)
		}
		b.write("}")
	case Str, str, nativeStr:
		m.prettyText(b, m.text(v), column, closing)
	default:
		b.write(flat)
	}
}

// prettyText writes a long text as several quoted ones. One that is inside nothing gets parentheses.
func (m *machine) prettyText(b *builder, s string, column, closing int) {
	top := column == 0
	if top {
		column, closing = 1, 1
	}
	var parts []Value
	lines := m.lines(s, true).Items
	for i, line := range lines {
		current := ""
		words := m.chunks(`\S*\s*`, m.text(line))
		for j, word := range words {
			room := prettyWidth - column
			if i == len(lines)-1 && j == len(words)-1 {
				room -= closing
			}
			if current != "" && m.length(str(m.repr(str(current+word)))) > room {
				parts = append(parts, str(current))
				current = ""
			}
			current += word
		}
		parts = append(parts, str(current))
	}
	if len(parts) < 2 {
		b.quote(s)
		return
	}
	separator := "\n" + m.repeat(" ", column)
	joined := m.text(m.join(parts, separator, m.repr))
	if top {
		b.write("(", joined, ")")
	} else {
		b.write(joined)
	}
}
