package jinja

import (
	"slices"
	"strings"
	"unicode/utf8"

	"holdfast/internal/jinja/syntax"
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
				l.Items[i] = like(a.values[0], item)
			}
		}
		return like(a.values[0], result)
	})
}

func addTextMethods() {
	textMethods.lacks("encode format_map maketrans translate")
	addCaseMethods()
	addSearchMethods()
	addSplitMethods()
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
	for name, align := range map[string]byte{"ljust": '<', "rjust": '>', "center": '^'} {
		addTextMethod(name, "_ _ _?", func(m *machine, s string, a bound) Value {
			width, fill := a.intOr(1, 0), a.textOr(2, " ")
			if utf8.RuneCountInString(fill) != 1 {
				m.fail("the fill must be one character")
			}
			// An odd width puts the odd space on the left, which format's ^ never does.
			if room := width - utf8.RuneCountInString(s); align == '^' && room > 0 && room&width&1 == 1 {
				s = fill + s
			}
			return str(m.pad("", s, fill, align, width))
		})
	}
	addTextMethod("zfill", "_ _", func(m *machine, s string, a bound) Value {
		n := either(strings.HasPrefix(s, "-") || strings.HasPrefix(s, "+"), 1, 0)
		return str(m.pad(s[:n], s[n:], "0", '=', a.intOr(1, 0)))
	})
	addTextMethod("removeprefix", "_ _", func(_ *machine, s string, a bound) Value { return str(strings.TrimPrefix(s, a.text(1))) })
	addTextMethod("removesuffix", "_ _", func(_ *machine, s string, a bound) Value { return str(strings.TrimSuffix(s, a.text(1))) })
	addTextMethod("replace", "_ _ _ _?", func(m *machine, s string, a bound) Value {
		return str(m.replace(s, a.text(1), a.text(2), a.intOr(3, -1)))
	})
	addTextMethod("join", "_ _", func(m *machine, s string, a bound) Value { return m.join(m.items(a.values[1]), s, m.needText) })
	addTextMethod("expandtabs", "_ tabsize?", func(m *machine, s string, a bound) Value {
		b, size, column := m.builder(), a.intOr(1, 8), 0
		for part := range strings.SplitAfterSeq(s, "\t") {
			m.spend(1)
			text, tab := strings.CutSuffix(part, "\t")
			start := strings.LastIndexAny(text, "\r\n") + 1
			column = either(start > 0, 0, column) + utf8.RuneCountInString(text[start:])
			if b.write(text); tab && size > 0 {
				b.write(m.repeat(" ", size-column%size))
				column = 0
			}
		}
		return str(b.String())
	})
	textMethods.add("format", "_ * **", func(m *machine, a bound) Value {
		m.plain(a.values[0])
		return str((&formatter{m: m, args: a}).format(a.text(0), 0))
	})
}

// plain refuses a markup as a format, which would escape what it is given.
func (m *machine) plain(format Value) {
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
	start, stop := m.bound(a.values[2], length, 1, 0), m.bound(a.values[3], length, 1, length)
	if start > stop || a.given(2) && a.intOr(2, 0) > length {
		return "", -1
	}
	return m.substring(s, start, stop), start
}

func addSearchMethods() {
	for name, has := range map[string]func(s, part string) bool{"startswith": strings.HasPrefix, "endswith": strings.HasSuffix} {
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
		addTextMethod(name, "_ _ _? _?", func(m *machine, s string, a bound) Value {
			s, start := m.window(s, a)
			if i := either(name[0] == 'r', strings.LastIndex, strings.Index)(s, a.text(1)); i >= 0 && start >= 0 {
				return Int(start + utf8.RuneCountInString(s[:i]))
			} else if strings.HasSuffix(name, "index") {
				m.fail("the text has no such part")
			}
			return Int(-1)
		})
	}
	addTextMethod("count", "_ _ _? _?", func(m *machine, s string, a bound) Value {
		s, start := m.window(s, a)
		return Int(either(start < 0, 0, strings.Count(s, a.text(1))))
	})
}

func (a bound) separator(i int) string {
	if a.text(i) == "" {
		a.m.fail("the separator is empty")
	}
	return a.text(i)
}

// cut splits s at its first or last separator. The empty one stands for white space.
func cut(s, separator string, last bool) (before, after string, found bool) {
	i := either(last, strings.LastIndex, strings.Index)(s, separator)
	if separator == "" {
		i = either(last, strings.LastIndexFunc, strings.IndexFunc)(s, syntax.IsSpace)
	}
	if i < 0 {
		return either(last, "", s), either(last, s, ""), false
	} else if separator == "" {
		return strings.TrimRightFunc(s[:i], syntax.IsSpace), strings.TrimLeftFunc(s[i:], syntax.IsSpace), true
	}
	return s[:i], s[i+len(separator):], true
}

func addSplitMethods() {
	for _, last := range []bool{false, true} {
		addTextMethod(either(last, "rsplit", "split"), "_ sep? maxsplit?", func(m *machine, s string, a bound) Value {
			parts, separator := m.list(nil), ""
			if a.given(1) {
				separator = a.separator(1)
			} else {
				s = either(last, strings.TrimRightFunc, strings.TrimLeftFunc)(s, syntax.IsSpace)
			}
			for left, more := a.intOr(2, -1), true; more && (s != "" || separator != ""); left-- {
				part := s
				if more = left != 0; more && last {
					s, part, more = cut(s, separator, last)
				} else if more {
					part, s, more = cut(s, separator, last)
				}
				m.spend(1)
				m.push(parts, str(part))
			}
			if last {
				slices.Reverse(parts.Items)
			}
			return parts
		})
		addTextMethod(either(last, "rpartition", "partition"), "_ _", func(m *machine, s string, a bound) Value {
			before, after, found := cut(s, a.separator(1), last)
			return m.tuple(str(before), str(either(found, a.text(1), "")), str(after))
		})
	}
	addTextMethod("splitlines", "_ keepends?", func(m *machine, s string, a bound) Value { return m.lines(s, a.intOr(1, 0) != 0) })
}

// lines is Python's splitlines.
func (m *machine) lines(s string, keepEnds bool) *List {
	m.scan(s)
	lines := m.list(nil)
	for s != "" {
		end := strings.IndexFunc(s, func(r rune) bool {
			return r >= '\n' && r <= '\r' || r >= 0x1c && r <= 0x1e || r == 0x85 || r == 0x2028 || r == 0x2029
		})
		if end < 0 {
			end = len(s)
		}
		_, size := utf8.DecodeRuneInString(s[end:])
		next := end + either(strings.HasPrefix(s[end:], "\r\n"), 2, size)
		m.spend(1)
		m.push(lines, str(s[:either(keepEnds, next, end)]))
		s = s[next:]
	}
	return lines
}
