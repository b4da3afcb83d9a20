package jinja

import (
	"html"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/jinja/pyre"
	"holdfast/internal/jinja/syntax"
)

// soft makes text of v, and keeps the class of what is text already.
func (m *machine) soft(v Value) Value {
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
		filters.add(name, "_", func(m *machine, a bound) Value { return m.textMethod(name, m.soft(a.values[0])) })
	}
	filters.add("string", "_", func(m *machine, a bound) Value { return nativeStr(a.printed(0)) })
	filters.add("center", "_ width?", func(m *machine, a bound) Value { return m.textMethod("center", m.soft(a.values[0]), a.or(1, Int(80))) })
	filters.add("trim", "_ chars?", func(m *machine, a bound) Value { return m.textMethod("strip", m.soft(a.values[0]), a.or(1, None{})) })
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
			return m.percent(m.soft(a.values[0]), m.tuple(a.rest...))
		} else if len(a.rest) > 0 {
			m.fail("it takes values or keywords, but not both")
		}
		return m.percent(m.soft(a.values[0]), a.keywords)
	})
	filters.add("title", "_", func(m *machine, a bound) Value {
		return str(m.recase(a.printed(0), func(before, _ rune) int {
			return either(before < 0 || syntax.IsSpace(before) || strings.ContainsRune("-({[<", before), unicode.UpperCase, unicode.LowerCase)
		}))
	})
	filters.add("wordcount", "_", func(m *machine, a bound) Value {
		count := 0
		for range strings.FieldsFuncSeq(m.valid(a.printed(0)), func(r rune) bool { return !pyre.IsWord(r) }) {
			count++
		}
		return Int(count)
	})
	filters.add("indent", "_ width? first? blank?", indent)
	filters.add("truncate", "_ length? killwords? end? leeway?", truncate)
	filters.add("wordwrap", "_ width? break_long_words? wrapstring? break_on_hyphens?", wordwrap)
	filters.add("pprint", "_", pprint)
	filters.add("comment", "_ style? * newline? beginning? prefix? prefix_count? decoration? postfix? postfix_count? end? **", comment)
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
	b, first, blank := m.builder(), a.flag(2), a.flag(3)
	for i, line := range m.lines(a.text(0)+"\n", false).Items {
		text := m.text(line)
		b.write(either(i > 0, "\n", ""), either(either(i == 0, first, blank || text != ""), margin, ""), text)
	}
	return like(a.values[0], str(b.String()))
}

