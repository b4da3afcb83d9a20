package yamlfile

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/report"
)

// Options says how one kind of file is judged.
type Options struct {
	// Code is that of every finding.
	Code string
	// Unknown is the severity of a field that the struct lacks. Fields named x-* are free.
	Unknown report.Severity
}

// Decode fills the struct that out points to, by its yaml tags, and returns the
// file's top, which holds the faults. The error is for text that is not one
// YAML document. A struct's field Line gets its line, and the faults inside a
// struct whose method Lenient returns true are warnings.
func Decode(name string, data []byte, out any, o Options) (Place, error) {
	top, err := Open(name, data, o)
	if err == nil {
		top.Decode(out)
	}
	return top, err
}

// Open is the first half of Decode, for a caller that edits what is decoded.
func Open(name string, data []byte, o Options) (Place, error) {
	docs, err := Documents(name, data)
	if err != nil {
		return Place{}, err
	}
	if len(docs) > 1 {
		err := fmt.Errorf("%s:%d: a second YAML document", name, docs[1].Line)
		return Place{}, report.Hint(err, "remove the --- above it")
	}
	top := &yaml.Node{Kind: yaml.MappingNode, Line: 1}
	if len(docs) == 1 {
		top = docs[0]
	}
	return Place{file: newFile(name, o), node: top}, nil
}

// Decode is the second half of Decode.
func (p Place) Decode(out any) { decoder{}.value(p, "the file", reflect.ValueOf(out).Elem()) }

// Freeform is a map whose content has no fixed shape. The decoder leaves it for the caller to read.
type Freeform interface{ Freeform() }

// Extensible is a struct that takes further fields, depending on what its mapping says.
type Extensible interface {
	// Extensions returns pointers to the structs that receive the further fields.
	Extensions(Place) []any
	// Useful returns those of the fields that the hint for an unknown one may offer.
	Useful(at Place, fields []string) []string
}

// fieldLimit bounds the fields of a struct and its extensions together.
const fieldLimit = 64

// shape is what the decoder needs to know of a struct's type.
type shape struct {
	names  []string
	fields [][]int
	line   []int
}

// decoder remembers the shape of each type that it has met.
type decoder map[reflect.Type]*shape

func (d decoder) shape(t reflect.Type) *shape {
	if known := d[t]; known != nil {
		return known
	}
	s := &shape{}
	for _, f := range reflect.VisibleFields(t) {
		if f.Name == "Line" {
			s.line = f.Index
		} else if name := FieldName(f); name != "" {
			s.names = append(s.names, name)
			s.fields = append(s.fields, f.Index)
		}
	}
	d[t] = s
	return s
}

// FieldName returns the name that a struct's field has in a file, or "" if it is not read from one.
func FieldName(f reflect.StructField) string {
	name := f.Tag.Get("yaml")
	if name == "-" || f.Anonymous {
		return ""
	}
	return name
}

// receiver is a struct that takes some of a mapping's fields.
type receiver struct {
	*shape
	value reflect.Value
}

// receivers is a struct and its extensions.
type receivers []receiver

// field returns the field of that name, with its number among all the fields. The number is -1 if there is none.
func (all receivers) field(name string) (reflect.Value, int) {
	before := 0
	for _, r := range all {
		if i := slices.Index(r.names, name); i >= 0 {
			return r.value.FieldByIndex(r.fields[i]), before + i
		}
		before += len(r.names)
	}
	return reflect.Value{}, -1
}

// offered returns the fields that the hint for an unknown one may name.
func (all receivers) offered(mapping Place) []string {
	var names []string
	for _, r := range all {
		names = append(names, r.names...)
	}
	if e, ok := all[0].value.Addr().Interface().(Extensible); ok {
		return e.Useful(mapping, names)
	}
	return names
}

