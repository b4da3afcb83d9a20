package jinja

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
)

// A jsonStyle holds the settings of Python's json.dumps.
type jsonStyle struct {
	comma, colon string
	lines        bool // each item gets a line
	indent       string
	sorted       bool
	ascii        bool
	noDates      bool
}

func addJSONFilters() {
	const inert = " vault_to_text? preprocess_unsafe? check_circular?" // no value here is of a kind that they change
	filters.add("to_json", "_ * indent? sort_keys? ensure_ascii? separators?"+inert, func(m *machine, a bound) Value {
		style := m.jsonStyle(a.or(1, None{}), a.flag(2), a.flagOrTrue(3))
		if len(a.rest) > 0 {
			m.fail("its settings need keywords")
		}
		if a.given(4) {
			pair := m.unpack(a.values[4], 2)
			style.comma = m.needText(pair[0])
			style.colon = m.needText(pair[1])
		}
		return nativeStr(m.json(a.values[0], style))
	})
	filters.add("to_nice_json", "_ indent? sort_keys? ensure_ascii?"+inert, func(m *machine, a bound) Value {
		style := m.jsonStyle(a.or(1, Int(4)), a.flagOrTrue(2), a.flagOrTrue(3))
		style.comma = ","
		return nativeStr(m.json(a.values[0], style))
	})
	filters.add("tojson", "_ indent?", func(m *machine, a bound) Value {
		b := m.builder()
		style := m.jsonStyle(a.or(1, None{}), true, true)
		style.noDates = true
		b.escaped(m.json(a.values[0], style), func(r rune) string {
			if strings.ContainsRune(`<>&'`, r) {
				return fmt.Sprintf(`\u%04x`, r)
			}
			return ""
		})
		return markup(b.String())
	})
	filters.add("from_json", "_", func(m *machine, a bound) Value { return m.fromJSON(a.text(0)) })
}

func (m *machine) jsonStyle(indent Value, sorted, ascii bool) jsonStyle {
	style := jsonStyle{comma: ", ", colon: ": ", sorted: sorted, ascii: ascii}
	if is[None](indent) {
		return style
	}
	style.comma = ","
	style.lines = true
	if n, ok := asInt(indent); ok {
		style.indent = m.repeat(" ", m.needInt(Int(n)))
		return style
	}
	text, ok := asText(indent)
	if !ok {
		m.refuse("an indent that is neither text nor a small integer")
	}
	style.indent = text
	return style
}

func (m *machine) json(v Value, style jsonStyle) string {
	b := m.builder()
	style.write(b, v, "\n")
	return b.String()
}

// write writes v. margin starts a line at its depth.
func (s *jsonStyle) write(b *builder, v Value, margin string) {
	m := b.m
	m.enter()
	defer m.leave()
	collection := func(brackets string, items []Value, write func(item Value, margin string)) {
		inner := ""
		if s.lines && len(items) > 0 {
			m.reserve(1, len(margin)+len(s.indent))
			inner = margin + s.indent
		}
		b.write(brackets[:1])
		for i, item := range items {
			if i > 0 {
				b.write(s.comma)
			}
			b.write(inner)
			write(item, inner)
		}
		if inner != "" {
			b.write(margin)
		}
		b.write(brackets[1:])
	}
	switch v := m.readLazy(v).(type) {
	case *List:
		collection("[]", v.Items, func(item Value, margin string) { s.write(b, item, margin) })
	case *Dict:
		keys := m.items(v)
		if s.sorted {
			keys = m.sorted(keys, itself, false)
		}
		collection("{}", keys, func(key Value, margin string) {
			name, ok := asText(key)
			if !ok {
				name = m.jsonWord(key)
			}
			s.quote(b, name)
			b.write(s.colon)
			s.write(b, m.get(v, key), margin)
		})
	case *date:
		if s.noDates {
			m.fail("it cannot write a date; use to_json")
		}
		s.quote(b, v.iso)
	case Str, str, nativeStr, markup:
		s.quote(b, m.text(v))
	default:
		b.write(m.jsonWord(v))
	}
}

func (m *machine) jsonWord(v Value) string {
	switch v := v.(type) {
	case None:
		return "null"
	case Bool:
		return strconv.FormatBool(bool(v))
	case Float:
		switch {
		case math.IsInf(float64(v), 1):
			return "Infinity"
		case math.IsInf(float64(v), -1):
			return "-Infinity"
		case math.IsNaN(float64(v)):
			return "NaN"
		}
		return m.text(v)
	case Int, bigInt:
		return m.text(v)
	}
	panic(m.mismatch(v, "a value that JSON can hold"))
}

func (s *jsonStyle) quote(b *builder, text string) {
	b.write(`"`)
	b.escaped(text, func(r rune) string {
		isSpecial := r < ' ' || r == '"' || r == '\\'
		if !isSpecial && (r < 0x7f || !s.ascii) {
			return ""
		}
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			return `\` + `"\bfnrt`[i:i+1]
		}
		b.m.spend(2)
		if r > 0xffff {
			high, low := utf16.EncodeRune(r)
			return fmt.Sprintf(`\u%04x\u%04x`, high, low)
		}
		return fmt.Sprintf(`\u%04x`, r)
	})
	b.write(`"`)
}

// fromJSON is Python's json.loads.
func (m *machine) fromJSON(text string) Value {
	m.spend(len(text) / 4)
	m.reserve(len(text), 4)
	if !json.Valid([]byte(m.needUTF8(text))) {
		if strings.Contains(text, "NaN") || strings.Contains(text, "Infinity") {
			m.refuse("text that is not strict JSON")
		}
		m.fail("the text is not JSON")
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	// Go reads half of a surrogate pair as the replacement character, and Python does not.
	surrogates := strings.Contains(text, `\ud`) || strings.Contains(text, `\uD`)
	return m.jsonValue(decoder, surrogates)
}

// jsonValue reads the next value of valid JSON, or returns nil at the end of a list or a mapping.
func (m *machine) jsonValue(decoder *json.Decoder, surrogates bool) Value {
	m.enter()
	defer m.leave()
	m.spend(5)
	token, _ := decoder.Token()
	switch token := token.(type) {
	case json.Delim:
		return m.jsonCollection(decoder, token, surrogates)
	case string:
		if surrogates && strings.ContainsRune(token, '\ufffd') {
			m.refuse("half of a surrogate pair")
		}
		return str(token)
	case json.Number:
		if strings.ContainsAny(string(token), ".eE") {
			return Float(m.needAnyFloat(str(token)))
		}
		return m.needAnyInt(str(token))
	case bool:
		return Bool(token)
	}
	return None{}
}

// jsonCollection reads what follows an opening bracket. For a closing one it returns nil.
func (m *machine) jsonCollection(decoder *json.Decoder, bracket json.Delim, surrogates bool) Value {
	next := func() Value { return m.jsonValue(decoder, surrogates) }
	switch bracket {
	case '[':
		l := m.list(nil)
		for item := next(); item != nil; item = next() {
			m.push(l, item)
		}
		return l
	case '{':
		d := m.dict()
		for key := next(); key != nil; key = next() {
			m.set(d, key, next())
		}
		return d
	}
	return nil
}
