package jinja

import (
	"fmt"
	"strings"
	"sync"
)

// A registry holds builtins of one kind by name.
type registry map[string]*builtin

var (
	filters, tests, globals, lookups                    registry
	textMethods, listMethods, tupleMethods, dictMethods registry
	intMethods, floatMethods                            registry
	registered                                          sync.Once
)

// register fills the registries. It runs when the first template is parsed, so a program that has none pays nothing.
func register() {
	registries := []*registry{
		&filters, &tests, &globals, &lookups,
		&textMethods, &listMethods, &tupleMethods, &dictMethods, &intMethods, &floatMethods,
	}
	for _, r := range registries {
		*r = registry{}
	}
	addGlobals()
	addLookups()

	addTextMethods()
	addSequenceMethods()
	addListMethods()
	addDictMethods()

	addLogicFilters()
	addTextFilters()
	addListFilters()
	addSetFilters()
	addDictFilters()
	addNumberFilters()
	addRandomFilters()
	addJSONFilters()
	addYAMLReaders()
	addYAMLWriters()
	addEncodingFilters()
	addPathFilters()
	addURLBuiltins()
	addRegexBuiltins()

	addTypeTests()
	addValueTests()
	addResultTests()

	filters.addUnsupported("strftime to_datetime vault unvault")
}

// add registers a builtin under each of the names.
func (r registry) add(names, params string, run func(m *machine, a bound) Value) {
	for name := range strings.FieldsSeq(names) {
		r[name] = &builtin{name, params, run}
	}
}

// addUnsupported registers builtins that Ansible has, so that an error can say that they are not supported.
func (r registry) addUnsupported(names string) { r.add(names, "", nil) }

// find returns nil for a name that Ansible does not have.
func (r registry) find(name string) *builtin {
	name = strings.TrimPrefix(name, "ansible.builtin.")
	name = strings.TrimPrefix(name, "ansible.legacy.")
	return r[name]
}

func addLogicFilters() {
	filters.add("default d", "_ default_value? boolean?", func(_ *machine, a bound) Value {
		if is[*undefined](a.values[0]) || (a.flag(2) && !a.flag(0)) {
			return a.or(1, str(""))
		}
		return a.values[0]
	})
	filters.add("mandatory", "_ msg?", func(m *machine, a bound) Value {
		// The message is left out, for it may hold a value. No default makes up for this failure.
		if u, ok := a.values[0].(*undefined); ok {
			m.raise(fmt.Errorf("%w", u.error()))
		}
		return a.values[0]
	})
	filters.add("ternary", "_ true_val false_val none_val?", func(_ *machine, a bound) Value {
		if is[None](a.values[0]) && a.given(3) {
			return a.values[3]
		}
		if a.flag(0) {
			return a.values[1]
		}
		return a.values[2]
	})
	filters.add("bool", "_", func(m *machine, a bound) Value {
		if s, ok := asText(a.values[0]); ok {
			s = strings.ToLower(s)
			return Bool(s == "yes" || s == "on" || s == "1" || s == "true")
		}
		if is[None](a.values[0]) {
			return None{}
		}
		return Bool(m.equal(a.values[0], Int(1)))
	})
	filters.add("type_debug", "_", func(m *machine, a bound) Value {
		if o, ok := a.values[0].(*object); ok && (o.class == "function" || o.class == "type") {
			m.refuse("the type of a function")
		}
		return className(a.values[0])
	})
}

// className returns the name of the class that v has in Ansible.
func className(v Value) str {
	switch v := v.(type) {
	case Str:
		return "AnsibleUnicode"
	case nativeStr:
		return "NativeJinjaText"
	case *undefined:
		if v.lenient {
			return "Undefined"
		}
		return "AnsibleUndefined"
	}
	return str(v.typeName())
}
