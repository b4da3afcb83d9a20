package jinja

import (
	"cmp"
	"strings"
	"unicode/utf8"
)

// A formatter is one call of the format method.
type formatter struct {
	m              *machine
	args           bound
	next           int
	manual, inTurn bool // a field has a number; a field has none
}

func (f *formatter) format(rest string, depth int) string {
	m := f.m
	b := m.builder()
	for {
		i := strings.IndexAny(rest, "{}")
		m.spend(4)
		if i < 0 {
			b.write(rest)
			return b.String()
		}
		b.write(rest[:i])
		rest = rest[i:]
		if len(rest) > 1 && rest[1] == rest[0] {
			b.write(rest[:1])
			rest = rest[2:]
			continue
		}
		end := closingBrace(rest)
		if end <= 0 || depth > 1 {
			m.fail("the format's braces do not match")
		}
		field, spec, _ := strings.Cut(rest[1:end], ":")
		field, conversion, converts := strings.Cut(field, "!")
		v := f.field(field)
		if converts && (len(conversion) != 1 || !strings.Contains("sra", conversion)) {
			m.fail("the format has a conversion other than !s, !r and !a")
		}
		if converts {
			v = str(m.convert(v, conversion[0]))
		}
		b.write(m.formatValue(v, f.format(spec, depth+1)))
		rest = rest[end+1:]
	}
}

// closingBrace returns the index of the first } in s that leaves no { open, or -1. s starts with a brace.
func closingBrace(s string) int {
	open := 0
	for i := range len(s) {
		switch s[i] {
		case '{':
			open++
		case '}':
			open--
		}
		if open <= 0 {
			return i
		}
	}
	return -1
}

// field returns the value that a field such as 0[name] stands for.
func (f *formatter) field(path string) Value {
	m := f.m
	end := strings.IndexAny(path+".", ".[")
	v := f.argument(path[:end])
	path = path[end:]
	for v != nil && path != "" {
		key, after, found := strings.Cut(path[1:], "]")
		m.spend(1)
		if path[0] != '[' || !found {
			m.refuse("an attribute in a format's field")
		}
		if i, rest := cutNumber(key); i >= 0 && rest == "" {
			v = m.item(v, Int(i))
		} else {
			v = m.item(v, str(key))
		}
		path = after
	}
	if v == nil {
		m.fail("the format has a field with no value")
	}
	return v
}

// argument returns the argument with a name or a number or, for the empty name, the next one. It may return nil.
func (f *formatter) argument(name string) Value {
	i, rest := cutNumber(name)
	isKeyword := rest != ""
	if name == "" {
		i = f.next
		f.next++
		f.inTurn = true
	} else if !isKeyword {
		f.manual = true
	}
	if f.manual && f.inTurn {
		f.m.fail("the format numbers only some of its fields")
	}
	if isKeyword && f.args.keywords != nil {
		return f.args.keywords.named(name)
	}
	if !isKeyword && i < len(f.args.rest) {
		return f.args.rest[i]
	}
	return nil
}

// formatValue is Python's format function.
func (m *machine) formatValue(v Value, spec string) string {
	if spec == "" {
		return m.text(v)
	}
	if is[*date](v) {
		m.refuse("formatting a date")
	}
	l := m.specLayout(spec, isNumber(v))
	n, isInt := asBig(v)
	switch {
	case isText(v) && l.suitsText():
		return m.formatText(l, m.text(v))
	case isInt && l.suitsInt():
		return m.formatInt(l, n)
	case isNumber(v) && l.suitsFloat(isInt):
		return m.formatFloat(l, m.needFloat(v))
	}
	m.needDefined(v)
	panic(m.failure("the format does not suit a %s", v.typeName()))
}

// verbIn reports whether the layout has one of the verbs, or none at all.
func (l layout) verbIn(verbs string) bool {
	return l.verb == 0 || strings.IndexByte(verbs, l.verb) >= 0
}

func (l layout) suitsText() bool {
	forNumbers := l.align == '=' || l.alternate || l.group != "" || l.sign != ""
	return l.verbIn("s") && !forNumbers
}

func (l layout) suitsInt() bool {
	if l.precision >= 0 {
		return false
	}
	switch l.group {
	case ",":
		return l.verbIn("d")
	case "_":
		return l.verbIn("bdoxX")
	}
	return l.verbIn("bcdnoxX")
}

// suitsFloat reports whether a number can be written as a float. An integer needs a verb that is only for floats.
func (l layout) suitsFloat(isInt bool) bool {
	switch l.verb {
	case 0:
		return !isInt
	case 'n':
		return !isInt && l.group == ""
	}
	return l.verbIn("eEfFgG%")
}

func (m *machine) specLayout(spec string, number bool) layout {
	take := func(set string) string {
		if spec == "" || strings.IndexByte(set, spec[0]) < 0 {
			return ""
		}
		taken := spec[:1]
		spec = spec[1:]
		return taken
	}
	l := layout{precision: -1}
	if _, size := utf8.DecodeRuneInString(spec); size < len(spec) && strings.IndexByte("<>=^", spec[size]) >= 0 {
		l.fill = spec[:size]
		spec = spec[size:]
	}
	align := take("<>=^")
	l.sign = take("+- ")
	if number && l.sign == "-" {
		l.sign = ""
	}
	l.alternate = take("#") != ""
	if l.fill == "" {
		l.fill = cmp.Or(take("0"), " ")
	}
	switch {
	case align != "":
		l.align = align[0]
	case !number:
		l.align = '<'
	case l.fill == "0":
		l.align = '='
	default:
		l.align = '>'
	}
	l.width, spec = cutNumber(spec)
	l.group = take(",_")
	hasPoint := take(".") != ""
	if hasPoint {
		l.precision, spec = cutNumber(spec)
	}
	if len(spec) > 1 || (hasPoint && l.precision < 0) {
		m.fail("the format has a field that is not valid")
	}
	if spec != "" {
		l.verb = spec[0]
	}
	return l
}
