package jinja

import "holdfast/internal/release/jinja/syntax"

// macro makes the value of a macro, or the caller of a call block.
func (m *machine) macro(outer *frame, s *syntax.Macro) *object {
	m.reserveFrames(outer)
	converting := m.converting
	return &object{class: "Macro", call: func(args arguments) Value {
		restore := m.convertIf(converting)
		defer restore()
		f := m.inner(outer, s.Scope)
		f.body = str("")
		m.bindMacro(f, s, args)
		return m.buffered(func() { m.execute(f, s.Body) })
	}}
}

// reserveFrames counts the memory of frames that a value holds on to.
func (m *machine) reserveFrames(f *frame) {
	for ; f != nil && !f.top; f = f.outer {
		m.reserve(1, entryBytes+slotBytes*len(f.slots))
	}
}

func (m *machine) bindMacro(f *frame, s *syntax.Macro, args arguments) {
	var absent []int
	for i, name := range s.Params {
		if i < len(args.values) {
			f.store(name, args.values[i])
		} else if v := m.takeKeyword(args.keywords, name); v != nil {
			f.store(name, v)
		} else {
			absent = append(absent, i)
		}
	}
	if s.Caller {
		if v := m.takeKeyword(args.keywords, "caller"); v != nil {
			f.store("caller", v)
		}
	}
	extra := args.values[min(len(s.Params), len(args.values)):]
	if s.Varargs {
		f.store("varargs", m.tuple(extra...))
	} else if len(extra) > 0 {
		m.fail("the macro %s takes at most %d arguments", s.Name, len(s.Params))
	}
	if s.Kwargs {
		f.store("kwargs", m.keywords(args))
	} else if args.keywords != nil && args.keywords.Len() > 0 {
		m.fail("the macro %s got a keyword, or a caller, that it does not take", s.Name)
	}
	file, line := m.file, m.line
	m.file = f.template.name
	for _, i := range absent {
		if s.Defaults[i] != nil {
			f.store(s.Params[i], m.eval(f, s.Defaults[i]))
		} else {
			f.store(s.Params[i], &undefined{})
		}
	}
	m.file, m.line = file, line
}
