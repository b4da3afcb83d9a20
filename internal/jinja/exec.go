package jinja

import "holdfast/internal/jinja/syntax"

// document renders a template as Ansible renders a file or a variable.
func (m *machine) document(t *Template) Value {
	v := m.body(t)
	text, ok := asText(v)
	if !ok {
		return v
	}
	if ending := m.ending(t, text); ending != "" {
		return m.str(text + ending)
	}
	return v
}

// ending returns what follows a template's body. Jinja drops the last newline, and
// Ansible adds newlines until there are as many as the source ends in.
func (m *machine) ending(t *Template, body string) string {
	return m.repeat(t.options.Newline, t.newlines-trailingNewlines(body))
}

// body returns what a template prints.
func (m *machine) body(t *Template) Value {
	outer, origin := m.top, m.origin
	m.top = t
	if !t.inVariable {
		m.origin = t.name
	}
	v := m.captured(func() {
		m.out.text.Grow(min(t.size+t.size/8, 64<<10))
		m.run(t, &context{variables: true})
	})
	m.top, m.origin = outer, origin
	return v
}

// run prints a template, and then the one that it extends.
func (m *machine) run(t *Template, c *context) {
	m.enter()
	f := m.frame(t.tree.Scope, c, t)
	f.top = true
	m.addBlocks(c, t)
	m.execute(f, t.tree.Body)
	if f.parent != nil {
		m.run(f.parent, c)
	}
	m.leave()
}

func (m *machine) execute(f *frame, body []syntax.Stmt) {
	file, line := m.file, m.line
	m.enter()
	for _, s := range body {
		m.file, m.line = f.template.name, s.Start()
		m.spend(1)
		m.statement(f, s)
	}
	m.leave()
	if file != "" {
		m.file, m.line = file, line
	}
}

// silent reports whether the template has extended another, after which its own text is dropped.
func (f *frame) silent() bool {
	for f.outer != nil && f.body == nil {
		f = f.outer
	}
	return f.parent != nil
}

func (m *machine) statement(f *frame, s syntax.Stmt) {
	switch s := s.(type) {
	case *syntax.Text:
		if !f.silent() {
			m.out.write(s.Text)
		}
	case *syntax.Print:
		if !f.silent() {
			m.out.print(m.eval(f, s.Value))
		}
	case *syntax.If:
		m.execute(f, m.branch(f, s))
	case *syntax.For:
		if over := m.eval(f, s.Over); s.Recursive {
			m.out.write(m.text(m.buffered(func() { m.loop(f, s, over, 0) })))
		} else {
			m.loop(f, s, over, 0)
		}
	case *syntax.Set:
		m.assign(f, s.Target, m.eval(f, s.Value))
	case *syntax.Capture:
		inner := m.inner(f, s.Scope)
		if s.Target != nil {
			inner.body = str("")
		}
		inner.body = m.buffered(func() { m.execute(inner, s.Body) })
		if v := m.eval(inner, s.Value); s.Target != nil {
			m.assign(f, s.Target, v)
		} else {
			m.out.write(m.text(v))
		}
	case *syntax.With:
		inner := m.inner(f, s.Scope)
		for i, target := range s.Targets {
			m.assign(inner, target, m.eval(f, s.Values[i]))
		}
		m.execute(inner, s.Body)
	case *syntax.Macro:
		if s.Call == nil {
			f.store(s.Name, m.macro(f, s))
		} else {
			m.out.write(m.text(m.call(f, s.Call, m.macro(f, s))))
		}
	case *syntax.Block:
		m.placeBlock(f, s)
	case *syntax.Include:
		m.include(f, s)
	}
}

func (m *machine) branch(f *frame, s *syntax.If) []syntax.Stmt {
	if m.truth(m.eval(f, s.Cond)) {
		return s.Body
	}
	for _, elif := range s.Elifs {
		if elif := elif.(*syntax.If); m.truth(m.eval(f, elif.Cond)) {
			return elif.Body
		}
	}
	return s.Else
}

func (m *machine) assign(f *frame, target *syntax.Expr, v Value) {
	switch target.Kind {
	case syntax.Name:
		m.scan(target.Text)
		f.store(target.Text, v)
	case syntax.Attr:
		holder := m.eval(f, target.Args[0])
		ns, ok := holder.(*namespace)
		if !ok {
			panic(m.mismatch(holder, "a namespace() to set an attribute of"))
		}
		m.set(&ns.Dict, str(target.Text), v)
	default:
		for i, item := range m.unpack(v, len(target.Args)) {
			m.assign(f, target.Args[i], item)
		}
	}
}

// macro makes the value of a macro, or the caller of a call block.
func (m *machine) macro(outer *frame, s *syntax.Macro) *object {
	m.keep(outer)
	converting := m.converting
	return &object{class: "Macro", call: func(args arguments) Value {
		defer m.convertIf(converting)()
		f := m.inner(outer, s.Scope)
		f.body = str("")
		m.bindMacro(f, s, args)
		return m.buffered(func() { m.execute(f, s.Body) })
	}}
}

// keep counts the memory of frames that a value holds on to.
func (m *machine) keep(f *frame) {
	for ; f != nil && !f.top; f = f.outer {
		m.reserve(1, entryBytes+slotBytes*len(f.slots))
	}
}

func (m *machine) bindMacro(f *frame, s *syntax.Macro, args arguments) {
	take := func(name string) Value {
		if args.keywords != nil {
			if i := args.keywords.find(identity{'s', name}); i >= 0 {
				return m.remove(args.keywords, i).value
			}
		}
		return nil
	}
	var absent []int
	for i, name := range s.Params {
		if i < len(args.values) {
			f.store(name, args.values[i])
		} else if v := take(name); v != nil {
			f.store(name, v)
		} else {
			absent = append(absent, i)
		}
	}
	if s.Caller {
		if v := take("caller"); v != nil {
			f.store("caller", v)
		}
	}
	if extra := args.values[min(len(s.Params), len(args.values)):]; s.Varargs {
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
