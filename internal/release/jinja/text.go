package jinja

import (
	"slices"
	"strings"
	"unicode/utf8"

	"holdfast/internal/release/jinja/syntax"
)

// addTextMethod registers a method of text. On a markup, Python escapes the arguments and keeps the class.
func addTextMethod(names, params string, run func(m *machine, s string, a bound) Value) {
	textMethods.add(names, params, func(m *machine, a bound) Value {
		result := run(m, a.text(0), a)
		if !is[markup](a.values[0]) || is[Bool](result) || is[Int](result) {
			return result
		}
		for _, v := range a.values[1:] {
			if s, _ := asText(v); strings.ContainsAny(s, `&<>'"`) || is[*List](v) {
				m.refuse("this use of the result of escape, safe or tojson")
			}
		}
		if l, ok := result.(*List); ok {
			for i, item := range l.Items {
				l.Items[i] = withClassOf(a.values[0], item)
			}
		}
		return withClassOf(a.values[0], result)
	})
}

func addTextMethods() {
	textMethods.addUnsupported("encode format_map maketrans translate")
	addCaseMethods()
	addClassMethods()
	addSearchMethods()
	addSplitMethods()
	addStripMethods()
	addPadMethods()
	addTextMethod("replace", "_ _ _ _?", func(m *machine, s string, a bound) Value {
		return str(m.replace(s, a.text(1), a.text(2), a.intOr(3, -1)))
	})
	addTextMethod("join", "_ _", func(m *machine, s string, a bound) Value {
		return m.join(m.items(a.values[1]), s, m.needText)
	})
	addTextMethod("expandtabs", "_ tabsize?", expandTabs)
	textMethods.add("format", "_ * **", func(m *machine, a bound) Value {
		m.refuseMarkup(a.values[0])
		f := &formatter{m: m, args: a}
		return str(f.format(a.text(0), 0))
	})
}

func addStripMethods() {
	for _, name := range []string{"strip", "lstrip", "rstrip"} {
		addTextMethod(name, "_ _?", func(m *machine, s string, a bound) Value {
			strips := syntax.IsSpace
			if a.given(1) {
				set := a.text(1)
				strips = func(r rune) bool {
					m.scan(set)
					return strings.ContainsRune(set, r)
				}
			}
			if name != "rstrip" {
				s = strings.TrimLeftFunc(s, strips)
			}
			if name != "lstrip" {
				s = strings.TrimRightFunc(s, strips)
			}
			return str(s)
		})
	}
	addTextMethod("removeprefix", "_ _", func(_ *machine, s string, a bound) Value {
		return str(strings.TrimPrefix(s, a.text(1)))
	})
	addTextMethod("removesuffix", "_ _", func(_ *machine, s string, a bound) Value {
		return str(strings.TrimSuffix(s, a.text(1)))
	})
}

func addPadMethods() {
	for name, align := range map[string]byte{"ljust": '<', "rjust": '>', "center": '^'} {
		addTextMethod(name, "_ _ _?", func(m *machine, s string, a bound) Value {
			width := a.intOr(1, 0)
			fill := a.textOr(2, " ")
			if utf8.RuneCountInString(fill) != 1 {
				m.fail("the fill must be one character")
			}
			// An odd width puts the odd space on the left, which format's ^ never does.
			room := width - utf8.RuneCountInString(s)
			if align == '^' && room%2 == 1 && width%2 == 1 {
				s = fill + s
			}
			return str(m.pad("", s, fill, align, width))
		})
	}
	addTextMethod("zfill", "_ _", func(m *machine, s string, a bound) Value {
		sign := ""
		if strings.HasPrefix(s, "-") || strings.HasPrefix(s, "+") {
			sign = s[:1]
		}
		return str(m.pad(sign, s[len(sign):], "0", '=', a.intOr(1, 0)))
	})
}

func expandTabs(m *machine, s string, a bound) Value {
	b := m.builder()
	size := a.intOr(1, 8)
	column := 0
	for part := range strings.SplitAfterSeq(s, "\t") {
		m.spend(1)
		text, tab := strings.CutSuffix(part, "\t")
		lineStart := strings.LastIndexAny(text, "\r\n") + 1
		if lineStart > 0 {
			column = 0
		}
		column += utf8.RuneCountInString(text[lineStart:])
		b.write(text)
		if tab && size > 0 {
			b.write(m.repeat(" ", size-column%size))
			column = 0
		}
	}
	return str(b.String())
}

// refuseMarkup refuses a markup as a format, which would escape what it is given.
func (m *machine) refuseMarkup(format Value) {
	if is[markup](format) {
		m.refuse("the result of escape, safe or tojson as a format")
	}
}

func (m *machine) replace(s, old, with string, limit int) string {
	m.scan(s)
	count := strings.Count(s, old)
	if limit >= 0 {
		count = min(count, limit)
	}
	m.spend(count / 2)
	m.reserve(count, len(with))
	m.reserve(1, len(s))
	return strings.Replace(s, old, with, count)
}

// pad fills a sign and a text to a width. align is <, >, ^, or = for between the two.
func (m *machine) pad(sign, s, fill string, align byte, width int) string {
	room := max(width-len(sign)-utf8.RuneCountInString(s), 0)
	m.reserve(1, len(s))
	m.reserve(room, len(fill))
	switch align {
	case '<':
		return sign + s + m.repeat(fill, room)
	case '^':
		return m.repeat(fill, room/2) + sign + s + m.repeat(fill, room-room/2)
	case '=':
		return sign + m.repeat(fill, room) + s
	}
	return m.repeat(fill, room) + sign + s
}

// window returns the part of s that a search's start and end leave, and where that starts, or -1.
func (m *machine) window(s string, a bound) (string, int) {
	if !a.given(2) && !a.given(3) {
		return s, 0
	}
	length := utf8.RuneCountInString(s)
	start := m.sliceIndex(a.values[2], length, 1, 0)
	stop := m.sliceIndex(a.values[3], length, 1, length)
	if start > stop || (a.given(2) && a.intOr(2, 0) > length) {
		return "", -1
	}
	return m.substring(s, start, stop), start
}

func addSearchMethods() {
	ends := map[string]func(s, part string) bool{"startswith": strings.HasPrefix, "endswith": strings.HasSuffix}
	for name, has := range ends {
		addTextMethod(name, "_ _ _? _?", func(m *machine, s string, a bound) Value {
			s, start := m.window(s, a)
			parts := a.values[1:2]
			if l, ok := a.values[1].(*List); ok && l.kind != plainList {
				parts = m.items(l)
			}
			return Bool(slices.ContainsFunc(parts, func(part Value) bool {
				m.scan(m.needText(part))
				return has(s, m.needText(part)) && start >= 0
			}))
		})
	}
	for _, name := range []string{"find", "rfind", "index", "rindex"} {
		index := strings.Index
		if strings.HasPrefix(name, "r") {
			index = strings.LastIndex
		}
		addTextMethod(name, "_ _ _? _?", func(m *machine, s string, a bound) Value {
			s, start := m.window(s, a)
			if i := index(s, a.text(1)); i >= 0 && start >= 0 {
				return Int(start + utf8.RuneCountInString(s[:i]))
			}
			if strings.HasSuffix(name, "index") {
				m.fail("the text has no such part")
			}
			return Int(-1)
		})
	}
	addTextMethod("count", "_ _ _? _?", func(m *machine, s string, a bound) Value {
		s, start := m.window(s, a)
		part := a.text(1)
		if start < 0 {
			return Int(0)
		}
		return Int(strings.Count(s, part))
	})
}
