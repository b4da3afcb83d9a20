package yamlout

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

func isBreak(r rune) bool {
	switch r {
	case '\n', '\r', 0x85, 0x2028, 0x2029:
		return true
	}
	return false
}

func isPrintable(r rune) bool {
	if r < 0xa0 {
		return r == '\n' || (r >= ' ' && r <= '~')
	}
	return r <= 0xfffd && r != 0xfeff
}

// spacesAtBreaks reports whether a space stands right before a line break, and whether one stands right after.
func spacesAtBreaks(s string) (before, after bool) {
	last := rune(0)
	for _, r := range s {
		if last == ' ' && isBreak(r) {
			before = true
		}
		if isBreak(last) && r == ' ' {
			after = true
		}
		last = r
	}
	return before, after
}

// mayBePlain reports whether a printable text can go without quotes.
func mayBePlain(s string, inFlow bool) bool {
	padded := s + " "
	for _, start := range []string{"---", "...", "- ", "? "} {
		if strings.HasPrefix(padded, start) {
			return false
		}
	}
	if strings.Contains(" #,[]{}&*!|>'\"%@`", padded[:1]) {
		return false
	}
	if strings.HasSuffix(s, " ") || strings.ContainsFunc(s, isBreak) {
		return false
	}
	if strings.Contains(padded, ": ") || strings.Contains(s, " #") {
		return false
	}
	return !inFlow || !strings.ContainsAny(s, ",?[]{}:")
}

// quoteFor returns the character that starts a scalar, or 0.
func (w *writer) quoteFor(n *Node, at place) byte {
	spaceBefore, spaceAfter := spacesAtBreaks(n.Text)
	switch {
	case spaceBefore || w.Quote == '"' || strings.ContainsFunc(n.Text, func(r rune) bool { return !isPrintable(r) }):
		return '"'
	case w.Quote == '|':
		if at.inFlow || at.isKey || n.Text == "" || strings.HasSuffix(n.Text, " ") {
			return '"'
		}
		return '|'
	case spaceAfter:
		return '"'
	case w.Quote == 0 && n.Kind != Quoted && mayBePlain(n.Text, at.inFlow):
		return 0
	}
	return '\''
}

func (w *writer) scalar(n *Node, at place, indent int) {
	quote := w.quoteFor(n, at)
	if n.Kind == Word && quote != 0 {
		w.mark("!")
	}
	switch quote {
	case '|':
		w.literal(n.Text, indent)
	case 0:
		w.mark("")
		w.folded(n.Text, quote, indent, !at.isKey)
	default:
		w.mark(string(quote))
		w.folded(n.Text, quote, indent, !at.isKey)
		w.write(string(quote))
	}
}

// folded writes a text, and starts a new line in place of a space once the width is passed.
func (w *writer) folded(s string, quote byte, indent int, mayFold bool) {
	last := rune(0)
	for i, r := range s {
		char := s[i : i+utf8.RuneLen(r)]
		if isBreak(last) && !isBreak(r) && quote != '"' {
			w.newLine(indent)
		}
		switch {
		case mayFold && w.column > w.Width && foldsAt(s, i, quote):
			w.newLine(indent)
			if s[i+1] == ' ' {
				w.write(`\`)
			}
		case quote == '"' && needsEscape(r):
			w.write(escape(r))
		case r == '\n' && !isBreak(last):
			w.lineBreak("\n\n")
		case isBreak(r):
			w.lineBreak(char)
		case r == '\'' && quote == '\'':
			w.write("''")
		default:
			w.write(char)
		}
		last = r
	}
	if isBreak(last) && quote != '"' {
		w.newLine(indent)
	}
}

// foldsAt reports whether s[i] is a space that a new line can stand for.
func foldsAt(s string, i int, quote byte) bool {
	if s[i] != ' ' || i == 0 || i == len(s)-1 {
		return false
	}
	// Only double quotes can escape a second space, which would start the new line.
	return s[i-1] != ' ' && (s[i+1] != ' ' || quote == '"')
}

func needsEscape(r rune) bool { return !isPrintable(r) || isBreak(r) || r == '"' || r == '\\' }

func escape(r rune) string {
	for i, known := range []rune("\x00\a\b\t\n\v\f\r\x1b\"\\\u0085\u2028\u2029") {
		if r == known {
			return `\` + `0abtnvfre"\NLP`[i:i+1]
		}
	}
	switch {
	case r <= 0xff:
		return fmt.Sprintf(`\x%02X`, r)
	case r <= 0xffff:
		return fmt.Sprintf(`\u%04X`, r)
	}
	return fmt.Sprintf(`\U%08X`, r)
}

func (w *writer) literal(s string, indent int) {
	w.mark("|")
	if first, _ := utf8.DecodeRuneInString(s); first == ' ' || isBreak(first) {
		w.write(strconv.Itoa(w.Indent))
	}
	body := strings.TrimRightFunc(s, isBreak)
	keeps := body == "" || utf8.RuneCountInString(s[len(body):]) > 1
	if keeps {
		w.write("+")
	} else if body == s {
		w.write("-")
	}
	w.lineBreak("\n")
	for _, r := range s {
		if isBreak(r) {
			w.lineBreak(string(r))
			continue
		}
		if w.inMargin {
			w.newLine(indent)
		}
		w.write(string(r))
	}
	w.openEnded = keeps
}
