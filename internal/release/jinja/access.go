package jinja

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// size is Python's len. It reports whether v has one.
func (m *machine) size(v Value) (int, bool) {
	if s, ok := asText(v); ok {
		m.scan(s)
		return utf8.RuneCountInString(s), true
	}
	switch v := v.(type) {
	case *List:
		return len(v.Items), true
	case *Dict:
		return v.Len(), true
	case view:
		return v.of.Len(), true
	case span:
		return int(v.length), true
	case *undefined:
		return 0, v.lenient
	case *loop:
		m.refuse("using loop as a list")
	}
	return 0, false
}

func (m *machine) length(v Value) int {
	n, ok := m.size(v)
	if !ok {
		panic(m.mismatch(v, "a list, a mapping or text"))
	}
	return n
}

// iterate returns a function that gives the next item of v, and then nil. As in Python, it sees a list grow.
func (m *machine) iterate(v Value) func() Value {
	if d, ok := v.(*Dict); ok {
		v = view{d, "keys"}
	}
	length := m.length(v)
	i := -1
	rest, _ := asText(v)
	m.needUTF8(rest)
	return func() Value {
		m.spend(1)
		i++
		switch v := v.(type) {
		case *List:
			if i < len(v.Items) {
				return v.Items[i]
			}
		case span:
			if i < length {
				return Int(v.start + int64(i)*v.step)
			}
		case view:
			if v.of.Len() != length {
				m.fail("a mapping changed its size during a loop over it")
			}
			if i < length {
				return m.viewItem(v, i)
			}
		default:
			if _, size := utf8.DecodeRuneInString(rest); size > 0 {
				char := rest[:size]
				rest = rest[size:]
				return str(char)
			}
		}
		return nil
	}
}

func (m *machine) viewItem(v view, i int) Value {
	e := &v.of.entries[i]
	switch v.method {
	case "keys":
		return e.key
	case "values":
		return e.value
	}
	return m.tuple(e.key, e.value)
}

// isIndexable reports whether the items of v have numbers.
func isIndexable(v Value) bool { return isText(v) || isSequence(v) }

// items returns all that a loop over v would give. The caller must not change the slice.
func (m *machine) items(v Value) []Value {
	if l, ok := v.(*List); ok {
		m.spend(len(l.Items))
		return l.Items
	}
	length := m.length(v)
	m.reserve(length, 2*slotBytes)
	items := make([]Value, length)
	next := m.iterate(v)
	for i := range items {
		items[i] = next()
	}
	return items
}

// listOf is Python's list.
func (m *machine) listOf(v Value) *List { return m.list(slices.Clone(m.items(v))) }

func (m *machine) unpack(v Value, count int) []Value {
	if m.length(v) != count {
		m.fail("expected %d items to unpack, but the %s has another number", count, v.typeName())
	}
	return m.items(v)
}

// item is Python's v[key]. It returns nil where Python fails.
func (m *machine) item(v, key Value) Value {
	switch v := v.(type) {
	case *Dict:
		if id, ok := m.hash(key); ok {
			return v.at(id)
		}
		return nil
	case *Lazy:
		m.needDefinedOrLenient(key)
		if name, ok := asText(key); ok && slices.Contains(v.Keys, name) {
			return m.fromCaller(v.Get(name))
		}
		return nil
	case allVars:
		m.needDefinedOrLenient(key)
		if name, ok := asText(key); ok {
			return m.unrendered(name)
		}
		return nil
	case *undefined:
		if v.lenient {
			m.needDefined(v)
		}
		return v
	}
	i, ok := asInt(key)
	if !ok || !isIndexable(v) {
		return nil
	}
	length := int64(m.length(v))
	if i < 0 {
		i += length
	}
	if i < 0 || i >= length {
		return nil
	}
	switch v := v.(type) {
	case *List:
		return v.Items[i]
	case span:
		return Int(v.start + i*v.step)
	}
	return withClassOf(v, str(m.substring(m.text(v), int(i), int(i)+1)))
}

// substring counts in characters.
func (m *machine) substring(s string, start, stop int) string {
	from := len(s)
	count := 0
	for i := range m.needUTF8(s) {
		if count == start {
			from = i
		}
		if count == max(stop, start) {
			return s[from:i]
		}
		count++
	}
	return s[from:]
}

