package syntax

import (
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
func IsSpace(r rune) bool { return unicode.IsSpace(r) || (r >= 0x1c && r <= 0x1f) }

func trimLeft(s string) string {
	if s != "" && s[0] > ' ' && s[0] < utf8.RuneSelf {
		return s
	}
	return strings.TrimLeftFunc(s, IsSpace)
}

// lex appends the tokens of source.
func lex(tokens []token, source string, line int, options *Options) []token {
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
	l := lexer{Options: options, source: source, line: line, tokens: tokens}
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
	kinds := [...]tokenKind{tPrintStart, tComment, tTagStart}
	alike := starts[0][0] == starts[1][0] && starts[0][0] == starts[2][0]
	for ; at < len(rest); at++ {
		if alike { // as they are without a header, which makes long text quick
			skipped := strings.IndexByte(rest[at:], starts[0][0])
			if skipped < 0 {
				return len(rest), 0, kind
			}
			at += skipped
		}
		for i, start := range starts {
			if len(start) > length && strings.HasPrefix(rest[at:], start) {
				length = len(start)
				kind = kinds[i]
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
		startsLine := start > 0 || l.pos == 0 || l.source[l.pos-1] == '\n'
		if startsLine && trimLeft(text[start:]) == "" {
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
		}
		if isBlock {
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
		}
		if end > 0 && (inside[end-1] == '-' || inside[end-1] == '+') {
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
	search := l.rest()
	for l.rest() != "" {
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
	line := l.line
	open := 0
	for {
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
		l.skip(l.word(rest, l.RawStrings && kind == tPrintEnd))
	}
}

// word emits the token that s starts with, and returns its length.
func (l *lexer) word(s string, raw bool) int {
	first, _ := utf8.DecodeRuneInString(s)
	kind := tOperator
	n := 1
	switch {
	case first >= '0' && first <= '9':
		kind, n = number(s, l.source[l.pos-1] == '.')
		if n > 4000 {
			exceed(l.line, "a number passes the limit of 4,000 digits")
		}
	case first == '_' || unicode.IsLetter(first):
		kind = tName
		n = len(s) - len(strings.TrimLeftFunc(s, isNameChar))
	case first == '"' || first == '\'':
		n = quotedLength(s)
		if n == 0 {
			fail(l.line, "this quoted text is never closed")
		}
		text := strings.ReplaceAll(s[1:n-1], "\n", l.Newline)
		if !raw {
			text = unescape(text, l.line)
		} else if strings.ContainsRune(text, first) {
			refuse(l.line, "a quote after a backslash, in a variable,")
		}
		l.emit(tString, text)
		return n
	case startsWithLongOperator(s):
		n = 2
	case !strings.ContainsRune("+-/*%~[](){}><=.:|,;", first):
		fail(l.line, "unexpected character %q in a tag", first)
	}
	l.emit(kind, s[:n])
	return n
}

func isNameChar(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

func startsWithLongOperator(s string) bool {
	if len(s) < 2 {
		return false
	}
	switch s[:2] {
	case "//", "**", "==", "!=", "<=", ">=":
		return true
	}
	return false
}
