package jinja

import (
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A Reading is what Variables has found in a file.
type Reading struct {
	// Variables maps each name to a value for Env.Lookup to give. It is nil if the node is no plain mapping.
	Variables *Dict
	// Respelled lists the numbers and times that a template would print otherwise than they are written.
	Respelled []Respelling
}

// A Respelling is a text without quotes that YAML reads as something else, as it reads 070 as 56.
type Respelling struct {
	// Variable is the one in which it is written.
	Variable         string
	Line             int
	Written, Printed string
}

// Variables reads a mapping of variables as Ansible does, which is by YAML 1.1: yes is true, 0644 is octal,
// 1:30 is 90 and 1e3 is text. A text with tags is rendered when a template uses it. The error is an *Error.
func Variables(file string, node *yaml.Node) (Reading, error) {
	var found Reading
	m := &machine{position: position{file: file}}
	r := yamlReader{m: m, variables: true, top: node}
	err := m.guard(func() { found.Variables, _ = r.value(node).(*Dict) })
	if found.Variables == nil {
		return found, err
	}
	for i, e := range found.Variables.entries {
		if first := firstFormula(e.value); first != nil {
			found.Variables.entries[i].value = &templated{e.value, first}
		}
	}
	found.Respelled = r.respelled
	return found, nil
}

type yamlReader struct {
	m         *machine
	variables bool // the values are the caller's, and not the result of a filter
	anchors   map[*yaml.Node]anchored
	respelled []Respelling
	// top is the mapping of variables, and current the name of the one that is being read.
	top     *yaml.Node
	current string
}

// anchored is what an alias stands for. Its value is nil until all of it is read.
type anchored struct {
	value Value
	steps int
}

func (r *yamlReader) value(n *yaml.Node) Value {
	m := r.m
	if r.variables {
		m.line = n.Line
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if known, ok := r.anchors[n]; ok {
		if known.value == nil {
			m.fail("an alias stands inside its own anchor")
		}
		m.spend(known.steps) // so that nothing that walks the value meets more than the limit
		return known.value
	}
	if n.Anchor == "" {
		return r.read(n)
	}
	if r.anchors == nil {
		r.anchors = map[*yaml.Node]anchored{}
	}
	before := m.steps
	r.anchors[n] = anchored{}
	v := r.read(n)
	r.anchors[n] = anchored{v, m.steps - before}
	return v
}

func (r *yamlReader) read(n *yaml.Node) Value {
	m := r.m
	m.enter()
	defer m.leave()
	tag := ""
	if n.Style&yaml.TaggedStyle != 0 {
		tag = n.Tag
	}
	if tag == "!unsafe" && r.variables && n.Kind != yaml.ScalarNode {
		plain := *n
		plain.Style &^= yaml.TaggedStyle
		return m.asWritten(r.read(&plain))
	}
	switch {
	case n.Kind == 0:
		return None{}
	case n.Kind == yaml.DocumentNode:
		return r.value(n.Content[0])
	case n.Kind == yaml.ScalarNode:
		return r.scalar(n, tag)
	case n.Kind == yaml.SequenceNode && (tag == "" || tag == "!!seq"):
		l := m.list(make([]Value, len(n.Content)))
		for i, item := range n.Content {
			l.Items[i] = r.value(item)
		}
		l.owned = !r.variables
		return l
	case n.Kind != yaml.MappingNode || (tag != "" && tag != "!!map"):
		m.refuse("a YAML tag on a list or a mapping")
	}
	return r.mapping(n)
}

// mapping puts the keys that << merges first, and lets the mapping's own ones win.
func (r *yamlReader) mapping(n *yaml.Node) *Dict {
	m := r.m
	d := m.dict()
	d.owned = !r.variables
	var own []Value
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		isPlain := key.Kind == yaml.ScalarNode && key.Style == 0
		if isPlain && key.Value == "" {
			m.refuse("a colon with no key before it")
		}
		if isPlain && key.Value == "<<" {
			r.merge(d, value)
			continue
		}
		if n == r.top {
			r.current = key.Value
		}
		name := r.value(key)
		if f, ok := name.(*formula); ok { // Ansible renders no key
			name = Str(f.source)
		}
		own = append(own, name, r.value(value))
		m.needHash(name)
	}
	for pair := range slices.Chunk(own, 2) {
		m.set(d, pair[0], pair[1])
	}
	return d
}

// merge adds to d the mapping, or the list of mappings, that follows <<. The first of a list wins.
func (r *yamlReader) merge(d *Dict, n *yaml.Node) {
	sources := []Value{r.value(n)}
	if l, ok := sources[0].(*List); ok {
		sources = l.Items
	}
	for _, source := range slices.Backward(sources) {
		r.m.update(d, r.m.needDict(source))
	}
}

// text returns a scalar as text or, if it is in a variable and has tags, as a formula.
func (r *yamlReader) text(n *yaml.Node, tag string) Value {
	if !r.variables {
		return str(n.Value)
	}
	if tag == "!unsafe" || !hasTags(n.Value) {
		return Str(n.Value)
	}
	r.m.reserve(1, entryBytes)
	line := n.Line
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		line++ // the text of a block starts on the line after its | or >
	}
	return newFormula(n.Value, r.m.file, line)
}

