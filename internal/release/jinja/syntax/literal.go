package syntax

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// digits returns where the digits from s[i] on end. One underscore may stand between two of them.
func digits(s string, i int, set string) int {
	is := func(i int) bool { return i < len(s) && strings.IndexByte(set, s[i]) >= 0 }
	for is(i) {
		i++
		if i < len(s) && s[i] == '_' && is(i+1) {
			i++
		}
	}
	return i
}

// number measures the number that s starts with. After a dot it is an index, as in rows.0.1.
func number(s string, afterDot bool) (tokenKind, int) {
	const decimal = "0123456789"
	whole := digits(s, 0, decimal)
	end := whole
	if strings.HasPrefix(s[end:], ".") && digits(s, end+1, decimal) > end+1 {
		end = digits(s, end+1, decimal)
	}
	if end < len(s) && s[end]|0x20 == 'e' {
		_, exponent := cutSign(s[end+1:])
		if n := digits(exponent, 0, decimal); n > 0 {
			end = len(s) - len(exponent) + n
		}
	}
	switch {
	case end > whole && !afterDot:
		return tFloat, end
	case s[0] != '0':
		return tInteger, whole
	case len(s) > 2:
		var set string
		switch s[1] | 0x20 {
		case 'b':
			set = "01"
		case 'o':
			set = "01234567"
		case 'x':
			set = decimal + "abcdefABCDEF"
		}
		start := len(s) - len(strings.TrimPrefix(s[2:], "_"))
		if end := digits(s, start, set); end > start {
			return tInteger, end
		}
	}
	return tInteger, digits(s, 0, "0")
}

// quotedLength measures the quoted text that s starts with, or returns 0.
func quotedLength(s string) int {
	if s == "" || (s[0] != '"' && s[0] != '\'') {
		return 0
	}
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case s[0]:
			return i + 1
		}
	}
	return 0
}

// unescape reads Python's backslash escapes. One that Python does not know keeps its backslash.
func unescape(s string, line int) string { return readEscapes(s, line, Escape) }

// PythonText reads what stands between the quotes of a text in Python's own source.
func PythonText(quoted string) (text string, err *Error) {
	defer catch(&err)
	return readEscapes(quoted, 1, func(r rune) string { return `\` + string(r) }), nil
}

// readEscapes has wide spell a backslash together with a character beyond ASCII.
func readEscapes(s string, line int, wide func(rune) string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var b strings.Builder
	for {
		before, after, _ := strings.Cut(s, `\`)
		b.WriteString(before)
		if after == "" {
			return b.String()
		}
		c, size := utf8.DecodeRuneInString(after)
		s = after[size:]
		if i := strings.IndexRune(`\'"abfnrtv`, c); i >= 0 {
			b.WriteByte("\\'\"\a\b\f\n\r\t\v"[i])
			continue
		}
		switch {
		case c == '\n':
			// The line goes on.
		case c >= '0' && c <= '7':
			head := after[:min(3, len(after))]
			n := len(head) - len(strings.TrimLeft(head, "01234567"))
			code, _ := strconv.ParseInt(head[:n], 8, 32)
			b.WriteRune(rune(code))
			s = after[n:]
		case c == 'x' || c == 'u' || c == 'U':
			n := 2 << strings.IndexRune("xuU", c)
			code, err := strconv.ParseUint(s[:min(n, len(s))], 16, 31)
			if err != nil || len(s) < n || code > unicode.MaxRune {
				fail(line, `\%c in quoted text needs %d hexadecimal digits`, c, n)
			}
			if !utf8.ValidRune(rune(code)) {
				refuse(line, "a surrogate in quoted text")
			}
			b.WriteRune(rune(code))
			s = s[n:]
		case c == 'N':
			refuse(line, `\N{...} in quoted text`)
		case c >= utf8.RuneSelf:
			// Jinja first spells such a character as an escape, whose backslash this one then escapes.
			b.WriteString(wide(c))
		default:
			b.WriteByte('\\')
			b.WriteRune(c)
		}
	}
}

// Escape spells a character by its number, as Python does.
func Escape(r rune) string {
	switch {
	case r < 0x100:
		return fmt.Sprintf(`\x%02x`, r)
	case r < 0x10000:
		return fmt.Sprintf(`\u%04x`, r)
	}
	return fmt.Sprintf(`\U%08x`, r)
}
