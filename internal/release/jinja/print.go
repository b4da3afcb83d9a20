package jinja

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"holdfast/internal/release/jinja/syntax"
)

// unrolled makes a list of a range or a view, as Ansible does with what it prints and what a filter returns.
func (m *machine) unrolled(v Value) Value {
	if is[span](v) || is[view](v) {
		return m.list(m.items(v))
	}
	return v
}

// printed returns what {{ v }} gives, which for None is nothing.
func (m *machine) printed(v Value) string {
	if s, ok := asText(v); ok {
		return s
	}
	if is[None](v) || isLenient(v) {
		return ""
	}
	v = m.unrolled(v)
	m.walk(v, m.needDefinedOrLenient)
	return m.text(v)
}

// text is Python's str.
func (m *machine) text(v Value) string {
	if s, ok := asText(v); ok {
		return s
	}
	switch v := v.(type) {
	case Int:
		return strconv.FormatInt(int64(v), 10)
	case *undefined:
		m.needDefinedOrLenient(v)
		return ""
	case *date:
		return strings.Replace(v.iso, "T", " ", 1)
	case *module:
		return v.output
	}
	return m.repr(v)
}

// repr is Python's repr.
func (m *machine) repr(v Value) string {
	b := m.builder()
	m.writeRepr(b, v)
	return b.String()
}

func (m *machine) writeRepr(b *builder, v Value) {
	m.enter()
	defer m.leave()
	switch v := v.(type) {
	case Str, str, nativeStr:
		b.quote(m.text(v))
	case markup:
		b.write("Markup(")
		b.quote(string(v))
		b.write(")")
	case Int:
		b.write(m.text(v))
	case bigInt:
		m.spend(v.BitLen() / 8)
		b.write(v.String())
	case Float:
		m.spend(2)
		b.write(floatText(float64(v)))
	case Bool:
		if v {
			b.write("True")
		} else {
			b.write("False")
		}
	case None:
		b.write("None")
	case *date:
		b.write(v.repr)
	case *List:
		m.writeList(b, v)
	case *Dict:
		m.writeDict(b, v)
	case view:
		b.write(v.typeName(), "(")
		m.writeRepr(b, m.list(m.items(v)))
		b.write(")")
	case span:
		b.write(fmt.Sprintf("range(%d, %d", v.start, v.stop))
		if v.step != 1 {
			b.write(fmt.Sprintf(", %d", v.step))
		}
		b.write(")")
	case *namespace:
		b.write("<Namespace ")
		m.writeRepr(b, &v.Dict)
		b.write(">")
	case *undefined, allVars:
		if u, ok := v.(*undefined); ok && !u.lenient { // Ansible would print its own notes on it
			m.fail("%w, and printing that %w", u.error(), errUnsupported)
		}
		m.needDefinedOrLenient(v)
		b.write("Undefined")
	default:
		m.refuse("printing a " + v.typeName())
	}
}

// brackets returns what Python writes before and after the items.
func (l *List) brackets() (start, end string) {
	if l.kind == plainList {
		return "[", "]"
	}
	if len(l.Items) == 1 {
		return "(", ",)"
	}
	return "(", ")"
}

func (m *machine) writeList(b *builder, l *List) {
	start, end := l.brackets()
	b.write(start)
	for i, item := range l.Items {
		if i > 0 {
			b.write(", ")
		}
		m.writeRepr(b, item)
	}
	b.write(end)
}

func (m *machine) writeDict(b *builder, d *Dict) {
	b.write("{")
	for i, e := range d.entries {
		if i > 0 {
			b.write(", ")
		}
		m.writeRepr(b, e.key)
		b.write(": ")
		m.writeRepr(b, e.value)
	}
	b.write("}")
}

// escaped writes s, with each character replaced by what escape returns for it, unless that is empty.
func (b *builder) escaped(s string, escape func(rune) string) {
	b.m.spend(len(s) / 8)
	done := 0
	for i, r := range b.m.needUTF8(s) {
		if replacement := escape(r); replacement != "" {
			b.m.spend(1)
			b.write(s[done:i], replacement)
			done = i + utf8.RuneLen(r)
		}
	}
	b.write(s[done:])
}

// needUTF8 returns s if it is UTF-8. Other bytes, such as those from b64decode, can only be passed on whole.
func (m *machine) needUTF8(s string) string {
	if !utf8.ValidString(s) {
		m.refuse("working on text that is not UTF-8")
	}
	return s
}

func (b *builder) quote(s string) {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	b.write(string(mark))
	b.escaped(s, func(r rune) string {
		switch {
		case r == mark || r == '\\':
			return `\` + string(r)
		case r == '\n':
			return `\n`
		case r == '\r':
			return `\r`
		case r == '\t':
			return `\t`
		case !unicode.IsPrint(r):
			return syntax.Escape(r)
		}
		return ""
	})
	b.write(string(mark))
}

// floatText gives the fewest digits that read back as f.
func floatText(f float64) string {
	size := math.Abs(f)
	switch {
	case math.IsNaN(f):
		return "nan"
	case math.IsInf(f, 1):
		return "inf"
	case math.IsInf(f, -1):
		return "-inf"
	case size >= 1e16 || (size < 1e-4 && f != 0):
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', -1, 64) + ".0"
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}
