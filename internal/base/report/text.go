package report

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable escapes the control characters in text from outside, other than
// newline and tab, so that it cannot drive a terminal.
func Printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// OneLine folds text into one printable line, for a marker, a log or a status.
func OneLine(text string) string { return Printable(strings.Join(strings.Fields(text), " ")) }

// Quote spells text as one word for sh, so that a next step can be pasted.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@%+=:,./_-"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Shorten returns text in at most limit bytes. It cuts out the middle, since a message
// begins with what failed, and a command's output ends with why.
func Shorten(text string, limit int) string {
	const gap = " ... "
	if len(text) <= limit {
		return text
	}
	head := limit / 3
	tail := limit - head - len(gap)
	return strings.ToValidUTF8(text[:head]+gap+text[len(text)-tail:], "")
}