// attribute is Python's getattr. It returns nil for a name that v lacks.
func (m *machine) attribute(v Value, name string) Value {
	switch v := v.(type) {
	case *undefined:
		return m.item(v, nil)
	case *namespace:
		return v.named(name)
	case *loop:
		return v.attribute(name)
	case *module:
		return v.exported[name]
	case *object:
		if v.attr == nil {
			m.refuse("an attribute of a " + v.class)
		}
		return v.attr(name)
	case *date:
		m.refuse("an attribute of a date")
	case *List:
		if v.kind == groupTuple && name == "grouper" {
			return v.Items[0]
		}
		if v.kind == groupTuple && name == "list" {
			return v.Items[1]
		}
	}
	if method := m.method(v, name); method != nil {
		return method
	}
	if name == "__class__" {
		return m.classOf(v)
	}
	isSpecial := strings.HasPrefix(name, "__") && strings.HasSuffix(name, "__")
	if isSpecial && m.item(v, str(name)) == nil {
		m.refuse("an attribute of Python's that is named like __this__")
	}
	return nil
}

func (m *machine) classOf(v Value) Value {
	return &object{class: "type", attr: func(name string) Value {
		if name != "__name__" {
			m.refuse("an attribute of __class__ other than __name__")
		}
		return className(v)
	}}
}

// dot is Jinja's v.name, which prefers an attribute to an item.
func (m *machine) dot(v Value, name string) Value {
	if found := m.attribute(v, name); found != nil {
		return found
	}
	if d, ok := v.(*Dict); ok {
		return d.named(name)
	}
	return m.item(v, str(name))
}

// subscript is Jinja's v[key], which prefers an item to an attribute.
func (m *machine) subscript(v, key Value) Value {
	found := m.item(v, key)
	if name, ok := asText(key); ok && found == nil {
		m.scan(name)
		found = m.attribute(v, name)
	}
	if found == nil {
		return &undefined{}
	}
	return found
}

// sliceIndex places one end of a slice in a sequence.
func (m *machine) sliceIndex(v Value, length, step, absent int) int {
	if v == nil || is[None](v) {
		return absent
	}
	lowest := 0
	highest := length
	if step < 0 {
		lowest = -1
		highest = length - 1
	}
	i := m.needInt(v)
	if i < 0 {
		return max(i+length, lowest)
	}
	return min(i, highest)
}

// slice is Python's v[from:to:by].
func (m *machine) slice(v, from, to, by Value) Value {
	if is[*undefined](v) {
		return m.item(v, nil)
	}
	if !isIndexable(v) {
		panic(m.mismatch(v, "a list or text to slice"))
	}
	length := m.length(v)
	step := 1
	if !is[None](by) {
		step = m.needInt(by)
	}
	first := 0
	end := length
	if step < 0 {
		first = length - 1
		end = -1
	}
	start := m.sliceIndex(from, length, step, first)
	stop := m.sliceIndex(to, length, step, end)
	picks := m.span(int64(start), int64(stop), int64(step))
	if s, ok := v.(span); ok {
		if by := float64(s.step) * float64(step); by < -spanLimit || by > spanLimit {
			m.refuse("a range with so large a step")
		}
		return m.span(s.start+picks.start*s.step, s.start+picks.stop*s.step, s.step*picks.step)
	}
	if s, ok := asText(v); ok && step == 1 {
		return withClassOf(v, str(m.substring(s, start, stop)))
	}
	l, isList := v.(*List)
	if !isList {
		l = &List{Items: m.items(v)}
	}
	m.reserve(int(picks.length)+3, slotBytes)
	items := make([]Value, picks.length)
	for i := range items {
		items[i] = l.Items[start+i*step]
	}
	if isList {
		return &List{Items: items, kind: l.kind.derived(), owned: true}
	}
	return withClassOf(v, m.join(items, "", m.text))
}

// spanLimit keeps the arithmetic on a range from overflowing.
const spanLimit = 1 << 60

func (m *machine) span(start, stop, step int64) span {
	if step == 0 {
		m.fail("a step cannot be zero")
	}
	if min(start, stop, step) <= -spanLimit || max(start, stop, step) >= spanLimit {
		m.exceed("a range passes the limit of 60 bits")
	}
	roundUp := step - 1
	if step < 0 {
		roundUp = step + 1
	}
	length := max(0, (stop-start+roundUp)/step)
	return span{start, stop, step, length}
}

func (m *machine) join(items []Value, separator string, text func(Value) string) Value {
	b := m.builder()
	for i, item := range items {
		if i > 0 {
			b.write(separator)
		}
		b.write(text(item))
	}
	return str(b.String())
}