// yamlTag returns the tag of the type of v.
func yamlTag(v Value) string {
	if is[None](v) {
		return "!!null"
	}
	return "!!" + v.typeName()
}

func (r *yamlReader) scalar(n *yaml.Node, tag string) Value {
	m := r.m
	m.scan(n.Value)
	text := r.text(n, tag)
	isUnsafe := tag == "!unsafe" && r.variables
	isQuoted := tag == "" && n.Style != 0
	if tag == "!!str" || isUnsafe || isQuoted {
		return text
	}
	if tag == "!vault" {
		m.refuse("a value from Ansible's vault (!vault)")
	}
	v := m.plainScalar(n.Value)
	switch {
	case tag == "" && v == nil:
		return text
	case tag == "":
		r.noteSpelling(n, v)
	case tag == "!!float" && is[Int](v):
		return Float(m.needAnyFloat(text))
	case v == nil || tag != yamlTag(v):
		m.refuse("this YAML tag on this value")
	}
	return v
}

func (r *yamlReader) noteSpelling(n *yaml.Node, v Value) {
	if !r.variables || is[Bool](v) || is[None](v) {
		return
	}
	if printed := r.m.text(v); printed != n.Value {
		r.respelled = append(r.respelled, Respelling{r.current, n.Line, n.Value, printed})
	}
}

// yamlDocuments reads the text that from_yaml is given.
func (m *machine) yamlDocuments(text string) *List {
	m.spend(50 + 8*len(text))
	m.reserve(len(text), entryBytes) // the parser's nodes, which are large
	documents := m.list(nil)
	decoder := yaml.NewDecoder(strings.NewReader(m.needUTF8(text)))
	for {
		var node yaml.Node
		err := decoder.Decode(&node)
		if errors.Is(err, io.EOF) {
			return documents
		}
		if err != nil {
			m.fail("the text is not YAML") // the parser's message may quote it
		}
		r := &yamlReader{m: m}
		m.push(documents, r.value(&node))
	}
}

func addYAMLReaders() {
	filters.add("from_yaml_all", "_", func(m *machine, a bound) Value {
		if !isText(a.values[0]) {
			return a.values[0]
		}
		return m.yamlDocuments(a.text(0))
	})
	filters.add("from_yaml", "_", func(m *machine, a bound) Value {
		if !isText(a.values[0]) {
			return a.values[0]
		}
		documents := m.yamlDocuments(a.text(0)).Items
		if len(documents) > 1 {
			m.fail("the text holds several documents; use from_yaml_all")
		}
		if len(documents) == 0 {
			return None{}
		}
		return documents[0]
	})
}
