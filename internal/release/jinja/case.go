package jinja

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"holdfast/internal/release/jinja/pyre"
	"holdfast/internal/release/jinja/syntax"
)

func isUpper(r rune) bool {
	return unicode.IsUpper(r) || (r >= utf8.RuneSelf && unicode.Is(unicode.Other_Uppercase, r))
}

func isLower(r rune) bool {
	return unicode.IsLower(r) || (r >= utf8.RuneSelf && unicode.Is(unicode.Other_Lowercase, r))
}

func isCased(r rune) bool { return isUpper(r) || isLower(r) || unicode.IsTitle(r) }

// recase gives each character the case that pick chooses, which is told the character before, or -1.
func (m *machine) recase(s string, pick func(before, r rune) int) string {
	m.spend(len(s) / 4)
	b := m.builder()
	before := rune(-1)
	for _, r := range m.needUTF8(s) {
		to := pick(before, r)
		before = r
		switch {
		case r == 'ß' && to == unicode.UpperCase:
			b.write("SS")
		case r == 'ß' && to == unicode.TitleCase:
			b.write("Ss")
		case r >= utf8.RuneSelf && hasSpecialCase(r, to):
			m.refuse("changing the case of a ligature, a dotted İ or some Greek letters")
		default:
			b.write(string(unicode.To(to, r)))
		}
	}
	return b.String()
}

// hasSpecialCase reports whether r changes into several characters, or by its place in a word.
func hasSpecialCase(r rune, to int) bool {
	if to == unicode.LowerCase {
		return r == 'İ' || r == 'Σ'
	}
	isGreek := r >= 0x1f50 && r <= 0x1ffc
	isLigature := r >= 0xfb00 && r <= 0xfb17
	return isGreek || isLigature || strings.ContainsRune("ŉǰΐΰևẖẗẘẙẚ", r)
}

func (m *machine) lower(s string) string {
	return m.recase(s, func(_, _ rune) int { return unicode.LowerCase })
}

func addCaseMethods() {
	add := func(name string, pick func(before, r rune) int) {
		addTextMethod(name, "_", func(m *machine, s string, _ bound) Value { return str(m.recase(s, pick)) })
	}
	add("lower", func(_, _ rune) int { return unicode.LowerCase })
	add("upper", func(_, _ rune) int { return unicode.UpperCase })
	add("capitalize", func(before, _ rune) int {
		if before < 0 {
			return unicode.TitleCase
		}
		return unicode.LowerCase
	})
	add("title", func(before, _ rune) int {
		if isCased(before) {
			return unicode.LowerCase
		}
		return unicode.TitleCase
	})
	add("swapcase", func(_, r rune) int {
		if isLower(r) {
			return unicode.UpperCase
		}
		return unicode.LowerCase
	})
	addTextMethod("casefold", "_", func(m *machine, s string, _ bound) Value { return str(m.lower(m.needASCII(s))) })
}

// addClassMethods adds the methods that ask what characters a text is made of.
func addClassMethods() {
	classes := map[string]func(rune) bool{
		"isalpha":     unicode.IsLetter,
		"isdecimal":   unicode.IsDigit,
		"isdigit":     unicode.IsDigit,
		"isnumeric":   unicode.IsDigit,
		"isspace":     syntax.IsSpace,
		"isprintable": unicode.IsPrint,
		"isalnum":     func(r rune) bool { return r != '_' && pyre.IsWord(r) },
		"isascii":     func(r rune) bool { return r < utf8.RuneSelf },
	}
	for name, holds := range classes {
		takesEmpty := name == "isascii" || name == "isprintable"
		takesOtherNumerals := name == "isdigit" || name == "isnumeric" // in Python, by tables that Go lacks
		addTextMethod(name, "_", func(m *machine, s string, _ bound) Value {
			m.spend(len(s) / 8)
			rest := strings.TrimLeftFunc(s, holds)
			r, _ := utf8.DecodeRuneInString(rest)
			if takesOtherNumerals && (unicode.IsNumber(r) || unicode.Is(unicode.Han, r)) {
				m.needASCII(rest)
			}
			return Bool(rest == "" && (s != "" || takesEmpty))
		})
	}
	addTextMethod("islower", "_", func(m *machine, s string, _ bound) Value { return m.allCased(s, isLower) })
	addTextMethod("isupper", "_", func(m *machine, s string, _ bound) Value { return m.allCased(s, isUpper) })
	addTextMethod("istitle", "_", func(m *machine, s string, _ bound) Value {
		m.spend(len(s) / 4)
		inWord := false
		for _, r := range s {
			if isCased(r) && isLower(r) != inWord {
				return Bool(false)
			}
			inWord = isCased(r)
		}
		return Bool(strings.ContainsFunc(s, isCased))
	})
	addTextMethod("isidentifier", "_", func(m *machine, s string, _ bound) Value {
		return Bool(s != "" && !unicode.IsDigit(rune(s[0])) && strings.TrimLeftFunc(m.needASCII(s), pyre.IsWord) == "")
	})
}

func (m *machine) needASCII(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		m.refuse("text that is not ASCII")
	}
	return s
}

func (m *machine) allCased(s string, wanted func(rune) bool) Bool {
	m.spend(len(s) / 4)
	isOtherCase := func(r rune) bool { return isCased(r) && !wanted(r) }
	return Bool(strings.ContainsFunc(s, wanted) && !strings.ContainsFunc(s, isOtherCase))
}
