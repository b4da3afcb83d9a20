package jinja

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/jinja/pyre"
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
	} else if n.Anchor == "" {
		return r.read(n)
	} else if r.anchors == nil {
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
	tag := either(n.Style&yaml.TaggedStyle != 0, n.Tag, "")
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
	case n.Kind != yaml.MappingNode || tag != "" && tag != "!!map":
		m.refuse("a YAML tag on a list or a mapping")
	}
	return r.mapping(n)
}

// mapping puts the keys that << merges first, and lets the mapping's own ones win.
func (r *yamlReader) mapping(n *yaml.Node) *Dict {
	m, d := r.m, r.m.dict()
	d.owned = !r.variables
	var own []Value
	for pair := range slices.Chunk(n.Content, 2) {
		if key := pair[0]; key.Kind == yaml.ScalarNode && key.Style == 0 && key.Value == "" {
			m.refuse("a colon with no key before it")
		} else if key.Kind != yaml.ScalarNode || key.Style != 0 || key.Value != "<<" {
			if n == r.top {
				r.current = key.Value
			}
			name := r.value(key)
			if f, ok := name.(*formula); ok { // Ansible renders no key
				name = Str(f.source)
			}
			own = append(own, name, r.value(pair[1]))
			m.needHash(own[len(own)-2])
			continue
		}
		sources := []Value{r.value(pair[1])}
		if l, ok := sources[0].(*List); ok {
			sources = l.Items
		}
		for _, source := range slices.Backward(sources) {
			m.update(d, m.needDict(source))
		}
	}
	for pair := range slices.Chunk(own, 2) {
		m.set(d, pair[0], pair[1])
	}
	return d
}

