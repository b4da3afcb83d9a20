package jinja

import (
	"html"
	"slices"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

func addMarkupFilters() {
	filters.add("escape e", "_", func(m *machine, a bound) Value { return m.escapeHTML(a.values[0]) })
	filters.add("forceescape", "_", func(m *machine, a bound) Value { return m.escapeHTML(str(a.printed(0))) })
	filters.add("safe", "_", func(_ *machine, a bound) Value { return markup(a.printed(0)) })
	filters.add("urlize", "_ trim_url_limit? nofollow? target? rel?", urlize)
	filters.add("striptags", "_", func(m *machine, a bound) Value {
		text := m.substitute(m.pattern(`(?s)<!--.*?-->`, 0), a.printed(0), "")
		text = m.substitute(m.pattern(`(?s)<.*?>`, 0), text, "")
		words := m.items(m.textMethod("split", str(text)))
		text = m.text(m.join(words, " ", m.text))
		if m.search(m.pattern(`&#(?!(?:3[2-9]|[4-9]\d|1[01]\d);)`, 0), text).Next() {
			m.refuse("a numbered entity other than those from 32 to 119") // Python drops some that Go keeps
		}
		return m.str(html.UnescapeString(text))
	})
	filters.add("xmlattr", "_ autospace?", func(m *machine, a bound) Value {
		b := m.builder()
		for key, value := range m.needDict(a.values[0]).All() {
			m.spend(1)
			if is[None](value) || is[*undefined](value) {
				continue
			}
			if strings.ContainsAny(m.needText(key), " \t\n\r\f\v/>=") {
				m.fail("the name of an attribute holds white space, /, > or =")
			}
			b.write(" ", string(m.escapeHTML(key)), `="`, string(m.escapeHTML(value)), `"`)
		}
		if a.flagOrTrue(1) {
			return str(b.String())
		}
		return str(strings.TrimPrefix(b.String(), " "))
	})
}

const (
	webAddress = `(?i)^(?:(?:https?://|www\.)(?:[\w%-]+\.)*(?:[a-z]{2,63}|xn--[\w%]{2,59})` +
		`|(?:[\w%-]{2,63}\.)+(?:com|net|int|edu|gov|org|info|mil)` +
		`|https?://(?:\d{1,3}(?:\.\d{1,3}){3}|\[(?:[\da-f]{0,4}:){2}(?:[\da-f]{0,4}:?){1,6}\]))` +
		`(?::\d{1,5})?(?:[/?#]\S*)?$`
	mailAddress = `^\S+@\w[\w.-]*\.\w+$`
	// The groups of a word are the space before it, its opening marks, itself and its closing marks.
	punctuatedWord = `(\s*)((?:[(<]|&lt;)*)(\S*?)((?:[)>.,]|&gt;)*)(?!\S)`
)

// linkAttributes returns what urlize writes after the address of each link.
func (m *machine) linkAttributes(a bound) string {
	rel := []string{"noopener"}
	if a.flag(2) {
		rel = append(rel, "nofollow")
	}
	if a.flag(4) {
		m.reserve(len(a.text(4)), slotBytes)
		rel = append(rel, strings.FieldsFunc(a.text(4), syntax.IsSpace)...)
	}
	slices.Sort(rel)
	rel = slices.Compact(rel)
	attributes := ` rel="` + string(m.escapeHTML(str(strings.Join(rel, " ")))) + `"`
	if a.flag(3) {
		attributes += ` target="` + string(m.escapeHTML(a.values[3])) + `"`
	}
	return attributes
}

// closeBrackets moves from the tail to the word the brackets that close one inside the word.
func (m *machine) closeBrackets(word, tail string) (string, string) {
	for _, pair := range [][2]string{{"(", ")"}, {"<", ">"}, {"&lt;", "&gt;"}} {
		opening, closing := pair[0], pair[1]
		opened := strings.Count(word, opening)
		if opened <= strings.Count(word, closing) {
			continue
		}
		for range min(opened, strings.Count(tail, closing)) {
			end := strings.Index(tail, closing) + len(closing)
			m.scan(word)
			word += tail[:end]
			tail = tail[end:]
		}
	}
	return word, tail
}

func urlize(m *machine, a bound) Value {
	attributes := m.linkAttributes(a)
	matches := func(pattern, s string) bool { return m.search(m.pattern(pattern, 0), s).AtStart(false) }
	b := m.builder()
	words := m.search(m.pattern(punctuatedWord, 0), string(m.escapeHTML(a.values[0])))
	for words.Next() {
		space, _ := words.Group(1)
		head, _ := words.Group(2)
		word, _ := words.Group(3)
		tail, _ := words.Group(4)
		word, tail = m.closeBrackets(word, tail)
		b.write(space, head)
		mail, isMailto := strings.CutPrefix(word, "mailto:")
		mayBeMail := isMailto || (!strings.HasPrefix(word, "www.") && !strings.Contains(word, ":"))
		switch {
		case matches(webAddress, word):
			shown := word
			if a.given(1) && m.length(str(word)) > a.intOr(1, 0) {
				shown = m.text(m.slice(str(word), None{}, a.values[1], None{})) + "..."
			}
			address := word
			if !matches(`https?://`, word) {
				address = "https://" + word
			}
			b.write(`<a href="`, address, `"`, attributes, ">", shown, "</a>")
		case mayBeMail && matches(mailAddress, mail):
			b.write(`<a href="mailto:`, mail, `">`, mail, "</a>")
		default:
			b.write(word)
		}
		b.write(tail)
	}
	return str(b.String())
}

// escapeHTML is the escape filter.
func (m *machine) escapeHTML(v Value) markup {
	if safe, ok := v.(markup); ok {
		return safe
	}
	b := m.builder()
	b.escaped(m.text(v), func(r rune) string {
		if i := strings.IndexRune(`&<>'"`, r); i >= 0 {
			return [...]string{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"}[i]
		}
		return ""
	})
	return markup(b.String())
}

// withClassOf gives a text the class that a method of v returns.
func withClassOf(v, text Value) Value {
	if s, ok := text.(str); ok && is[markup](v) {
		return markup(s)
	}
	return text
}
