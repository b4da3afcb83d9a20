package jinja

import (
	"encoding/json"
	"strings"
)

// A builder builds a text within the limits.
type builder struct {
	m    *machine
	text strings.Builder
}

func (m *machine) builder() *builder { return &builder{m: m} }

func (b *builder) write(parts ...string) {
	for _, s := range parts {
		if b.text.Len()+len(s) > textLimit {
			b.m.exceed("the output, or a text in it, passes the limit of 32 MiB")
		}
		b.m.reserve(len(s), 2) // with the room that it grows into
		b.text.Grow(len(s))    // which doubles, and so leaves less behind than appending does
		b.text.WriteString(s)
	}
}

func (b *builder) String() string { return b.text.String() }

// An output takes what a template, a macro or the body of a tag prints.
type output struct {
	builder
	native  string // the last nativeStr that was printed
	buffers bool   // see buffered
	late    []lateValue
}

// A lateValue stands in an output from start to end, as it was when it was printed.
type lateValue struct {
	Value
	start, end int
}

func (o *output) print(v Value) {
	start := o.text.Len()
	o.write(o.m.printed(v))
	switch v := v.(type) {
	case nativeStr:
		o.native = string(v)
	case *List, *Dict, *namespace:
		if o.buffers {
			o.m.reserve(2, itemBytes)
			o.late = append(o.late, lateValue{v, start, o.text.Len()})
		}
	}
}

// capture returns what work prints.
func (m *machine) capture(work func()) string {
	outer := m.out
	m.out = &output{builder: builder{m: m}}
	work()
	text, late := m.out.String(), m.out.late
	if m.out = outer; late == nil {
		return text
	}
	b, done := m.builder(), 0
	for _, v := range late {
		b.write(text[done:v.start], m.text(v.Value))
		done = v.end
	}
	b.write(text[done:])
	return b.String()
}

// buffered is captured for a macro and its like. Jinja makes text of what those
// print only at their end, so a list shows what was added to it later.
func (m *machine) buffered(work func()) Value {
	return m.captured(func() {
		m.out.buffers = true
		work()
	})
}

// captured returns what work prints. Inside the template lookup, Ansible turns
// text that reads as a Python list, mapping or boolean into that.
func (m *machine) captured(work func()) Value {
	var native string
	text := m.capture(func() {
		work()
		native = m.out.native
	})
	switch {
	case !m.converting || text == native:
	case text == "True" || text == "False":
		return Bool(text == "True")
	case text == "" || text[0] != '{' && text[0] != '[':
	case json.Valid([]byte(text)) && !strings.Contains(text, `\/`) && !strings.Contains(strings.ToLower(text), `\ud`):
		return m.fromJSON(text)
	case !m.search(m.pattern(`\[(?!true|false|null|True|False|None|set)[A-Za-z_][\w .:-]*\]`, 0), text).AtStart(false): // as an INI file starts
		m.refuse("a template lookup that gives text which starts with [ or { and is not JSON (add convert_data=false)")
	}
	return str(text)
}
