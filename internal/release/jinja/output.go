package jinja

import "strings"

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
	pieces  int   // how many texts and values have been printed
	first   Value // what was printed first, if that was a value
	held    bool  // first is not written yet; see print
	buffers bool  // see buffered
	late    []lateValue
}

// A lateValue stands in an output from start to end, as it was when it was printed.
type lateValue struct {
	Value
	start, end int
}

func (o *output) write(text string) {
	o.release()
	o.pieces++
	o.builder.write(text)
}

func (o *output) release() {
	if o.held {
		o.held = false
		o.builder.write(o.m.text(o.first))
	}
}

func (o *output) print(v Value) {
	start := o.text.Len()
	text := o.m.printed(v)
	changeable := is[*List](v) || is[*Dict](v) || is[*namespace](v)
	if o.pieces == 0 {
		o.first = v
		// Where Ansible converts, it makes text of the first piece only once it has the second.
		if changeable && o.m.converting && !o.buffers {
			o.held = true
			o.pieces++
			return
		}
	}
	o.write(text)
	if changeable && o.buffers {
		o.m.reserve(2, itemBytes)
		o.late = append(o.late, lateValue{v, start, o.text.Len()})
	}
}

// capture returns what work prints.
func (m *machine) capture(work func()) string {
	outer := m.out
	m.out = &output{builder: builder{m: m}}
	work()
	m.out.release()
	text := m.out.String()
	late := m.out.late
	m.out = outer
	if late == nil {
		return text
	}
	b := m.builder()
	done := 0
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

// convertIf sets whether captured converts, and returns the function that sets it back.
func (m *machine) convertIf(converting bool) (restore func()) {
	before := m.converting
	m.converting = converting
	return func() { m.converting = before }
}

// captured returns what work prints. Inside a variable or the template lookup,
// Ansible turns text that reads as a Python list, mapping or boolean into that.
func (m *machine) captured(work func()) Value {
	var out *output
	text := m.capture(func() {
		out = m.out
		work()
	})
	if !m.converting {
		return str(text)
	}
	var only Value
	if out.pieces == 1 {
		only = out.first
	}
	switch {
	case is[nativeStr](only):
		return only
	case text == "True" || text == "False":
		return Bool(text == "True")
	case strings.HasPrefix(text, "{") || strings.HasPrefix(text, "["):
		if v := m.literal(text); v != nil {
			return v
		}
	}
	if isText(only) {
		return only
	}
	return str(text)
}
