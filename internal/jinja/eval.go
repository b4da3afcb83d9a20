package jinja

import (
	"math/big"
	"strconv"
	"strings"

	"holdfast/internal/jinja/syntax"
)

// eval returns the value of an expression.
func (m *machine) eval(f *frame, e *syntax.Expr) Value { return m.solid(m.evalLazily(f, e)) }

// evalLazily leaves a Lazy unread, for an expression that picks from it.
func (m *machine) evalLazily(f *frame, e *syntax.Expr) Value {
	m.line = e.Line
	m.enter()
	v := m.compute(f, e)
	if e.Constant && (e.Text == "*" || e.Text == "from_yaml") {
		v = m.deepCopy(v) // Jinja writes such a value into its program, after which no two parts are one
	}
	m.leave()
	if u, ok := v.(*undefined); ok && u.source == nil {
		u.source = e
	}
	return v
}

func (m *machine) evalAll(f *frame, exprs []*syntax.Expr) []Value {
	values := make([]Value, len(exprs))
	for i, e := range exprs {
		values[i] = m.eval(f, e)
	}
	return values
}

func (m *machine) compute(f *frame, e *syntax.Expr) Value {
	switch e.Kind {
	case syntax.String:
		return str(e.Text)
	case syntax.Integer:
		if n, err := strconv.ParseInt(e.Text, 0, 64); err == nil {
			return Int(n)
		}
		m.spend(len(e.Text))
		n, _ := new(big.Int).SetString(e.Text, 0)
		return m.integer(n)
	case syntax.Float:
		m.spend(len(e.Text) / 4)
		n, _ := strconv.ParseFloat(e.Text, 64) // one that is too large is infinite
		return Float(n)
	case syntax.True, syntax.False:
		return Bool(e.Kind == syntax.True)
	case syntax.Name:
		return m.name(f, e.Text)
	case syntax.List:
		return m.list(m.evalAll(f, e.Args))
	case syntax.Tuple:
		return m.tuple(m.evalAll(f, e.Args)...)
	case syntax.Dict:
		d := m.dict()
		for i := 0; i < len(e.Args); i += 2 {
			m.set(d, m.eval(f, e.Args[i]), m.eval(f, e.Args[i+1]))
		}
		return d
	case syntax.Attr:
		m.scan(e.Text)
		if v := m.dot(m.evalLazily(f, e.Args[0]), e.Text); v != nil {
			return v
		}
		return &undefined{}
	case syntax.Item:
		return m.subscript(m.evalLazily(f, e.Args[0]), m.eval(f, e.Args[1]))
	case syntax.Slice:
		v := m.evalAll(f, e.Args)
		return m.slice(v[0], v[1], v[2], v[3])
	case syntax.Call:
		return m.call(f, e, nil)
	case syntax.Filter, syntax.Test:
		args := m.arguments(f, e, 0)
		m.line = e.Line
		return m.unrolled(m.apply(registryOf(e.Kind).find(e.Text), args))
	case syntax.Body:
		return f.body
	case syntax.None:
		return None{}
	}
	return m.operate(f, e)
}

func (m *machine) operate(f *frame, e *syntax.Expr) Value {
	first := m.eval(f, e.Args[0])
	switch e.Kind {
	case syntax.Not:
		return Bool(!m.truth(first))
	case syntax.Sign:
		if !isNumber(first) {
			panic(m.mismatch(first, "a number after "+e.Text))
		}
		return m.binary(first, "*", either[Int](e.Text == "-", -1, 1))
	case syntax.Binary:
		second := m.eval(f, e.Args[1])
		if e.Text == "**" && e.Args[0].Kind == syntax.Sign && e.Args[0].Constant && !e.Args[1].Constant {
			// Jinja hands -2 ** n to Python without parentheses, where it means -(2 ** n).
			m.refuse("a negative literal before ** and a variable after it")
		}
		return m.binary(first, e.Text, second)
	case syntax.And, syntax.Or:
		if m.truth(first) == (e.Kind == syntax.Or) {
			return first
		}
		return m.eval(f, e.Args[1])
	case syntax.Concat:
		// Nothing is printed until all is evaluated, for a later part may change an earlier one.
		return m.join(append([]Value{first}, m.evalAll(f, e.Args[1:])...), "", m.text)
	case syntax.Compare:
		for i := 1; i < len(e.Args); i++ {
			next := m.eval(f, e.Args[i])
			if !m.holds(first, e.Keys[i], next) {
				return Bool(false)
			}
			first = next
		}
		return Bool(true)
	}
	if m.truth(first) {
		return m.eval(f, e.Args[1])
	} else if len(e.Args) > 2 {
		return m.eval(f, e.Args[2])
	}
	return &undefined{lenient: true}
}

// A context holds what the scopes of a template share, with those of the templates that it extends.
type context struct {
	set       map[string]Value // what the top level has assigned
	passed    map[string]Value // the names of the template that included this one
	variables bool             // false for an import without context
	exported  map[string]Value // only while a template is imported
	blocks    map[string][]block
}

// A frame holds the values of the names of one scope.
type frame struct {
	scope    *syntax.Scope
	slots    []Value
	outer    *frame
	context  *context
	template *Template
	top      bool      // it is the top level of its template
	parent   *Template // what the top level extends
	body     Value     // the text of a filter block or a set block
}

func (m *machine) frame(scope *syntax.Scope, c *context, t *Template) *frame {
	m.spend(1 + len(scope.Names))
	return &frame{scope: scope, slots: make([]Value, len(scope.Names)), context: c, template: t}
}

func (m *machine) inner(outer *frame, scope *syntax.Scope) *frame {
	f := m.frame(scope, outer.context, outer.template)
	f.outer = outer
	return f
}

func (f *frame) store(name string, v Value) {
	f.slots[f.scope.Names[name].Slot] = v
	if !f.top {
		return
	}
	if f.context.set == nil {
		f.context.set = map[string]Value{}
	}
	f.context.set[name] = v
	if f.context.exported != nil && !strings.HasPrefix(name, "_") {
		f.context.exported[name] = v
	}
}

func (m *machine) name(from *frame, name string) Value {
	m.scan(name)
	for f, hops := from, 0; f != nil; f, hops = f.outer, hops+1 {
		m.spend(hops / 4)
		symbol, ok := f.scope.Names[name]
		switch {
		case !ok:
		case f.slots[symbol.Slot] != nil:
			return f.slots[symbol.Slot]
		case symbol.Until == syntax.Variables:
			f.slots[symbol.Slot] = m.resolve(f.context, name)
			if v := f.slots[symbol.Slot]; v != nil {
				return v
			}
			return &undefined{unknown: f.context.variables}
		case symbol.Until == syntax.Nowhere:
			return &undefined{}
		}
	}
	m.refuse("a variable in the filter of a set block")
	return nil
}

// resolve returns the value of a name that no scope has assigned, or nil.
func (m *machine) resolve(c *context, name string) Value {
	if name == "self" {
		return m.self(c)
	} else if v := c.set[name]; v != nil {
		return v
	} else if v := c.passed[name]; v != nil {
		return v
	} else if c.variables {
		if v := m.variable(name); v != nil {
			return v
		}
	}
	if global := globals.find(name); global != nil {
		return m.function(global, nil)
	}
	return nil
}
