package jinja

import (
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
	m, b := f.m, f.m.builder()
	for {
		i := strings.IndexAny(rest, "{}")
		if m.spend(4); i < 0 {
			b.write(rest)
			return b.String()
		}
		b.write(rest[:i])
		if rest = rest[i:]; len(rest) > 1 && rest[1] == rest[0] {
			b.write(rest[:1])
			rest = rest[2:]
			continue
		}
		open := 0
		end := strings.IndexFunc(rest, func(r rune) bool {
			open += either(r == '{', 1, either(r == '}', -1, 0))
			return open <= 0
		})
		if end <= 0 || depth > 1 {
			m.fail("the format's braces do not match")
		}
		field, spec, _ := strings.Cut(rest[1:end], ":")
		field, conversion, converts := strings.Cut(field, "!")
		v := f.field(field)
		if converts && (len(conversion) != 1 || !strings.Contains("sra", conversion)) {
			m.fail("the format has a conversion other than !s, !r and !a")
		} else if converts {
			v = str(m.convert(v, conversion[0]))
		}
		b.write(m.formatValue(v, f.format(spec, depth+1)))
		rest = rest[end+1:]
	}
}

func (f *formatter) field(path string) Value {
	m := f.m
	end := strings.IndexAny(path+".", ".[")
	name, path := path[:end], path[end:]
	var v Value
	i, rest := cutNumber(name)
	if name == "" {
		i, f.inTurn = f.next, true
		f.next++
	}
	if f.manual = f.manual || name != "" && rest == ""; f.manual && f.inTurn {
		m.fail("the format numbers only some of its fields")
	} else if rest == "" && i < len(f.args.rest) {
		v = f.args.rest[i]
	} else if rest != "" && f.args.keywords != nil {
		v = f.args.keywords.named(name)
	}
	for v != nil && path != "" {
		key, after, found := strings.Cut(path[1:], "]")
		if m.spend(1); path[0] != '[' || !found {
			m.refuse("an attribute in a format's field")
		} else if i, rest := cutNumber(key); i >= 0 && rest == "" {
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

// formatValue is Python's format function.
func (m *machine) formatValue(v Value, spec string) string {
	if spec == "" {
		return m.text(v)
	} else if is[*date](v) {
		m.refuse("formatting a date")
	}
	l := m.specLayout(spec, isNumber(v))
	verbIn := func(verbs string) bool { return l.verb == 0 || strings.IndexByte(verbs, l.verb) >= 0 }
	n, isInt := asBig(v)
	switch {
	case isText(v) && verbIn("s") && l.align != '=' && !l.alternate && l.group == "" && l.sign == "":
		return m.layText(l, m.text(v))
	case isInt && verbIn("bcdnoxX") && l.precision < 0 && (l.group == "" || verbIn(either(l.group == ",", "d", "bdoxX"))):
		return m.layInt(l, n)
	case isNumber(v) && verbIn("eEfFgGn%") && (l.verb != 'n' || !isInt && l.group == "") && (l.verb != 0 || !isInt):
		return m.layFloat(l, m.needFloat(v))
	}
	m.defined(v)
	panic(m.failure("the format does not suit a %s", v.typeName()))
}

func (m *machine) specLayout(spec string, number bool) layout {
	take := func(set string) string {
		n := either(spec != "" && strings.IndexByte(set, spec[0]) >= 0, 1, 0)
		taken := spec[:n]
		spec = spec[n:]
		return taken
	}
	l := layout{precision: -1}
	if _, size := utf8.DecodeRuneInString(spec); size < len(spec) && strings.IndexByte("<>=^", spec[size]) >= 0 {
		l.fill, spec = spec[:size], spec[size:]
	}
	align := take("<>=^")
	if l.sign = take("+- "); number && l.sign == "-" {
		l.sign = ""
	}
	l.alternate = take("#") != ""
	if l.fill == "" {
		l.fill = either(take("0") != "", "0", " ")
	}
	l.align = (align + either(number, either(l.fill == "0", "=", ">"), "<"))[0]
	l.width, spec = cutNumber(spec)
	l.group = take(",_")
	hasPoint := take(".") != ""
	if hasPoint {
		l.precision, spec = cutNumber(spec)
	}
	if len(spec) > 1 || hasPoint && l.precision < 0 {
		m.fail("the format has a field that is not valid")
	} else if spec != "" {
		l.verb = spec[0]
	}
	return l
}
