package syntax

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tEOF tokenKind = iota
	tText
	tPrintStart
	tPrintEnd
	tTagStart
	tTagEnd
	tComment // only while lexing
	tName
	tString
	tInteger
	tFloat
	tOperator
)

type token struct {
	text string
	line int32
	kind tokenKind
}

type lexer struct {
	*Options
	source string
	pos    int
	line   int
	tokens []token
}

// IsSpace reports whether Python counts r as white space.
func IsSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

func trimLeft(s string) string { return strings.TrimLeftFunc(s, IsSpace) }

func lex(source string, line int, options *Options) []token {
	source = strings.ReplaceAll(strings.ReplaceAll(source, "\r\n", "\n"), "\r", "\n")
	if !utf8.ValidString(source) {
		for text := range strings.Lines(source) {
			if !utf8.ValidString(text) {
				fail(line, "not UTF-8 text")
			}
			line++
		}
	}
	if !options.KeepTrailingNewline {
		source = strings.TrimSuffix(source, "\n")
	}
	l := lexer{Options: options, source: source, line: line, tokens: make([]token, 0, min(8+len(source)/6, 1024))}
	for l.pos < len(source) {
		l.textAndTag()
	}
	l.emit(tEOF, "")
	return l.tokens
}

func (l *lexer) rest() string { return l.source[l.pos:] }

func (l *lexer) skip(n int) {
	l.line += strings.Count(l.source[l.pos:l.pos+n], "\n")
	l.pos += n
}

// skipTo moves on until only rest remains.
func (l *lexer) skipTo(rest string) { l.skip(len(l.rest()) - len(rest)) }

func (l *lexer) emit(kind tokenKind, text string) {
	if len(l.tokens) >= tokenLimit {
		exceed(l.line, "the template passes the limit of 500,000 tokens")
	}
	l.tokens = append(l.tokens, token{text, int32(l.line), kind})
}

// nextStart finds the next tag. Where two starts match, the longer one counts.
func (l *lexer) nextStart() (at, length int, kind tokenKind) {
	rest := l.rest()
	starts := [...]string{l.VariableStart, l.CommentStart, l.BlockStart}
	for ; at < len(rest); at++ {
		if c := rest[at]; c != starts[0][0] && c != starts[1][0] && c != starts[2][0] {
			continue
		}
		for i, start := range starts {
			if len(start) > length && strings.HasPrefix(rest[at:], start) {
				length, kind = len(start), [...]tokenKind{tPrintStart, tComment, tTagStart}[i]
			}
		}
		if length > 0 {
			break
		}
	}
	return at, length, kind
}

// cutSign removes the - or + that may follow the start of a tag.
func cutSign(s string) (sign byte, rest string) {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[0], s[1:]
	}
	return 0, s
}

// text emits the next n bytes, less the white space that the tag after them strips.
func (l *lexer) text(n int, sign byte, isBlock bool) {
	text := l.rest()[:n]
	if sign == '-' {
		text = strings.TrimRightFunc(text, IsSpace)
	} else if sign != '+' && isBlock && l.LstripBlocks {
		start := strings.LastIndexByte(text, '\n') + 1
		if (start > 0 || l.pos == 0 || l.source[l.pos-1] == '\n') && trimLeft(text[start:]) == "" {
			text = text[:start]
		}
	}
	if text != "" {
		l.emit(tText, strings.ReplaceAll(text, "\n", l.Newline))
	}
	l.skip(n)
}

// cutEnd removes the end of a tag from s, with the white space that it strips.
func (l *lexer) cutEnd(s, end string, isBlock bool) (string, bool) {
	if sign, signed := cutSign(s); sign != 0 && strings.HasPrefix(signed, end) {
		if sign == '-' {
			return trimLeft(signed[len(end):]), true
		} else if isBlock {
			return signed[len(end):], true
		}
	}
	rest, found := strings.CutPrefix(s, end)
	if found && isBlock && l.TrimBlocks {
		rest = strings.TrimPrefix(rest, "\n")
	}
	return rest, found
}

func (l *lexer) textAndTag() {
	at, length, kind := l.nextStart()
	sign, inside := cutSign(l.rest()[at+length:])
	l.text(at, sign, kind == tTagStart || kind == tComment)
	l.skipTo(inside)
	switch kind {
	case tComment:
		end := strings.Index(inside, l.CommentEnd)
		if end < 0 && inside != "" {
			fail(l.line, "this comment is never closed")
		} else if end > 0 && (inside[end-1] == '-' || inside[end-1] == '+') {
			end--
		}
		rest, _ := l.cutEnd(inside[max(end, 0):], l.CommentEnd, true)
		l.skipTo(rest)
	case tPrintStart:
		l.emit(kind, "")
		l.tag(l.VariableEnd, tPrintEnd)
	case tTagStart:
		if after, found := strings.CutPrefix(trimLeft(inside), "raw"); found {
			if rest, found := l.cutEnd(trimLeft(after), l.BlockEnd, false); found {
				l.skipTo(rest)
				l.raw()
				return
			}
		}
		l.emit(kind, "")
		l.tag(l.BlockEnd, tTagEnd)
	}
}

