package jinja

import (
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/release/jinja/yamlout"
)

func addYAMLWriters() {
	const settings = " width? sort_keys? explicit_start? explicit_end? default_style?"
	filters.add("to_yaml", "_ * indent?"+settings+" default_flow_style?", func(m *machine, a bound) Value {
		return m.toYAML(a, 2, a.or(7, None{}))
	})
	filters.add("to_nice_yaml", "_ indent? *"+settings, func(m *machine, a bound) Value {
		return m.toYAML(a, 4, Bool(false))
	})
}

// toYAML is PyYAML's dump. With a flow of None, only the innermost lists and mappings go in brackets.
func (m *machine) toYAML(a bound, indent int, flow Value) Value {
	number := func(i, absent int) int {
		if f, ok := a.values[i].(Float); ok {
			return m.needInt(m.truncate(float64(f)))
		}
		if is[None](a.values[i]) {
			return 0
		}
		if is[bigInt](a.values[i]) {
			m.fail("the indent or the width is too large")
		}
		return a.intOr(i, absent)
	}
	style := yamlout.Style{Indent: number(1, indent), Width: number(2, 0), Start: a.flag(4), End: a.flag(5)}
	if a.flag(6) {
		if !slices.Contains([]string{`'`, `"`, "|"}, a.text(6)) {
			m.refuse(`a default_style other than ', " and |`)
		}
		style.Quote = a.text(6)[0]
	}
	t := yamlTree{m: m, flow: flow, sorted: a.flagOrTrue(3), styled: style.Quote != 0, seen: map[Value]*yamlout.Node{}}
	b := m.builder()
	yamlout.Write(t.node(a.values[0]), style, func(s string) {
		m.spend(1)
		b.write(s)
	})
	return nativeStr(b.String())
}

// A yamlTree turns values into nodes.
type yamlTree struct {
	m              *machine
	flow           Value
	sorted, styled bool
	seen           map[Value]*yamlout.Node
	anchors        int
}

func (t *yamlTree) node(v Value) *yamlout.Node {
	m := t.m
	m.enter()
	defer m.leave()
	m.reserve(1, entryBytes/2)
	switch v := v.(type) {
	case Str, str, nativeStr:
		s := m.needUTF8(m.text(v))
		m.scan(s)
		ambiguous := yamlWord(s) != nil || s == "<<" || s == "=" || m.yamlForm(s) != nil
		if ambiguous {
			return &yamlout.Node{Kind: yamlout.Quoted, Text: s}
		}
		return &yamlout.Node{Kind: yamlout.Text, Text: s}
	case None, Bool, Int, bigInt:
		return &yamlout.Node{Kind: yamlout.Word, Text: m.jsonWord(v)}
	case Float:
		return &yamlout.Node{Kind: yamlout.Word, Text: yamlFloat(m.text(v))}
	case *date:
		return t.shared(v, true, yamlout.Word, func(n *yamlout.Node) { n.Text = m.text(v) })
	case *Dict:
		return t.shared(v, v.owned, yamlout.Mapping, func(n *yamlout.Node) {
			var items []Value
			for _, key := range t.keys(v) {
				items = append(items, key, m.get(v, key))
			}
			t.fill(n, items)
		})
	case *List:
		if v.kind == tuple && len(v.Items) == 0 {
			return &yamlout.Node{Kind: yamlout.List}
		}
		if v.kind != groupTuple {
			return t.shared(v, v.owned, yamlout.List, func(n *yamlout.Node) { t.fill(n, v.Items) })
		}
	}
	panic(m.mismatch(v, "a value that YAML can hold"))
}

// yamlFloat turns Python's text of a float into YAML's, which always has a point.
func yamlFloat(s string) string {
	s = strings.Replace(s, "inf", ".inf", 1)
	s = strings.Replace(s, "nan", ".nan", 1)
	if strings.Contains(s, ".") {
		return s
	}
	return strings.Replace(s, "e", ".0e", 1)
}

// shared makes the node of a value that becomes an alias where it comes again.
func (t *yamlTree) shared(v Value, owned bool, kind yamlout.Kind, fill func(*yamlout.Node)) *yamlout.Node {
	n := t.seen[v]
	if n == nil {
		n = &yamlout.Node{Kind: kind}
		t.seen[v] = n
		fill(n)
	} else if n.Anchor == "" {
		t.m.willChange(owned) // only Ansible's copies of the variables say which values are one
		t.anchors++
		n.Anchor = fmt.Sprintf("id%03d", t.anchors)
	}
	return n
}

func (t *yamlTree) fill(n *yamlout.Node, items []Value) {
	innermost := true
	for _, item := range items {
		child := t.node(item)
		n.Items = append(n.Items, child)
		if child.Kind >= yamlout.List || t.styled {
			innermost = false
		}
	}
	if is[None](t.flow) {
		n.Flow = innermost
	} else {
		n.Flow = t.m.truth(t.flow)
	}
}

// keys returns those of d in order, or as they are if Python cannot order them.
func (t *yamlTree) keys(d *Dict) []Value {
	keys := t.m.items(d)
	if t.sorted && (sortable(keys) || all(keys, is[*date]) || all(keys, is[*List])) {
		return t.m.sorted(keys, itself, false)
	}
	return keys
}