func (d decoder) value(p Place, name string, v reflect.Value) {
	optional := v.Kind() == reflect.Pointer
	if optional {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if p.file.isFull() {
		return
	}
	if v.Kind() == reflect.Map && v.Addr().Type().Implements(reflect.TypeFor[Freeform]()) {
		return
	}
	n := Resolve(p.node)
	var want string
	switch {
	case isUnquotedPlaceholder(n):
		want = "in quotes\n" + quoteHint
	case hasTooManyMappings(v, n):
		want = fmt.Sprintf("within the limit of %d items", mappingLimit)
	case v.Kind() == reflect.Slice && n.Kind == yaml.SequenceNode:
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		name = "an item of " + name
		for i, item := range n.Content {
			d.value(p.to(item), name, v.Index(i))
		}
	case v.Kind() == reflect.Slice:
		want = "a list\nwrite it as [first, second]"
	case v.Kind() == reflect.Struct && n.Kind == yaml.MappingNode:
		d.fields(p, v)
	case v.Kind() == reflect.Map && n.Kind == yaml.MappingNode:
		d.entries(p, v)
	case v.Kind() == reflect.Struct || v.Kind() == reflect.Map:
		want = `a mapping, with "name: value" lines`
	case isNull(n):
		want = "given a value\nempty text is written \"\""
	case n.Kind != yaml.ScalarNode:
		want = "a single value, not a list or a mapping\ntext that starts with [ or {, or holds \": \", needs quotes"
	default:
		want = scalar(n.Value, v, optional)
	}
	if want != "" {
		p.Errorf("%s must be %s", name, want)
		p.file.broken[p.node] = true
	}
}

// fields decodes a mapping into a struct and its extensions.
func (d decoder) fields(p Place, v reflect.Value) {
	firstFault := len(p.file.faults)
	own := d.shape(v.Type())
	if own.line != nil {
		v.FieldByIndex(own.line).SetInt(int64(p.Line()))
	}
	all := append(make(receivers, 0, 2), receiver{own, v})
	if e, ok := v.Addr().Interface().(Extensible); ok {
		for _, pointer := range e.Extensions(p) {
			extension := reflect.ValueOf(pointer).Elem()
			all = append(all, receiver{d.shape(extension.Type()), extension})
		}
	}
	var setBy [fieldLimit]*yaml.Node
	var offered []string
	pairs(p.node, func(owner, key, value *yaml.Node) bool {
		if strings.HasPrefix(key.Value, "x-") || p.file.isFull() {
			return true
		}
		field, i := all.field(key.Value)
		switch {
		case i < 0:
			if offered == nil { // that looks through the whole mapping, so it is done once
				offered = all.offered(p)
			}
			at := p.to(key)
			at.lenient = p.file.unknown != report.Error
			at.Errorf("unknown field %.64q\n%s", key.Value, p.file.suggest(key, offered))
		case setBy[i] == nil:
			setBy[i] = owner
			if !isEmptyCollection(value, field) {
				d.value(p.to(value), key.Value, field)
			}
		case setBy[i] == owner && owner == Resolve(p.node):
			p.to(key).Errorf("%s is given twice", key.Value)
		}
		return true
	})
	if l, ok := v.Addr().Interface().(interface{ Lenient() bool }); ok && l.Lenient() {
		for i := firstFault; i < len(p.file.faults); i++ {
			p.file.faults[i].Severity = report.Warning
		}
	}
}

// entries decodes a mapping into a map.
func (d decoder) entries(p Place, v reflect.Value) {
	v.Set(reflect.MakeMap(v.Type()))
	pairs(p.node, func(owner, key, value *yaml.Node) bool {
		if key.Kind != yaml.ScalarNode || isMerge(key) {
			p.to(key).Errorf("a name must be plain text, and << must merge a mapping")
			return true
		}
		if strings.HasPrefix(key.Value, "x-") && isCollection(v.Type().Elem()) {
			return true
		}
		name := reflect.ValueOf(key.Value)
		if v.MapIndex(name).IsValid() {
			if owner == Resolve(p.node) {
				p.to(key).Errorf("%q is given twice", key.Value)
			}
			return true
		}
		item := reflect.New(v.Type().Elem()).Elem()
		if !isEmptyCollection(value, item) {
			d.value(p.to(value), strconv.Quote(key.Value), item)
		}
		v.SetMapIndex(name, item)
		return true
	})
}

// isEmptyCollection reports whether nothing is written where a list or a mapping belongs.
func isEmptyCollection(n *yaml.Node, v reflect.Value) bool {
	return isNull(Resolve(n)) && isCollection(v.Type())
}

// scalar sets v, or returns what the text should have been. Text is kept as
// it was typed, so that 1.10 and 0644 are not read as numbers.
func scalar(text string, v reflect.Value, optional bool) (want string) {
	switch target := v.Addr().Interface().(type) {
	case *string:
		*target = text
		if strings.Contains(text, "\x00") {
			return "text with no NUL byte"
		}
	case *bool:
		word := strings.ToLower(text)
		isFalse := word == "false" || word == "no" || word == "off"
		isTrue := word == "true" || word == "yes" || word == "on"
		// A faulty value counts as true, so that "wired: maybe" does not make its own fault a warning.
		*target = !isFalse
		if !isFalse && !isTrue {
			return "true or false"
		}
	case *int, *int64:
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if err != nil {
			return "a whole number"
		}
		v.SetInt(n)
	case *time.Duration:
		length, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if err != nil {
			return "a duration with its unit, such as 30s, 5m or 1h30m"
		}
		readsAsAbsent := length == 0 && !optional
		if length < 0 || readsAsAbsent {
			return "longer than zero"
		}
		*target = length
	case encoding.TextUnmarshaler:
		if err := target.UnmarshalText([]byte(text)); err != nil {
			return err.Error()
		}
	}
	return ""
}

// mappingLimit bounds a list or a mapping of structs, each of which is far larger than the text that asks for it.
const mappingLimit = 100_000

func hasTooManyMappings(v reflect.Value, n *yaml.Node) bool {
	items := len(n.Content)
	if n.Kind == yaml.MappingNode {
		items /= 2
	}
	hasItems := v.Kind() == reflect.Slice || v.Kind() == reflect.Map
	return items > mappingLimit && hasItems && isCollection(v.Type().Elem())
}

func isCollection(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct || t.Kind() == reflect.Map || t.Kind() == reflect.Slice
}

// isUnquotedPlaceholder recognises {{NAME}}, which to YAML is a mapping whose key is a mapping.
func isUnquotedPlaceholder(n *yaml.Node) bool {
	return n.Kind == yaml.MappingNode && len(n.Content) == 2 && n.Content[0].Kind == yaml.MappingNode
}
