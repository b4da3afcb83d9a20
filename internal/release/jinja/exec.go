package jinja

import "holdfast/internal/release/jinja/syntax"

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
	outer := m.top
	origin := m.origin
	m.top = t
	if !t.inVariable {
		m.origin = t.name
	}
	v := m.captured(func() {
		m.out.text.Grow(min(t.size+t.size/8, 64<<10))
		m.run(t, &context{variables: true})
	})
	m.top = outer
	m.origin = origin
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
		m.file = f.template.name
		m.line = s.Start()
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
		over := m.eval(f, s.Over)
		if s.Recursive {
			printed := m.buffered(func() { m.loop(f, s, over, 0) })
			m.out.write(m.text(printed))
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
		v := m.eval(inner, s.Value)
		if s.Target != nil {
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
			printed := m.call(f, s.Call, m.macro(f, s))
			m.out.write(m.text(printed))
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
