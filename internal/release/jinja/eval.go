package jinja

import (
	"math/big"
	"strconv"

	"holdfast/internal/release/jinja/syntax"
)

// eval returns the value of an expression.
func (m *machine) eval(f *frame, e *syntax.Expr) Value { return m.readLazy(m.evalLazily(f, e)) }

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
		m.noteDefault(e)
		args := m.arguments(f, e, 0)
		m.line = e.Line
		result := m.apply(registryOf(e.Kind).find(e.Text), args)
		return m.unrolled(result)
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
		return m.signed(first, e.Text == "-")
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
		parts := append([]Value{first}, m.evalAll(f, e.Args[1:])...)
		return m.join(parts, "", m.text)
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
	}
	if len(e.Args) > 2 {
		return m.eval(f, e.Args[2])
	}
	return &undefined{lenient: true}
}
