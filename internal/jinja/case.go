package jinja

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"holdfast/internal/jinja/pyre"
	"holdfast/internal/jinja/syntax"
)

func isUpper(r rune) bool {
	return unicode.IsUpper(r) || r >= utf8.RuneSelf && unicode.Is(unicode.Other_Uppercase, r)
}

func isLower(r rune) bool {
	return unicode.IsLower(r) || r >= utf8.RuneSelf && unicode.Is(unicode.Other_Lowercase, r)
}

func isCased(r rune) bool { return isUpper(r) || isLower(r) || unicode.IsTitle(r) }

// recase gives each character the case that pick chooses, which is told the character before, or -1.
func (m *machine) recase(s string, pick func(before, r rune) int) string {
	m.spend(len(s) / 4)
	b, before := m.builder(), rune(-1)
	for _, r := range m.valid(s) {
		to := pick(before, r)
		switch before = r; {
		case r == 'ß' && to != unicode.LowerCase:
			b.write(either(to == unicode.UpperCase, "SS", "Ss"))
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
	return strings.ContainsRune("ŉǰΐΰևẖẗẘẙẚ", r) || r >= 0x1f50 && r <= 0x1ffc || r >= 0xfb00 && r <= 0xfb17
}

func (m *machine) lower(s string) string {
	return m.recase(s, func(_, _ rune) int { return unicode.LowerCase })
}

func addCaseMethods() {
	for name, pick := range map[string]func(before, r rune) int{
		"lower":      func(_, _ rune) int { return unicode.LowerCase },
		"upper":      func(_, _ rune) int { return unicode.UpperCase },
		"capitalize": func(before, _ rune) int { return either(before < 0, unicode.TitleCase, unicode.LowerCase) },
		"title":      func(before, _ rune) int { return either(isCased(before), unicode.LowerCase, unicode.TitleCase) },
		"swapcase":   func(_, r rune) int { return either(isLower(r), unicode.UpperCase, unicode.LowerCase) },
	} {
		addTextMethod(name, "_", func(m *machine, s string, _ bound) Value { return str(m.recase(s, pick)) })
	}
	addTextMethod("casefold", "_", func(m *machine, s string, _ bound) Value { return str(m.lower(m.ascii(s))) })
	for name, holds := range map[string]func(rune) bool{
		"isalpha": unicode.IsLetter, "isdecimal": unicode.IsDigit, "isdigit": unicode.IsDigit, "isnumeric": unicode.IsDigit,
		"isspace": syntax.IsSpace, "isprintable": unicode.IsPrint,
		"isalnum": func(r rune) bool { return r != '_' && pyre.IsWord(r) },
		"isascii": func(r rune) bool { return r < utf8.RuneSelf },
	} {
		addTextMethod(name, "_", func(m *machine, s string, _ bound) Value {
			m.spend(len(s) / 8)
			rest := strings.TrimLeftFunc(s, holds)
			if r, _ := utf8.DecodeRuneInString(rest); (name == "isdigit" || name == "isnumeric") && (unicode.IsNumber(r) || unicode.Is(unicode.Han, r)) {
				m.ascii(rest)
			}
			return Bool(rest == "" && (s != "" || name == "isascii" || name == "isprintable"))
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
		return Bool(s != "" && !unicode.IsDigit(rune(s[0])) && strings.TrimLeftFunc(m.ascii(s), pyre.IsWord) == "")
	})
}

func (m *machine) ascii(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		m.refuse("text that is not ASCII")
	}
	return s
}

func (m *machine) allCased(s string, wanted func(rune) bool) Bool {
	m.spend(len(s) / 4)
	return Bool(strings.ContainsFunc(s, wanted) && !strings.ContainsFunc(s, func(r rune) bool { return isCased(r) && !wanted(r) }))
}
