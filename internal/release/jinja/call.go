package jinja

import (
	"slices"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

// arguments are what a call gives.
type arguments struct {
	values   []Value
	keywords *Dict // nil if there are none
}

// A builtin is a filter, a test, a method or a global function.
type builtin struct {
	name string
	// params has a word for each parameter, of which the first is a filter's input
	// or a method's receiver. "_" has no keyword, a "?" after a word makes it
	// optional, "*" takes any other values and "**" any other keywords.
	params string
	run    func(m *machine, a bound) Value // nil if Ansible has it and we do not
}

// bound are the arguments of a builtin, matched to its parameters.
type bound struct {
	m        *machine
	values   []Value // one for each parameter; nil for one that was not given
	rest     []Value
	keywords *Dict // nil if there are no others
}

// or returns an argument, or its default.
func (a bound) or(i int, absent Value) Value {
	if a.values[i] == nil {
		return absent
	}
	return a.values[i]
}

// given reports whether an argument whose default is None has another value.
func (a bound) given(i int) bool { return a.values[i] != nil && !is[None](a.values[i]) }

func (a bound) text(i int) string { return a.m.needText(a.values[i]) }

// printed returns any argument as text.
func (a bound) printed(i int) string { return a.m.text(a.values[i]) }

func (a bound) float(i int) float64 { return a.m.needFloat(a.values[i]) }

func (a bound) textOr(i int, absent string) string { return a.m.needText(a.or(i, str(absent))) }

func (a bound) intOr(i, absent int) int { return a.m.needInt(a.or(i, Int(absent))) }

func (a bound) flag(i int) bool { return a.m.truth(a.or(i, Bool(false))) }

func (a bound) flagOrTrue(i int) bool { return a.m.truth(a.or(i, Bool(true))) }

func registryOf(kind syntax.Kind) registry {
	if kind == syntax.Test {
		return tests
	}
	return filters
}

// arguments evaluates those of a call, a filter or a test, starting at e.Args[first].
func (m *machine) arguments(f *frame, e *syntax.Expr, first int) arguments {
	if e.Keys == nil {
		return arguments{values: m.evalAll(f, e.Args[first:])}
	}
	var args arguments
	keyword := func(key, v Value) {
		args.keywords = m.keywords(args)
		if args.keywords.named(m.needText(key)) != nil {
			m.fail("a keyword is given twice")
		}
		m.set(args.keywords, key, v)
	}
	for i := first; i < len(e.Args); i++ {
		v := m.eval(f, e.Args[i])
		switch e.Keys[i] {
		case "":
			args.values = append(args.values, v)
		case "*":
			args.values = append(args.values, m.listOf(v).Items...)
		case "**":
			for key, value := range m.needDict(v).All() {
				m.spend(1)
				keyword(key, value)
			}
		default:
			keyword(str(e.Keys[i]), v)
		}
	}
	return args
}

func (m *machine) keywords(args arguments) *Dict {
	if args.keywords == nil {
		return m.dict()
	}
	return args.keywords
}

// call evaluates a call. caller is the body of a call block, or nil.
func (m *machine) call(f *frame, e *syntax.Expr, caller *object) Value {
	hasDefault := m.defaulted == e
	callee := m.eval(f, e.Args[0])
	args := m.arguments(f, e, 1)
	m.line = e.Line
	if isLookup(e) {
		if err := checkUse(e); err != nil { // which can name the lookup, since the template spells it
			m.raise(err)
		}
		m.renderTerms(e, args)
	}
	m.lookupHasDefault = hasDefault
	if caller != nil {
		args.keywords = m.keywords(args)
		m.set(args.keywords, str("caller"), caller)
	}
	switch callee := callee.(type) {
	case *object:
		if callee.call != nil {
			return callee.call(args)
		}
	case *loop:
		return callee.call(args)
	case Func:
		if args.keywords != nil {
			m.fail("%s takes no keywords", spell(e.Args[0]))
		}
		return m.callFunc(callee, args.values)
	}
	panic(m.mismatch(callee, "a macro or a function to call"))
}

// callFunc calls one of the caller's functions, which gets all text as Str.
func (m *machine) callFunc(f Func, values []Value) Value {
	for i, v := range values {
		m.needDefined(v)
		if isText(v) {
			values[i] = Str(m.text(v))
		}
	}
	m.spend(500)
	result := m.fromCaller(f(values))
	if result == nil {
		return None{}
	}
	s, _ := asText(result)
	m.reserve(1, len(s))
	return result
}

// function makes a value of a builtin. receiver is nil unless it is a method.
func (m *machine) function(b *builtin, receiver Value) Value {
	f := &object{class: "function", call: func(args arguments) Value {
		if receiver != nil {
			args.values = slices.Concat([]Value{m.readLazy(receiver)}, args.values)
		}
		return m.apply(b, args)
	}}
	if b.name == "dict" {
		f.attr = func(name string) Value {
			if name != "fromkeys" {
				m.refuse("an attribute of dict other than fromkeys")
			}
			return m.method(m.dict(), name)
		}
	}
	return f
}

func (m *machine) apply(b *builtin, args arguments) Value {
	if b.run == nil {
		m.refuse(b.name)
	}
	outer := m.builtin
	m.builtin = b.name
	m.enter()
	m.spend(1 + len(args.values))
	for _, v := range args.values {
		s, _ := asText(v)
		m.scan(s)
	}
	result := b.run(m, m.bind(b.params, args))
	m.leave()
	m.builtin = outer
	return result
}

func (m *machine) bind(params string, args arguments) bound {
	a := bound{m: m, values: make([]Value, 0, 1+strings.Count(params, " ")), rest: args.values}
	if args.keywords != nil {
		a.keywords = m.copyDict(args.keywords)
	}
	var takesRest, takesKeywords bool
	for param := range strings.FieldsSeq(params) {
		if param == "*" {
			takesRest = true
			continue
		}
		if param == "**" {
			takesKeywords = true
			continue
		}
		name, optional := strings.CutSuffix(param, "?")
		var v Value
		if a.keywords != nil && name != "_" {
			v = m.takeKeyword(a.keywords, name)
		}
		if len(a.rest) > 0 && !takesRest {
			if v != nil {
				m.fail("%s is given twice", name)
			}
			v = a.rest[0]
			a.rest = a.rest[1:]
		}
		if v == nil && !optional {
			m.fail("too few arguments")
		}
		a.values = append(a.values, v)
	}
	if a.keywords != nil && a.keywords.Len() == 0 {
		a.keywords = nil
	}
	if len(a.rest) > 0 && !takesRest {
		m.fail("too many arguments")
	}
	if a.keywords != nil && !takesKeywords {
		m.refuse(unknownKeyword(params))
	}
	return a
}

// takeKeyword removes a keyword and returns its value, or nil. keywords may be nil.
func (m *machine) takeKeyword(keywords *Dict, name string) Value {
	if keywords == nil {
		return nil
	}
	i := keywords.find(identity{'s', name})
	if i < 0 {
		return nil
	}
	return m.remove(keywords, i).value
}

// unknownKeyword describes a keyword that is not among params. It does not name it, for it may come from a value.
func unknownKeyword(params string) string {
	var known []string
	for param := range strings.FieldsSeq(params) {
		name := strings.TrimSuffix(param, "?")
		if name != "_" && name != "*" {
			known = append(known, name)
		}
	}
	if len(known) == 0 {
		return "a keyword"
	}
	return "a keyword other than " + strings.Join(known, ", ")
}