func (l *lexer) raw() {
	for search := l.rest(); l.rest() != ""; {
		at := strings.Index(search, l.BlockStart)
		if at < 0 {
			fail(l.line, "this raw tag has no endraw")
		}
		sign, inside := cutSign(search[at+len(l.BlockStart):])
		if after, found := strings.CutPrefix(trimLeft(inside), "endraw"); found {
			if rest, found := l.cutEnd(trimLeft(after), l.BlockEnd, true); found {
				l.text(len(l.rest())-len(search)+at, sign, true)
				l.skipTo(rest)
				return
			}
		}
		search = search[at+1:]
	}
}

// tag reads up to the end of a tag. Inside brackets, }} is two brackets.
func (l *lexer) tag(end string, kind tokenKind) {
	for line, open := l.line, 0; ; {
		rest := l.rest()
		if rest == "" {
			fail(line, "this tag is never closed")
		}
		if open <= 0 {
			if after, found := l.cutEnd(rest, end, kind == tTagEnd); found {
				l.emit(kind, "")
				l.skipTo(after)
				return
			}
		}
		if after := trimLeft(rest); len(after) < len(rest) {
			l.skipTo(after)
			continue
		}
		if strings.IndexByte("([{", rest[0]) >= 0 {
			open++
		} else if strings.IndexByte(")]}", rest[0]) >= 0 {
			open--
		}
		l.skip(l.word(rest))
	}
}

// word emits the token that s starts with, and returns its length.
func (l *lexer) word(s string) int {
	first, _ := utf8.DecodeRuneInString(s)
	kind, n := tOperator, 1
	switch {
	case first >= '0' && first <= '9':
		kind, n = number(s, l.source[l.pos-1] == '.')
		if n > 4000 {
			exceed(l.line, "a number passes the limit of 4,000 digits")
		}
	case first == '_' || unicode.IsLetter(first):
		kind = tName
		n = len(s) - len(strings.TrimLeftFunc(s, func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }))
	case first == '"' || first == '\'':
		if n = quotedLength(s); n == 0 {
			fail(l.line, "this quoted text is never closed")
		}
		l.emit(tString, unescape(strings.ReplaceAll(s[1:n-1], "\n", l.Newline), l.line))
		return n
	case len(s) > 1 && (s[:2] == "//" || s[:2] == "**" || s[1] == '=' && strings.IndexByte("=!<>", s[0]) >= 0):
		n = 2
	case !strings.ContainsRune("+-/*%~[](){}><=.:|,;", first):
		fail(l.line, "unexpected character %q in a tag", first)
	}
	l.emit(kind, s[:n])
	return n
}

// digits returns where the digits from s[i] on end. One underscore may stand between two of them.
func digits(s string, i int, set string) int {
	is := func(i int) bool { return i < len(s) && strings.IndexByte(set, s[i]) >= 0 }
	for is(i) {
		if i++; i < len(s) && s[i] == '_' && is(i+1) {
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
		set := map[byte]string{'b': "01", 'o': "01234567", 'x': decimal + "abcdefABCDEF"}[s[1]|0x20]
		start := len(s) - len(strings.TrimPrefix(s[2:], "_"))
		if end := digits(s, start, set); end > start {
			return tInteger, end
		}
	}
	return tInteger, digits(s, 0, "0")
}

// quotedLength measures the quoted text that s starts with, or returns 0.
func quotedLength(s string) int {
	for i := 1; i < len(s) && (s[0] == '"' || s[0] == '\''); i++ {
		if s[i] == '\\' {
			i++
		} else if s[i] == s[0] {
			return i + 1
		}
	}
	return 0
}

// unescape reads Python's backslash escapes. One that Python does not know keeps its backslash.
func unescape(s string, line int) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var b strings.Builder
	for {
		before, after, _ := strings.Cut(s, `\`)
		if b.WriteString(before); after == "" {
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
			} else if !utf8.ValidRune(rune(code)) {
				refuse(line, "a surrogate in quoted text")
			}
			b.WriteRune(rune(code))
			s = s[n:]
		case c == 'N':
			refuse(line, `\N{...} in quoted text`)
		case c >= utf8.RuneSelf:
			// Jinja first spells such a character as an escape, whose backslash this one then escapes.
			b.WriteString(Escape(c))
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
