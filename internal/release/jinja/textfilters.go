package jinja

import (
	"strings"
	"unicode"

	"holdfast/internal/release/jinja/pyre"
	"holdfast/internal/release/jinja/syntax"
)

// softText makes text of v, and keeps the class of what is text already.
func (m *machine) softText(v Value) Value {
	if isText(v) {
		return v
	}
	return str(m.text(v))
}

// textMethod calls a method of the first value.
func (m *machine) textMethod(name string, values ...Value) Value {
	method := textMethods[name]
	return method.run(m, m.bind(method.params, arguments{values: values}))
}

func addTextFilters() {
	for _, name := range []string{"upper", "lower", "capitalize"} {
		filters.add(name, "_", func(m *machine, a bound) Value { return m.textMethod(name, m.softText(a.values[0])) })
	}
	filters.add("string", "_", func(m *machine, a bound) Value { return nativeStr(a.printed(0)) })
	filters.add("center", "_ width?", func(m *machine, a bound) Value {
		return m.textMethod("center", m.softText(a.values[0]), a.or(1, Int(80)))
	})
	filters.add("trim", "_ chars?", func(m *machine, a bound) Value {
		return m.textMethod("strip", m.softText(a.values[0]), a.or(1, None{}))
	})
	filters.add("split", "_ sep? maxsplit?", func(m *machine, a bound) Value {
		return m.textMethod("split", str(a.text(0)), a.or(1, None{}), a.or(2, Int(-1)))
	})
	filters.add("replace", "_ old new count?", func(m *machine, a bound) Value {
		limit := -1
		if a.given(3) {
			limit = a.intOr(3, -1)
		}
		return str(m.replace(a.printed(0), a.printed(1), a.printed(2), limit))
	})
	filters.add("format", "_ * **", func(m *machine, a bound) Value {
		if a.keywords == nil {
			return m.percent(m.softText(a.values[0]), m.tuple(a.rest...))
		}
		if len(a.rest) > 0 {
			m.fail("it takes values or keywords, but not both")
		}
		return m.percent(m.softText(a.values[0]), a.keywords)
	})
	filters.add("title", "_", func(m *machine, a bound) Value {
		return str(m.recase(a.printed(0), func(before, _ rune) int {
			startsWord := before < 0 || syntax.IsSpace(before) || strings.ContainsRune("-({[<", before)
			if startsWord {
				return unicode.UpperCase
			}
			return unicode.LowerCase
		}))
	})
	filters.add("wordcount", "_", func(m *machine, a bound) Value {
		count := 0
		for range strings.FieldsFuncSeq(m.needUTF8(a.printed(0)), func(r rune) bool { return !pyre.IsWord(r) }) {
			count++
		}
		return Int(count)
	})
	filters.add("indent", "_ width? first? blank?", indent)
	filters.add("truncate", "_ length? killwords? end? leeway?", truncate)
	filters.add("wordwrap", "_ width? break_long_words? wrapstring? break_on_hyphens?", wordwrap)
	filters.add("pprint", "_", pprint)
	const commentParams = "_ style? * newline? beginning? prefix? prefix_count? decoration? " +
		"postfix? postfix_count? end? **"
	filters.add("comment", commentParams, comment)
	addMarkupFilters()
}

func indent(m *machine, a bound) Value {
	margin, isText := asText(a.values[1])
	if !isText {
		margin = m.repeat(" ", a.intOr(1, 4))
	}
	if is[markup](a.values[1]) {
		m.refuse("the result of escape, safe or tojson as an indent")
	}
	b := m.builder()
	first := a.flag(2)
	blank := a.flag(3)
	for i, line := range m.lines(a.text(0)+"\n", false).Items {
		text := m.text(line)
		indented := first
		if i > 0 {
			b.write("\n")
			indented = blank || text != ""
		}
		if indented {
			b.write(margin)
		}
		b.write(text)
	}
	return withClassOf(a.values[0], str(b.String()))
}

func truncate(m *machine, a bound) Value {
	length := a.intOr(1, 255)
	end := a.or(3, str("..."))
	leeway := 5
	if a.given(4) {
		leeway = a.intOr(4, 0)
	}
	if length < m.length(end) || leeway < 0 {
		m.fail("the length is shorter than the end, or the leeway is negative")
	}
	if m.length(a.values[0]) <= length+leeway {
		return a.values[0]
	}
	kept := m.slice(a.values[0], None{}, Int(length-m.length(end)), None{})
	if !a.flag(2) {
		if i := strings.LastIndexByte(m.needText(kept), ' '); i >= 0 {
			kept = withClassOf(kept, str(m.text(kept)[:i]))
		}
	}
	return m.binary(kept, "+", end)
}

func comment(m *machine, a bound) Value {
	var beginning, decoration, end string
	switch a.textOr(1, "plain") {
	case "plain":
		decoration = "# "
	case "erlang":
		decoration = "% "
	case "c":
		decoration = "// "
	case "cblock":
		beginning = "/*"
		decoration = " * "
		end = " */"
	case "xml":
		beginning = "<!--"
		decoration = " - "
		end = "-->"
	default:
		m.fail("the style must be plain, c, cblock, erlang or xml")
	}
	if len(a.rest) > 0 {
		m.fail("too many arguments")
	}
	if is[markup](a.values[0]) {
		m.refuse("the result of escape, safe or tojson as a comment")
	}
	newline := a.textOr(2, "\n")
	decoration = a.textOr(6, decoration)
	bare := strings.TrimRightFunc(decoration, syntax.IsSpace)
	b := m.builder()
	if v := a.or(3, str(beginning)); m.truth(v) {
		b.write(m.text(v), newline)
	}
	if v := a.or(4, str(bare)); m.truth(v) {
		line := m.text(v)
		if line != newline {
			line += newline
		}
		count := m.needInt(m.needAnyInt(a.or(5, Int(1))))
		b.write(m.repeat(line, count))
	}
	body := decoration + m.replace(a.text(0), newline, newline+decoration, -1)
	b.write(m.replace(body, decoration+newline, bare+newline, -1))
	if count := a.intOr(8, 1); count > 0 {
		b.write(m.repeat(newline+a.textOr(7, bare), count))
	}
	if v := a.or(9, str(end)); m.truth(v) {
		b.write(newline, m.text(v))
	}
	return str(b.String())
}