func truncate(m *machine, a bound) Value {
	length, end, leeway := a.intOr(1, 255), a.or(3, str("...")), 5
	if a.given(4) {
		leeway = a.intOr(4, 0)
	}
	if length < m.length(end) || leeway < 0 {
		m.fail("the length is shorter than the end, or the leeway is negative")
	} else if m.length(a.values[0]) <= length+leeway {
		return a.values[0]
	}
	kept := m.slice(a.values[0], None{}, Int(length-m.length(end)), None{})
	if !a.flag(2) {
		if i := strings.LastIndexByte(m.needText(kept), ' '); i >= 0 {
			kept = like(kept, str(m.text(kept)[:i]))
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
		beginning, decoration, end = "/*", " * ", " */"
	case "xml":
		beginning, decoration, end = "<!--", " - ", "-->"
	default:
		m.fail("the style must be plain, c, cblock, erlang or xml")
	}
	if len(a.rest) > 0 {
		m.fail("too many arguments")
	} else if is[markup](a.values[0]) {
		m.refuse("the result of escape, safe or tojson as a comment")
	}
	newline, decoration := a.textOr(2, "\n"), a.textOr(6, decoration)
	bare := strings.TrimRightFunc(decoration, syntax.IsSpace)
	b := m.builder()
	if v := a.or(3, str(beginning)); m.truth(v) {
		b.write(m.text(v), newline)
	}
	if v := a.or(4, str(bare)); m.truth(v) {
		b.write(m.repeat(either(m.text(v) == newline, "", m.text(v))+newline, m.needInt(m.needWhole(a.or(5, Int(1))))))
	}
	b.write(m.replace(decoration+m.replace(a.text(0), newline, newline+decoration, -1), decoration+newline, bare+newline, -1))
	if count := a.intOr(8, 1); count > 0 {
		b.write(m.repeat(newline+a.textOr(7, bare), count))
	}
	if v := a.or(9, str(end)); m.truth(v) {
		b.write(newline, m.text(v))
	}
	return str(b.String())
}

func addMarkupFilters() {
	filters.add("escape e", "_", func(m *machine, a bound) Value { return m.escapeHTML(a.values[0]) })
	filters.add("forceescape", "_", func(m *machine, a bound) Value { return m.escapeHTML(str(a.printed(0))) })
	filters.add("safe", "_", func(_ *machine, a bound) Value { return markup(a.printed(0)) })
	filters.add("urlize", "_ trim_url_limit? nofollow? target? rel?", urlize)
	filters.add("striptags", "_", func(m *machine, a bound) Value {
		text := m.substitute(m.pattern(`(?s)<!--.*?-->`, 0), a.printed(0), "")
		text = m.substitute(m.pattern(`(?s)<.*?>`, 0), text, "")
		text = m.text(m.join(m.items(m.textMethod("split", str(text))), " ", m.text))
		if m.search(m.pattern(`&#(?!(?:3[2-9]|[4-9]\d|1[01]\d);)`, 0), text).Next() {
			m.refuse("a numbered entity other than those from 32 to 119") // Python drops some that Go keeps
		}
		return m.str(html.UnescapeString(text))
	})
	filters.add("xmlattr", "_ autospace?", func(m *machine, a bound) Value {
		b := m.builder()
		for key, value := range m.needDict(a.values[0]).All() {
			if m.spend(1); is[None](value) || is[*undefined](value) {
				continue
			} else if strings.ContainsAny(m.needText(key), " \t\n\r\f\v/>=") {
				m.fail("the name of an attribute holds white space, /, > or =")
			}
			b.write(" ", string(m.escapeHTML(key)), `="`, string(m.escapeHTML(value)), `"`)
		}
		return str(either(a.flagOrTrue(1), b.String(), strings.TrimPrefix(b.String(), " ")))
	})
}

const (
	webAddress = `(?i)^(?:(?:https?://|www\.)(?:[\w%-]+\.)*(?:[a-z]{2,63}|xn--[\w%]{2,59})` +
		`|(?:[\w%-]{2,63}\.)+(?:com|net|int|edu|gov|org|info|mil)` +
		`|https?://(?:\d{1,3}(?:\.\d{1,3}){3}|\[(?:[\da-f]{0,4}:){2}(?:[\da-f]{0,4}:?){1,6}\]))(?::\d{1,5})?(?:[/?#]\S*)?$`
	mailAddress = `^\S+@\w[\w.-]*\.\w+$`
)

func urlize(m *machine, a bound) Value {
	rel := []string{"noopener"}
	if a.flag(2) {
		rel = append(rel, "nofollow")
	}
	if a.flag(4) {
		m.reserve(len(a.text(4)), slotBytes)
		rel = append(rel, strings.FieldsFunc(a.text(4), syntax.IsSpace)...)
	}
	slices.Sort(rel)
	attributes := ` rel="` + string(m.escapeHTML(str(strings.Join(slices.Compact(rel), " ")))) + `"`
	if a.flag(3) {
		attributes += ` target="` + string(m.escapeHTML(a.values[3])) + `"`
	}
	matches := func(pattern, s string) bool { return m.search(m.pattern(pattern, 0), s).AtStart(false) }
	b := m.builder()
	for words := m.search(m.pattern(`(\s*)((?:[(<]|&lt;)*)(\S*?)((?:[)>.,]|&gt;)*)(?!\S)`, 0), string(m.escapeHTML(a.values[0]))); words.Next(); {
		space, _ := words.Group(1)
		head, _ := words.Group(2)
		word, _ := words.Group(3)
		tail, _ := words.Group(4)
		// A bracket that closes one inside the address belongs to it.
		for _, pair := range [][2]string{{"(", ")"}, {"<", ">"}, {"&lt;", "&gt;"}} {
			if opened := strings.Count(word, pair[0]); opened > strings.Count(word, pair[1]) {
				for range min(opened, strings.Count(tail, pair[1])) {
					end := strings.Index(tail, pair[1]) + len(pair[1])
					m.scan(word)
					word, tail = word+tail[:end], tail[end:]
				}
			}
		}
		b.write(space, head)
		switch mail, isMailto := strings.CutPrefix(word, "mailto:"); {
		case matches(webAddress, word):
			shown := word
			if a.given(1) && m.length(str(word)) > a.intOr(1, 0) {
				shown = m.text(m.slice(str(word), None{}, a.values[1], None{})) + "..."
			}
			b.write(`<a href="`, either(matches(`https?://`, word), "", "https://"), word, `"`, attributes, ">", shown, "</a>")
		case (isMailto || !strings.HasPrefix(word, "www.") && !strings.Contains(word, ":")) && matches(mailAddress, mail):
			b.write(`<a href="mailto:`, mail, `">`, mail, "</a>")
		default:
			b.write(word)
		}
		b.write(tail)
	}
	return str(b.String())
}
