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

	"holdfast/internal/report"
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
		return Place{}, report.Hint(fmt.Errorf("%s:%d: a second YAML document", name, docs[1].Line), "remove the --- above it")
	}
	docs = append(docs, &yaml.Node{Kind: yaml.MappingNode, Line: 1})
	return Place{file: newFile(name, o), node: docs[0]}, nil
}

// Decode is the second half of Decode.
func (p Place) Decode(out any) { decoder{}.value(p, "the file", reflect.ValueOf(out).Elem()) }

// Freeform is a map whose content has no fixed shape. The decoder leaves it for the caller to read.
type Freeform interface{ Freeform() }

// Extensible is a struct that takes further fields, depending on what its mapping
// says. Extension returns a pointer to the struct that receives them, or nil.
// Useful returns those of the fields that the hint for an unknown one may offer.
type Extensible interface {
	Extension(Place) any
	Useful(at Place, fields []string) []string
}

// shape is what the decoder needs to know of a struct. With its extension, it has at most 64 fields.
type shape struct {
	names  []string
	fields [][]int
	line   []int
}

type decoder map[reflect.Type]*shape

func (d decoder) shape(t reflect.Type) *shape {
	if d[t] == nil {
		d[t] = &shape{}
		for _, f := range reflect.VisibleFields(t) {
			if f.Name == "Line" {
				d[t].line = f.Index
			} else if name := f.Tag.Get("yaml"); name != "" && name != "-" && !f.Anonymous {
				d[t].names, d[t].fields = append(d[t].names, name), append(d[t].fields, f.Index)
			}
		}
	}
	return d[t]
}

func (d decoder) value(p Place, name string, v reflect.Value) {
	optional := v.Kind() == reflect.Pointer
	if optional {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if len(p.file.faults) > faultLimit {
		return
	}
	n, want := Resolve(p.node), ""
	switch {
	case v.Kind() == reflect.Map && v.Addr().Type().Implements(reflect.TypeFor[Freeform]()):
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

func (d decoder) fields(p Place, v reflect.Value) {
	s, first := d.shape(v.Type()), len(p.file.faults)
	if s.line != nil {
		v.FieldByIndex(s.line).SetInt(int64(p.Line()))
	}
	names, fieldAt := s.names, func(i int) reflect.Value { return v.FieldByIndex(s.fields[i]) }
	e, extensible := v.Addr().Interface().(Extensible)
	if extensible {
		if more := reflect.ValueOf(e.Extension(p)); more.IsValid() {
			own, extra := fieldAt, d.shape(more.Elem().Type())
			names, fieldAt = slices.Concat(names, extra.names), func(i int) reflect.Value {
				if i < len(s.names) {
					return own(i)
				}
				return more.Elem().FieldByIndex(extra.fields[i-len(s.names)])
			}
		}
	}
	var setBy [64]*yaml.Node
	pairs(p.node, func(owner, key, value *yaml.Node) bool {
		switch i := slices.Index(names, key.Value); {
		case strings.HasPrefix(key.Value, "x-") || len(p.file.faults) > faultLimit:
		case i < 0:
			at := p.to(key)
			at.lenient = p.file.unknown != report.Error
			offered := names
			if extensible {
				offered = e.Useful(p, names)
			}
			at.Errorf("unknown field %.64q\n%s", key.Value, p.file.suggest(key, offered))
		case setBy[i] == nil:
			setBy[i] = owner
			if field := fieldAt(i); !isNull(Resolve(value)) || !isCollection(field.Type()) {
				d.value(p.to(value), key.Value, field)
			}
		case setBy[i] == owner && owner == Resolve(p.node):
			p.to(key).Errorf("%s is given twice", key.Value)
		}
		return true
	})
	if l, ok := v.Addr().Interface().(interface{ Lenient() bool }); ok && l.Lenient() {
		for i := first; i < len(p.file.faults); i++ {
			p.file.faults[i].Severity = report.Warning
		}
	}
}

func (d decoder) entries(p Place, v reflect.Value) {
	v.Set(reflect.MakeMap(v.Type()))
	pairs(p.node, func(owner, key, value *yaml.Node) bool {
		switch name := reflect.ValueOf(key.Value); {
		case key.Kind != yaml.ScalarNode || isMerge(key):
			p.to(key).Errorf("a name must be plain text, and << must merge a mapping")
		case strings.HasPrefix(key.Value, "x-") && isCollection(v.Type().Elem()):
		case !v.MapIndex(name).IsValid():
			item := reflect.New(v.Type().Elem()).Elem()
			if !isNull(Resolve(value)) || !isCollection(item.Type()) {
				d.value(p.to(value), strconv.Quote(key.Value), item)
			}
			v.SetMapIndex(name, item)
		case owner == Resolve(p.node):
			p.to(key).Errorf("%q is given twice", key.Value)
		}
		return true
	})
}

// scalar sets v, or returns what the text should have been. Text is kept as
// it was typed, so that 1.10 and 0644 are not read as numbers.
func scalar(text string, v reflect.Value, optional bool) (want string) {
	switch target := v.Addr().Interface().(type) {
	case *string:
		if *target = text; strings.Contains(text, "\x00") {
			return "text with no NUL byte"
		}
	case *bool:
		i := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(text))
		if *target = i%2 != 0; i < 0 {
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
		} else if length < 0 || length == 0 && !optional { // zero would read as absent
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
	return items > mappingLimit && (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && isCollection(v.Type().Elem())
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
