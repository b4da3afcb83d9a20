package jinja

import (
	"strings"

	"holdfast/internal/jinja/syntax"
)

// addLookups adds those that read nothing outside the release. Their arguments are the terms, and they return a list.
func addLookups() {
	globals.add("lookup", "_ * errors? wantlist? **", func(m *machine, a bound) Value { return m.lookup(a, a.flag(2)) })
	globals.add("query q", "_ * errors? wantlist? **", func(m *machine, a bound) Value { return m.lookup(a, true) })

	lookups.add("vars", "* default?", func(m *machine, a bound) Value {
		return m.each(a.rest, func(name Value) Value {
			if v := m.variable(m.needText(name)); v != nil {
				return m.solid(v)
			} else if !a.given(0) {
				m.raise(&UndefinedError{What: "the variable that this lookup names"})
			}
			return a.values[0]
		})
	})
	lookups.add("file", "* lstrip? rstrip?", func(m *machine, a bound) Value {
		return m.each(a.rest, func(name Value) Value {
			_, text := m.lookUpFile(name, "files")
			if a.flag(0) {
				text = strings.TrimLeftFunc(text, syntax.IsSpace)
			}
			return str(either(a.flagOrTrue(1), strings.TrimRightFunc(text, syntax.IsSpace), text))
		})
	})
	lookups.add("template", "* template_vars? convert_data?", func(m *machine, a bound) Value {
		return m.each(a.rest, func(name Value) Value { return m.lookUpTemplate(name, m.needDict(a.or(0, &Dict{})), a.flagOrTrue(1)) })
	})
	lookups.add("list", "*", func(m *machine, a bound) Value { return m.each(a.rest, itself) })
	lookups.add("items", "*", func(m *machine, a bound) Value { return m.flatten(m.list(nil), a.rest, 1, false) })
	lookups.add("dict", "_", func(m *machine, a bound) Value {
		return m.dictToItems(m.needDict(a.values[0]), str("key"), str("value"))
	})
}

func (m *machine) lookup(a bound, wantList bool) Value {
	plugin := lookups.find(a.text(0))
	if plugin == nil {
		m.refuse("a lookup other than dict, file, items, list, template and vars")
	}
	for _, term := range a.rest {
		if s, _ := asText(term); hasTags(s) {
			m.refuse("a term with {{ or {% in it, which Ansible would render again,")
		}
		m.everywhere(term, m.defined)
	}
	// Only a missing file is ignored. Any other error stays one.
	if how := a.textOr(1, "strict"); (how == "ignore" || how == "warn") && (plugin.name == "file" || plugin.name == "template") {
		for _, term := range a.rest {
			if file, _ := m.read(m.needText(term), plugin.name+"s", computedName); file == "" {
				return either[Value](wantList, m.list(nil), None{})
			}
		}
	}
	results := m.apply(plugin, arguments{a.rest, a.keywords}).(*List)
	switch {
	case wantList || len(results.Items) == 0:
		return results
	case all(results.Items, isText):
		return m.join(results.Items, ",", m.text)
	case len(results.Items) == 1:
		return results.Items[0]
	}
	return results
}

func hasTags(s string) bool {
	return strings.Contains(s, "{{") || strings.Contains(s, "{%") || strings.Contains(s, "{#")
}

// computedName stands for the name of a lookup's file, which an error must not show.
var computedName = &syntax.Expr{Kind: syntax.Call}

func (m *machine) lookUpFile(name Value, kind string) (file, text string) {
	if file, text = m.read(m.needText(name), kind, computedName); file == "" {
		m.fail("the release has no such file")
	}
	return file, text
}

// lookUpTemplate renders a template that sees the variables and extra, but no names that its caller has set.
func (m *machine) lookUpTemplate(name Value, extra *Dict, convert bool) Value {
	file, source := m.lookUpFile(name, "templates")
	if m.scan(source); !hasTags(source) {
		return str(source)
	}
	t, err := parseTop(file, source)
	m.admit(t, err)
	passed := map[string]Value{}
	for key, value := range extra.All() {
		passed[m.needText(key)] = m.deepCopy(value)
	}
	converting, builtin := m.converting, m.builtin
	m.converting, m.builtin = convert, ""
	v := m.document(t, passed)
	m.converting, m.builtin = converting, builtin
	return v
}
