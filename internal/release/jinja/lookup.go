package jinja

import (
	"maps"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

// addLookups adds those that read nothing outside the release. Their arguments are the terms, and they return a list.
func addLookups() {
	globals.add("lookup", "_ * errors? wantlist? **", func(m *machine, a bound) Value { return m.lookup(a, a.flag(2)) })
	globals.add("query q", "_ * errors? wantlist? **", func(m *machine, a bound) Value { return m.lookup(a, true) })

	lookups.add("vars", "* default?", func(m *machine, a bound) Value {
		return m.each(a.rest, func(name Value) Value {
			v := m.variable(m.needText(name))
			if v != nil && !is[*undefined](v) {
				return m.readLazy(v)
			}
			if !a.given(0) {
				m.needDefined(v)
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
			if a.flagOrTrue(1) {
				text = strings.TrimRightFunc(text, syntax.IsSpace)
			}
			return str(text)
		})
	})
	lookups.add("template", "* template_vars? convert_data?", func(m *machine, a bound) Value {
		return m.each(a.rest, func(name Value) Value {
			return m.lookUpTemplate(name, m.needDict(a.or(0, &Dict{})), a.flagOrTrue(1))
		})
	})
	lookups.add("env", "* default?", lookUpEnv)
	lookups.add("list", "*", func(m *machine, a bound) Value { return m.each(a.rest, itself) })
	lookups.add("items", "*", func(m *machine, a bound) Value { return m.flatten(m.list(nil), a.rest, 1, false) })
	lookups.add("dict", "_", func(m *machine, a bound) Value {
		return m.dictToItems(m.needDict(a.values[0]), str("key"), str("value"))
	})
}

func (m *machine) lookup(a bound, wantList bool) Value {
	plugin := lookups.find(a.text(0))
	if plugin == nil {
		m.refuse("a lookup other than dict, env, file, items, list, template and vars")
	}
	for _, term := range a.rest {
		m.walk(term, m.refuseTags)
		m.walk(term, m.needDefined)
	}
	// Only a missing file is ignored. Any other error stays one.
	how := a.textOr(1, "strict")
	ignoresErrors := how == "ignore" || how == "warn"
	if ignoresErrors && m.missesFile(plugin.name, a.rest) {
		if wantList {
			return m.list(nil)
		}
		return None{}
	}
	results := m.apply(plugin, arguments{a.rest, a.keywords}).(*List)
	for _, result := range results.Items {
		text, _ := asText(result)
		m.gaveTags = m.gaveTags || hasTags(text)
	}
	switch {
	case wantList || len(results.Items) == 0:
		return results
	case all(results.Items, isText):
		joined := m.join(results.Items, ",", m.text)
		if is[nativeStr](results.Items[0]) {
			return nativeStr(m.text(joined))
		}
		return joined
	case len(results.Items) == 1:
		return results.Items[0]
	}
	return results
}

// missesFile reports whether a lookup reads files, and one of those that its terms name does not exist.
func (m *machine) missesFile(lookup string, terms []Value) bool {
	if lookup != "file" && lookup != "template" {
		return false
	}
	for _, term := range terms {
		if file, _ := m.read(m.needText(term), lookup+"s", computedName); file == "" {
			return true
		}
	}
	return false
}

// refuseTags refuses text with tags that a template has made for a lookup, which Ansible
// would render. The caller's own text is what Ansible calls unsafe, and does not render.
func (m *machine) refuseTags(v Value) {
	if s, ok := v.(str); ok && hasTags(string(s)) && !m.gaveTags {
		m.refuse("text with {{ or {% in a lookup, which Ansible would render again,")
	}
}

// renderTerms renders the tags in the quoted terms of a lookup, as in lookup('file', '{{ name }}.pem').
func (m *machine) renderTerms(call *syntax.Expr, args arguments) {
	for i, e := range call.Args[1:] {
		if call.Keys != nil && call.Keys[i+1] != "" {
			return
		}
		if e.Kind == syntax.String && hasTags(e.Text) {
			m.reserve(len(e.Text), entryBytes)
			args.values[i] = m.renderLeaf(newFormula(e.Text, m.file, e.Line))
		}
	}
}

func isLookup(call *syntax.Expr) bool {
	callee := call.Args[0]
	return callee.Kind == syntax.Name && (callee.Text == "lookup" || callee.Text == "query" || callee.Text == "q")
}

func hasTags(s string) bool {
	return strings.Contains(s, "{{") || strings.Contains(s, "{%") || strings.Contains(s, "{#")
}

// computedName stands for the name of a lookup's file, which an error must not show.
var computedName = &syntax.Expr{Kind: syntax.Call}

func (m *machine) lookUpFile(name Value, kind string) (file, text string) {
	file, text = m.read(m.needText(name), kind, computedName)
	if file == "" {
		m.fail("the release has no such file")
	}
	return file, text
}

// lookUpTemplate renders a template that sees the variables and extra, but no names that its caller has set.
func (m *machine) lookUpTemplate(name Value, extra *Dict, convert bool) Value {
	file, source := m.lookUpFile(name, "templates")
	m.scan(source)
	if !hasTags(source) {
		return str(source)
	}
	t, err := parseTop(file, source)
	m.countParsed(t, err)
	// Other variables see the extra ones too, so what they gave before does not hold in here.
	outer, vars := m.position, m.vars
	defer func() { m.position, m.vars = outer, vars }()
	if extra.Len() > 0 {
		m.vars = variableState{extra: map[string]Value{}}
		m.spend(len(vars.extra))
		maps.Copy(m.vars.extra, vars.extra)
		for key, value := range extra.All() {
			m.walk(value, m.refuseTags)
			m.vars.extra[m.needText(key)] = value
		}
	}
	m.converting = convert
	m.builtin = ""
	v := m.document(t)
	if !convert {
		return nativeStr(m.text(v))
	}
	return v
}
