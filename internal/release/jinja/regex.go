package jinja

import (
	"errors"
	"strings"

	"holdfast/internal/release/jinja/pyre"
)

type patternKey struct {
	text  string
	flags pyre.Flags
}

// pattern compiles a regular expression, once for each render.
func (m *machine) pattern(text string, flags pyre.Flags) *pyre.Regexp {
	m.scan(text)
	if re := m.patterns[patternKey{text, flags}]; re != nil {
		return re
	}
	re, err := pyre.Compile(m.needUTF8(text), flags, func(parts int) {
		m.spend(2 * parts)
		m.reserve(parts, entryBytes/2)
	})
	if feature, ok := errors.AsType[pyre.UnsupportedError](err); ok {
		m.refuse(string(feature) + " in a regular expression")
	}
	if errors.Is(err, pyre.ErrTooLarge) {
		m.exceed(err.Error())
	}
	if err != nil {
		m.fail("the regular expression is not valid: %w", err)
	}
	if m.patterns == nil {
		m.patterns = map[patternKey]*pyre.Regexp{}
	}
	m.patterns[patternKey{text, flags}] = re
	return re
}

func (m *machine) search(re *pyre.Regexp, text string) *pyre.Search {
	m.scan(text)
	return re.In(m.needUTF8(text), func(work, bytes int) {
		m.spend(1 + work/4)
		m.reserve(1, bytes)
	})
}

// regexp compiles the pattern that follows the input, with the flags that two others ask for.
func (a bound) regexp(ignoreCase, multiline int) *pyre.Regexp {
	pattern := a.textOr(1, "")
	var flags pyre.Flags
	if a.flag(ignoreCase) {
		flags |= pyre.IgnoreCase
	}
	if a.flag(multiline) {
		flags |= pyre.Multiline
	}
	return a.m.pattern(pattern, flags)
}

// substitute is Python's re.sub.
func (m *machine) substitute(re *pyre.Regexp, text, replacement string) string {
	m.reserve(strings.Count(replacement, `\`), itemBytes)
	parts, err := re.Replacement(replacement)
	if err != nil {
		m.fail("the replacement is not valid: %w", err)
	}
	b := m.builder()
	done := 0
	search := m.search(re, text)
	for search.Next() {
		start, end := search.Span()
		b.write(text[done:start])
		m.spend(len(parts))
		for _, part := range parts {
			b.write(part.Text)
			if part.Group >= 0 {
				group, _ := search.Group(part.Group)
				b.write(group)
			}
		}
		done = end
	}
	b.write(text[done:])
	return b.String()
}

func addRegexBuiltins() {
	filters.add("regex_replace", "_ pattern? replacement? ignorecase? multiline?", func(m *machine, a bound) Value {
		return str(m.substitute(a.regexp(3, 4), a.printed(0), a.textOr(2, "")))
	})
	filters.add("regex_search", "_ regex * ignorecase? multiline? **", regexSearch)
	filters.add("regex_findall", "_ regex multiline? ignorecase?", func(m *machine, a bound) Value {
		found := m.list(nil)
		search := m.search(a.regexp(3, 2), a.printed(0))
		first := min(1, search.Groups) // the whole match counts only if there is no other group
		for search.Next() {
			groups := m.tuple()
			for n := first; n <= search.Groups; n++ {
				text, _ := search.Group(n)
				m.push(groups, str(text))
			}
			if len(groups.Items) == 1 {
				m.push(found, groups.Items[0])
			} else {
				m.push(found, groups)
			}
		}
		return found
	})
	filters.add("regex_escape", "_ re_type?", func(m *machine, a bound) Value {
		special := "()[]{}?*+-|^$\\.&~# \t\n\r\v\f"
		if kind := a.textOr(1, "python"); kind == "posix_basic" {
			special = `[].^$*\`
		} else if kind != "python" {
			m.fail("re_type must be python or posix_basic")
		}
		b := m.builder()
		b.escaped(a.printed(0), func(r rune) string {
			if strings.ContainsRune(special, r) {
				return `\` + string(r)
			}
			return ""
		})
		return str(b.String())
	})
	for _, name := range []string{"match", "search"} {
		tests.add(name, "_ pattern? ignorecase? multiline?", func(m *machine, a bound) Value {
			return m.matches(a, name)
		})
	}
	tests.add("regex", "_ pattern? ignorecase? multiline? match_type?", func(m *machine, a bound) Value {
		return m.matches(a, a.textOr(4, "search"))
	})
}

func (m *machine) matches(a bound, how string) Bool {
	search := m.search(a.regexp(2, 3), a.printed(0))
	if how == "search" {
		return Bool(search.Next())
	}
	if how != "match" && how != "fullmatch" {
		m.refuse("a match_type other than search, match and fullmatch")
	}
	return Bool(search.AtStart(how == "fullmatch"))
}

func regexSearch(m *machine, a bound) Value {
	re := a.regexp(2, 3)
	numbers := m.each(a.rest, func(v Value) Value {
		reference := m.search(m.pattern(`\\g<(\S+)>|\\([0-9]+)`, 0), m.needText(v))
		if !reference.AtStart(false) {
			m.fail(`a group must be named as \1 or \g<name>`)
		}
		if name, ok := reference.Group(1); ok {
			if number := re.Names[name]; number > 0 {
				return Int(number)
			}
			return Int(re.Groups + 1) // which fails below, if there is a match
		}
		digits, _ := reference.Group(2)
		return m.needAnyInt(str(digits))
	})
	search := m.search(re, a.printed(0))
	if !search.Next() {
		return None{}
	}
	group := func(number Value) Value {
		if m.needInt(number) > re.Groups {
			m.fail("the regular expression has no such group")
		}
		text, ok := search.Group(m.needInt(number))
		return textOrNone(text, ok)
	}
	if len(a.rest) == 0 {
		return group(Int(0))
	}
	return m.each(numbers.Items, group)
}
