package jinja

import (
	"slices"
	"strings"
	"unicode/utf8"

	"holdfast/internal/release/jinja/syntax"
)

func (a bound) separator(i int) string {
	if a.text(i) == "" {
		a.m.fail("the separator is empty")
	}
	return a.text(i)
}

// cutFirst splits s at its first separator. The empty one stands for white space.
func cutFirst(s, separator string) (before, after string, found bool) {
	if separator != "" {
		return strings.Cut(s, separator)
	}
	i := strings.IndexFunc(s, syntax.IsSpace)
	if i < 0 {
		return s, "", false
	}
	return s[:i], strings.TrimLeftFunc(s[i:], syntax.IsSpace), true
}

// cutLast is cutFirst for the last separator. If there is none, all of s comes after it.
func cutLast(s, separator string) (before, after string, found bool) {
	if separator != "" {
		i := strings.LastIndex(s, separator)
		if i < 0 {
			return "", s, false
		}
		return s[:i], s[i+len(separator):], true
	}
	i := strings.LastIndexFunc(s, syntax.IsSpace)
	if i < 0 {
		return "", s, false
	}
	return strings.TrimRightFunc(s[:i], syntax.IsSpace), strings.TrimLeftFunc(s[i:], syntax.IsSpace), true
}

// split is Python's split or, from the end, its rsplit.
func (m *machine) split(s string, a bound, fromEnd bool) *List {
	parts := m.list(nil)
	separator := ""
	switch {
	case a.given(1):
		separator = a.separator(1)
	case fromEnd:
		s = strings.TrimRightFunc(s, syntax.IsSpace)
	default:
		s = strings.TrimLeftFunc(s, syntax.IsSpace)
	}
	cutsLeft := a.intOr(2, -1) // a negative number never reaches zero
	more := true
	for more && (s != "" || separator != "") {
		var part string
		switch {
		case cutsLeft == 0:
			part = s
			more = false
		case fromEnd:
			s, part, more = cutLast(s, separator)
		default:
			part, s, more = cutFirst(s, separator)
		}
		cutsLeft--
		m.spend(1)
		m.push(parts, str(part))
	}
	if fromEnd {
		slices.Reverse(parts.Items)
	}
	return parts
}

func addSplitMethods() {
	addTextMethod("split", "_ sep? maxsplit?", func(m *machine, s string, a bound) Value {
		return m.split(s, a, false)
	})
	addTextMethod("rsplit", "_ sep? maxsplit?", func(m *machine, s string, a bound) Value {
		return m.split(s, a, true)
	})
	addPartition := func(name string, cut func(s, separator string) (before, after string, found bool)) {
		addTextMethod(name, "_ _", func(m *machine, s string, a bound) Value {
			separator := a.separator(1)
			before, after, found := cut(s, separator)
			if !found {
				separator = ""
			}
			return m.tuple(str(before), str(separator), str(after))
		})
	}
	addPartition("partition", cutFirst)
	addPartition("rpartition", cutLast)
	addTextMethod("splitlines", "_ keepends?", func(m *machine, s string, a bound) Value {
		return m.lines(s, a.intOr(1, 0) != 0)
	})
}

// lines is Python's splitlines.
func (m *machine) lines(s string, keepEnds bool) *List {
	m.scan(s)
	lines := m.list(nil)
	for s != "" {
		end := strings.IndexFunc(s, endsLine)
		if end < 0 {
			end = len(s)
		}
		_, size := utf8.DecodeRuneInString(s[end:])
		next := end + size
		if strings.HasPrefix(s[end:], "\r\n") {
			next++
		}
		if keepEnds {
			end = next
		}
		m.spend(1)
		m.push(lines, str(s[:end]))
		s = s[next:]
	}
	return lines
}

func endsLine(r rune) bool {
	switch r {
	case '\n', '\v', '\f', '\r', 0x1c, 0x1d, 0x1e, 0x85, 0x2028, 0x2029:
		return true
	}
	return false
}
