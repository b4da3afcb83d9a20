package jinja

import (
	"strings"
	"unicode/utf8"

	"holdfast/internal/release/jinja/syntax"
)

// Where Python's textwrap may end a line: around white space, and also after a hyphen or around a dash.
const (
	plainChunk  = `(?a)\s+|\S+`
	hyphenChunk = `(?a:\s+)|(?<=[\w!"'&.,?])-{2,}(?=\w)` +
		`|(?a:\S+?)(?:-(?:(?<=[^\d\W]{2}-)|(?<=[^\d\W]-[^\d\W]-))(?=[^\d\W]-?[^\d\W])` +
		`|(?=(?a:\s)|\Z)|(?<=[\w!"'&.,?])(?=-{2,}\w))`
)

// chunks returns every match of a pattern.
func (m *machine) chunks(pattern, s string) []string {
	var chunks []string
	search := m.search(m.pattern(pattern, 0), s)
	for search.Next() {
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
		m.refuseMarkup(a.values[3])
		separator = a.text(3)
	}
	pattern := plainChunk
	if a.or(4, Bool(true)) == Bool(true) { // here Python takes no other true value
		pattern = hyphenChunk
	}
	b := m.builder()
	for i, paragraph := range m.lines(a.text(0), false).Items {
		chunks := m.chunks(pattern, m.text(paragraph))
		lines := m.wrap(chunks, a.intOr(1, 79), a.flagOrTrue(2), a.flagOrTrue(4))
		for j, line := range lines {
			if i > 0 || j > 0 {
				b.write(separator)
			}
			b.write(line)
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
		m.spend(2)
		if lines != nil && blank(chunks[0]) {
			chunks = chunks[1:]
		}
		var line []string
		room := width
		for len(chunks) > 0 && m.length(str(chunks[0])) <= room {
			room -= utf8.RuneCountInString(chunks[0])
			line = append(line, chunks[0])
			chunks = chunks[1:]
		}
		long := len(chunks) > 0 && utf8.RuneCountInString(chunks[0]) > width
		if long && breakWords {
			part := m.substring(chunks[0], 0, room)
			if i := strings.LastIndexByte(part, '-'); atHyphens && i > 0 && strings.Trim(part[:i], "-") != "" {
				part = part[:i+1]
			}
			line = append(line, part)
			chunks[0] = chunks[0][len(part):]
		} else if long && line == nil {
			line = chunks[:1]
			chunks = chunks[1:]
		}
		if len(line) > 0 && blank(line[len(line)-1]) {
			line = line[:len(line)-1]
		}
		if len(line) > 0 {
			m.reserve(1, itemBytes)
			lines = append(lines, strings.Join(line, ""))
		}
	}
	if lines == nil {
		return []string{""}
	}
	return lines
}
