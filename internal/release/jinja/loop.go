package jinja

import "holdfast/internal/release/jinja/syntax"

// A loop is the state of a for tag, and the value of the name loop. It reads
// ahead only when asked, for a loop's condition may depend on what its body did.
type loop struct {
	m                 *machine
	over              Value // nil if the tag has a condition
	next              func() Value
	ahead             []Value
	previous, current Value
	index, depth      int
	length            int // 0 until it is asked for
	changed           Value
	recur             func(over Value) // only in a recursive loop
}

func (*loop) typeName() string { return "LoopContext" }

func (m *machine) loop(f *frame, s *syntax.For, over Value, depth int) {
	l := &loop{m: m, over: over, next: m.iterate(over), index: -1, depth: depth}
	if s.Cond != nil {
		l.over = nil
		l.next = m.filtered(f, s, l.next)
	}
	if s.Recursive {
		l.recur = func(over Value) { m.loop(f, s, over, depth+1) }
	}
	for l.advance() {
		each := m.inner(f, s.Each.Scope)
		if s.HasLoop {
			each.store("loop", l)
		}
		m.assign(each, s.Target, l.current)
		m.execute(each, s.Each.Body)
	}
	if l.index < 0 && s.Else.Body != nil {
		m.execute(m.inner(f, s.Else.Scope), s.Else.Body)
	}
	// A loop that a template has kept holds no frame.
	l.next = func() Value { return nil }
	l.recur = nil
}

func (m *machine) filtered(f *frame, s *syntax.For, next func() Value) func() Value {
	test := m.inner(f, s.CondScope)
	return func() Value {
		for item := next(); item != nil; item = next() {
			m.assign(test, s.Target, item)
			if !m.truth(m.eval(test, s.Cond)) {
				continue
			}
			if s.Target.Kind == syntax.Tuple {
				return m.eval(test, s.Target)
			}
			return item
		}
		return nil
	}
}

func (l *loop) advance() bool {
	var item Value
	if len(l.ahead) > 0 {
		item = l.ahead[0]
		l.ahead = l.ahead[1:]
	} else {
		item = l.next()
	}
	if item == nil {
		return false
	}
	l.previous = l.current
	l.current = item
	l.index++
	return true
}

func (l *loop) readAhead() bool {
	item := l.next()
	if item != nil {
		l.ahead = append(l.ahead, item)
	}
	return item != nil
}

func (l *loop) peek() Value {
	if len(l.ahead) == 0 && !l.readAhead() {
		return nil
	}
	return l.ahead[0]
}

func (l *loop) total() int {
	if l.length != 0 {
		return l.length
	}
	if l.over != nil {
		l.length = l.m.length(l.over)
		return l.length
	}
	for l.readAhead() {
		l.m.reserve(1, itemBytes)
	}
	l.length = l.index + 1 + len(l.ahead)
	return l.length
}

func (l *loop) attribute(name string) Value {
	switch name {
	case "index":
		return Int(l.index + 1)
	case "index0":
		return Int(l.index)
	case "revindex":
		return Int(l.total() - l.index)
	case "revindex0":
		return Int(l.total() - l.index - 1)
	case "first":
		return Bool(l.index == 0)
	case "last":
		return Bool(l.peek() == nil)
	case "length":
		return Int(l.total())
	case "depth":
		return Int(l.depth + 1)
	case "depth0":
		return Int(l.depth)
	case "previtem":
		return l.previous
	case "nextitem":
		return l.peek()
	case "cycle":
		return l.m.function(&builtin{name, "_ *", func(_ *machine, a bound) Value {
			all := append(a.values[:1:1], a.rest...)
			return all[l.index%len(all)]
		}}, nil)
	case "changed":
		return l.m.function(&builtin{name, "*", func(m *machine, a bound) Value {
			before := l.changed
			l.changed = m.tuple(a.rest...)
			return Bool(before == nil || !m.equal(before, l.changed))
		}}, nil)
	}
	return nil
}

func (l *loop) call(args arguments) Value {
	if l.recur == nil || len(args.values) != 1 || args.keywords != nil {
		l.m.fail("only a recursive loop can be called, with one argument")
	}
	return l.m.buffered(func() { l.recur(args.values[0]) })
}
