package jinja

import (
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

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
	hops := 0
	for f := from; f != nil; f = f.outer {
		m.spend(hops / 4)
		hops++
		symbol, ok := f.scope.Names[name]
		if !ok {
			continue
		}
		switch {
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
	}
	if v := c.set[name]; v != nil {
		return v
	}
	v := c.passed[name]
	if v != nil {
		return v
	}
	if c.variables {
		if v := m.variable(name); v != nil {
			return v
		}
	}
	if global := globals.find(name); global != nil {
		return m.function(global, nil)
	}
	return nil
}