func (r *yamlReader) scalar(n *yaml.Node, tag string) Value {
	m := r.m
	m.scan(n.Value)
	text := either[Value](r.variables, Str(n.Value), str(n.Value))
	if r.variables && tag != "!unsafe" && hasTags(n.Value) {
		m.reserve(1, entryBytes)
		// The text of a block starts on the line after its | or >.
		isBlock := n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0
		text = newFormula(n.Value, m.file, n.Line+either(isBlock, 1, 0))
	}
	if tag == "!!str" || (tag == "!unsafe" && r.variables) || (tag == "" && n.Style != 0) {
		return text
	} else if tag == "!vault" {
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
	case v == nil || tag != "!!"+either(is[None](v), "null", v.typeName()):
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

// yamlForms matches what YAML 1.1 takes for a number or a time. Group 1 is an integer, 2 a float, and the others a time.
var yamlForms = sync.OnceValue(func() *pyre.Regexp {
	re, _ := pyre.Compile(`(?a)([-+]?(?:0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*+(?::[0-5]?\d)*))`+
		`|([-+]?\d[\d_]*+(?:\.[\d_]*(?:[eE][-+]\d+)?|(?::[0-5]?\d)+\.[\d_]*)|\.\d[\d_]*(?:[eE][-+]\d+)?|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))`+
		`|(?=\d{4}-\d\d-\d\d\Z|.{11})(\d{4})-(\d\d?)-(\d\d?)(?:(?:[Tt]|[ \t]+)(\d\d?):(\d\d):(\d\d)(?:\.(\d*))?(?:[ \t]*(Z|[-+]\d\d?)(?:(?<!Z):(\d\d))?)?)?`,
		0, func(int) {})
	return re
})

// yamlForm returns the match of a text that is a number or a time if it has no quotes, or nil.
func (m *machine) yamlForm(s string) *pyre.Search {
	if s == "" || !strings.Contains("+-.0123456789", s[:1]) {
		return nil
	}
	form := m.search(yamlForms(), s)
	return either(form.AtStart(true), form, nil)
}

// yamlWord returns the boolean or the null that a text without quotes stands for, or nil.
func yamlWord(s string) Value {
	switch s {
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return Bool(true)
	case "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return Bool(false)
	case "", "~", "null", "Null", "NULL":
		return None{}
	}
	return nil
}

// plainScalar returns what a text without quotes stands for, or nil if that is the text.
func (m *machine) plainScalar(s string) Value {
	form := m.yamlForm(s)
	if form == nil {
		return yamlWord(s)
	} else if _, isTime := form.Group(3); isTime {
		return m.timestamp(form)
	}
	_, isInt := form.Group(1)
	digits := strings.ReplaceAll(strings.TrimLeft(strings.ToLower(s), "+-"), "_", "")
	var n Value = Int(0)
	switch {
	case digits == ".inf" || digits == ".nan":
		n = Float(either(digits == ".inf", math.Inf(1), math.NaN()))
	case isInt && digits[0] == '0':
		if n = m.whole(str(digits), either[Int](strings.ContainsAny(digits, "bx"), 0, 8)); n == nil {
			m.fail("a number has no digits")
		}
	default:
		var scale Value = Int(1)
		m.reserve(strings.Count(digits, ":"), slotBytes)
		for _, part := range slices.Backward(strings.Split(digits, ":")) {
			var digit Value = Float(m.needAnyFloat(str(part)))
			if isInt {
				digit = m.needWhole(str(part))
			}
			n, scale = m.binary(n, "+", m.binary(digit, "*", scale)), m.binary(scale, "*", Int(60))
		}
	}
	return m.binary(n, "*", either[Int](s[0] == '-', -1, 1))
}

func (m *machine) timestamp(form *pyre.Search) *date {
	var n [9]int // year, month, day, hour, minute, second, microsecond, and the zone's hours and minutes
	for i := range n {
		digits, _ := form.Group(3 + i)
		n[i], _ = strconv.Atoi(either(i == 6, (digits + "000000")[:6], strings.TrimLeft(digits, "+-")))
	}
	t := time.Date(n[0], time.Month(n[1]), n[2], n[3], n[4], n[5], 0, time.UTC)
	offset := 60*n[7] + n[8]
	if n[0] == 0 || int(t.Month()) != n[1] || t.Day() != n[2] || n[3] > 23 || n[4] > 59 || n[5] > 59 || offset >= 24*60 {
		m.fail("there is no such date or time; put text that looks like one in quotes")
	}
	d := &date{"date", t.Format(time.DateOnly), fmt.Sprintf("datetime.date(%d, %d, %d)", n[0], n[1], n[2])}
	if _, hasTime := form.Group(6); !hasTime {
		return d
	}
	d.class, d.iso = "datetime", t.Format("2006-01-02T15:04:05")
	d.repr = fmt.Sprintf("datetime.datetime(%d, %d, %d, %d, %d", n[0], n[1], n[2], n[3], n[4])
	if n[6] > 0 {
		d.iso, d.repr = d.iso+fmt.Sprintf(".%06d", n[6]), d.repr+fmt.Sprintf(", %d, %d", n[5], n[6])
	} else if n[5] > 0 {
		d.repr += fmt.Sprintf(", %d", n[5])
	}
	if zone, zoned := form.Group(10); zoned && offset == 0 {
		d.iso, d.repr = d.iso+"+00:00", d.repr+", tzinfo=datetime.timezone.utc"
	} else if zoned {
		d.iso += fmt.Sprintf("%c%02d:%02d", zone[0], offset/60, offset%60)
		d.repr += fmt.Sprintf(", tzinfo=datetime.timezone(datetime.timedelta(%sseconds=%d))",
			either(zone[0] == '-', "days=-1, ", ""), 60*either(zone[0] == '-', 24*60-offset, offset))
	}
	d.repr += ")"
	return d
}

// yamlDocuments reads the text that from_yaml is given.
func (m *machine) yamlDocuments(text string) *List {
	m.spend(50 + 8*len(text))
	m.reserve(len(text), entryBytes) // the parser's nodes, which are large
	documents := m.list(nil)
	for decoder := yaml.NewDecoder(strings.NewReader(m.valid(text))); ; {
		var node yaml.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			m.fail("the text is not YAML") // the parser's message may quote it
		}
		m.push(documents, (&yamlReader{m: m}).value(&node))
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
		return append(documents, None{})[0]
	})
}
