package jinja

import (
	"slices"
	"strings"
	"unicode/utf8"

	"holdfast/internal/jinja/syntax"
)

// Where Python's textwrap may end a line: around white space, and also after a hyphen or around a dash.
const (
	plainChunk  = `(?a)\s+|\S+`
	hyphenChunk = `(?a:\s+)|(?<=[\w!"'&.,?])-{2,}(?=\w)|(?a:\S+?)(?:-(?:(?<=[^\d\W]{2}-)|(?<=[^\d\W]-[^\d\W]-))(?=[^\d\W]-?[^\d\W])` +
		`|(?=(?a:\s)|\Z)|(?<=[\w!"'&.,?])(?=-{2,}\w))`
)

// chunks returns every match of a pattern.
func (m *machine) chunks(pattern, s string) []string {
	var chunks []string
	for search := m.search(m.pattern(pattern, 0), s); search.Next(); {
		m.reserve(1, itemBytes)
		if chunk, _ := search.Group(0); chunk != "" {
			chunks = append(chunks, chunk)
		}
	}
	return chunks
}

func wordwrap(m *machine, a bound) Value {
	separator := m.top.options.Newline
	if a.given(3) {
		m.plain(a.values[3])
		separator = a.text(3)
	}
	b := m.builder()
	for i, paragraph := range m.lines(a.text(0), false).Items {
		chunks := m.chunks(either(a.or(4, Bool(true)) == Bool(true), hyphenChunk, plainChunk), m.text(paragraph))
		for j, line := range m.wrap(chunks, a.intOr(1, 79), a.flagOrTrue(2), a.flagOrTrue(4)) {
			b.write(either(i > 0 || j > 0, separator, ""), line)
		}
	}
	return str(b.String())
}

// wrap fills lines with chunks. It returns at least one line.
func (m *machine) wrap(chunks []string, width int, breakWords, atHyphens bool) []string {
	if width <= 0 {
		m.fail("the width must be above zero")
	}
	blank := func(s string) bool { return strings.TrimLeftFunc(s, syntax.IsSpace) == "" }
	var lines []string
	for len(chunks) > 0 {
		if m.spend(2); lines != nil && blank(chunks[0]) {
			chunks = chunks[1:]
		}
		var line []string
		room := width
		for len(chunks) > 0 && m.length(str(chunks[0])) <= room {
			room -= utf8.RuneCountInString(chunks[0])
			line, chunks = append(line, chunks[0]), chunks[1:]
		}
		if long := len(chunks) > 0 && utf8.RuneCountInString(chunks[0]) > width; long && breakWords {
			part := m.substring(chunks[0], 0, room)
			if i := strings.LastIndexByte(part, '-'); atHyphens && i > 0 && strings.Trim(part[:i], "-") != "" {
				part = part[:i+1]
			}
			line, chunks[0] = append(line, part), chunks[0][len(part):]
		} else if long && line == nil {
			line, chunks = chunks[:1], chunks[1:]
		}
		if len(line) > 0 && blank(line[len(line)-1]) {
			line = line[:len(line)-1]
		}
		if len(line) > 0 {
			m.reserve(1, itemBytes)
			lines = append(lines, strings.Join(line, ""))
		}
	}
	return either(lines == nil, []string{""}, lines)
}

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
		keys, d := m.items(v), m.dict()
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

// sortable reports whether keys are surely of one type that has an order.
func sortable(keys []Value) bool {
	return len(keys) < 2 || all(keys, isText) || all(keys, isNumber)
}

func all(items []Value, holds func(Value) bool) bool {
	return !slices.ContainsFunc(items, func(v Value) bool { return !holds(v) })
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
		end := either(v.kind == plainList, "]", either(len(v.Items) == 1, ",)", ")"))
		b.write(flat[:1])
		for i, item := range v.Items {
			b.write(either(i > 0, next, ""))
			m.pretty(b, item, column+1, either(i == len(v.Items)-1, closing+len(end), 1))
		}
		b.write(end)
	case *Dict:
		b.write("{")
		for i, e := range v.entries {
			key := m.repr(e.key) + ": "
			b.write(either(i > 0, next, ""), key)
			m.pretty(b, e.value, column+1+utf8.RuneCountInString(key), either(i == v.Len()-1, closing+1, 1))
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
		current, words := "", m.chunks(`\S*\s*`, m.text(line))
		for j, word := range words {
			room := prettyWidth - column - either(i == len(lines)-1 && j == len(words)-1, closing, 0)
			if current != "" && m.length(str(m.repr(str(current+word)))) > room {
				parts, current = append(parts, str(current)), ""
			}
			current += word
		}
		parts = append(parts, str(current))
	}
	if len(parts) < 2 {
		b.quote(s)
		return
	}
	b.write(either(top, "(", ""), m.text(m.join(parts, "\n"+m.repeat(" ", column), m.repr)), either(top, ")", ""))
}
