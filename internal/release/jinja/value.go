package jinja

import (
	"math/big"
	"slices"
	"strconv"

	"holdfast/internal/release/jinja/syntax"
)

// A Value is a Str, Int, Float, Bool, None, *List, *Dict, *Lazy or Func, or one
// of the types that only YAML and templates make, such as a date.
type Value interface{ typeName() string }

type (
	// Str is text.
	Str string
	// Int is a whole number.
	Int int64
	// Float is a number with a fraction.
	Float float64
	// Bool is true or false.
	Bool bool
	// None is YAML's null.
	None struct{}
	// Func is a function that templates can call, with positional arguments.
	Func func(args []Value) (Value, error)
	// A Lazy is a mapping whose entries are read only when a template uses them.
	Lazy struct {
		Keys []string
		// Get is called with one of Keys. It returns nil if that has no value.
		Get func(key string) (Value, error)
	}
	// A List is a list. Inside a render it may also be a tuple.
	List struct {
		Items []Value
		kind  listKind
		owned bool // a render made it, and may change it
	}
)

// NewList returns a list of the items.
func NewList(items ...Value) *List { return &List{Items: items} }

type listKind uint8

const (
	plainList listKind = iota
	tuple
	groupTuple // groupby's, whose items are also called grouper and list
)

// derived returns the kind of a slice, a sum or a multiple of such a list.
func (k listKind) derived() listKind {
	if k == groupTuple {
		return tuple
	}
	return k
}

// sameListType reports whether both are lists or both are tuples.
func sameListType(a, b *List) bool { return a.kind.derived() == b.kind.derived() }

// Ansible has four classes of text, which type_debug tells apart. A Str is its AnsibleUnicode.
type (
	str       string // text that a template made
	nativeStr string // what string, to_json and their like return
	markup    string // what escape, safe and tojson return; it escapes what is added to it
)

type (
	// A bigInt is an integer that no Int can hold.
	bigInt struct{ *big.Int }
	// A date is a date or a time from YAML, which can only be printed.
	date struct{ class, iso, repr string }
	// A span is what range returns.
	span struct{ start, stop, step, length int64 }
	// A view is what the keys, values or items method of a mapping returns.
	view struct {
		of     *Dict
		method string
	}
	// allVars is Ansible's vars, a mapping of every variable.
	allVars   struct{}
	namespace struct{ Dict }
	// An object is a macro, a method, a loop or the like. Either function may be nil.
	object struct {
		class string
		attr  func(name string) Value // returns nil for a name that it lacks
		call  func(arguments) Value
	}
	// An undefined stands for a missing name, key or item. Only a few filters and tests accept it.
	undefined struct {
		source  *syntax.Expr // the first expression that gave it
		unknown bool         // source is a name that Lookup does not have
		lenient bool         // it comes from an if without an else, and acts as empty
		cause   error        // it is a variable that needs something undefined
	}
)

func (Str) typeName() string        { return "str" }
func (str) typeName() string        { return "str" }
func (nativeStr) typeName() string  { return "str" }
func (markup) typeName() string     { return "Markup" }
func (Int) typeName() string        { return "int" }
func (bigInt) typeName() string     { return "int" }
func (Float) typeName() string      { return "float" }
func (Bool) typeName() string       { return "bool" }
func (None) typeName() string       { return "NoneType" }
func (Func) typeName() string       { return "function" }
func (*Lazy) typeName() string      { return "dict" }
func (*Dict) typeName() string      { return "dict" }
func (allVars) typeName() string    { return "dict" }
func (l *List) typeName() string    { return [...]string{"list", "tuple", "_GroupTuple"}[l.kind] }
func (d *date) typeName() string    { return d.class }
func (span) typeName() string       { return "range" }
func (v view) typeName() string     { return "dict_" + v.method }
func (*namespace) typeName() string { return "Namespace" }
func (o *object) typeName() string  { return o.class }
func (*undefined) typeName() string { return "Undefined" }

func asText(v Value) (string, bool) {
	switch v := v.(type) {
	case Str:
		return string(v), true
	case str:
		return string(v), true
	case nativeStr:
		return string(v), true
	case markup:
		return string(v), true
	}
	return "", false
}

// asInt accepts a boolean too, as Python does wherever it wants an integer.
func asInt(v Value) (int64, bool) {
	switch v := v.(type) {
	case Int:
		return int64(v), true
	case Bool:
		if v {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}

func asBig(v Value) (*big.Int, bool) {
	if n, ok := asInt(v); ok {
		return big.NewInt(n), true
	}
	n, ok := v.(bigInt)
	return n.Int, ok
}

// asList accepts a list, and no tuple.
func asList(v Value) (*List, bool) {
	l, ok := v.(*List)
	return l, ok && l.kind == plainList
}

func is[T Value](v Value) bool {
	_, ok := v.(T)
	return ok
}

func isText(v Value) bool {
	_, ok := asText(v)
	return ok
}

func isNumber(v Value) bool { return is[Int](v) || is[Float](v) || is[Bool](v) || is[bigInt](v) }

func (m *machine) needText(v Value) string {
	s, ok := asText(v)
	if !ok {
		panic(m.mismatch(v, "text"))
	}
	return s
}

// needInt returns a count or an index. One that is beyond every limit is cut down to a size that cannot overflow.
func (m *machine) needInt(v Value) int {
	const huge = 1 << 29
	if n, ok := v.(bigInt); ok {
		return n.Sign() * huge
	}
	n, ok := asInt(v)
	if !ok {
		panic(m.mismatch(v, "an integer"))
	}
	return int(min(max(n, -huge), huge))
}

func (m *machine) needDict(v Value) *Dict {
	d, ok := v.(*Dict)
	if !ok {
		panic(m.mismatch(v, "a mapping"))
	}
	return d
}

// list makes a list of a slice that nothing else holds.
func (m *machine) list(items []Value) *List {
	m.reserve(len(items)+3, slotBytes)
	return &List{Items: items, owned: true}
}

func (m *machine) tuple(items ...Value) *List {
	l := m.list(items)
	l.kind = tuple
	return l
}

func (m *machine) push(l *List, v Value) {
	m.spend(1)
	m.reserve(1, itemBytes)
	l.Items = append(l.Items, v)
}

// needDefined fails if v is undefined.
func (m *machine) needDefined(v Value) {
	switch v := v.(type) {
	case *undefined:
		m.raise(v.error())
	case allVars:
		m.refuse("vars other than as vars[NAME]")
	}
}

func (u *undefined) error() error {
	if u.cause != nil {
		return u.cause
	}
	err := &UndefinedError{What: spell(u.source)}
	if u.unknown {
		err.Name = err.What
	}
	return err
}

// needDefinedOrLenient fails if v is undefined, unless it comes from an if without an else.
func (m *machine) needDefinedOrLenient(v Value) {
	if u, ok := v.(*undefined); !ok || !u.lenient {
		m.needDefined(v)
	}
}

// spell writes an expression for an error, leaving out all that could be a value.
func spell(e *syntax.Expr) string {
	if e == nil {
		return "an item or an attribute"
	}
	switch e.Kind {
	case syntax.Name:
		return e.Text
	case syntax.Attr:
		return spell(e.Args[0]) + "." + e.Text
	case syntax.Item:
		key := e.Args[1]
		if key.Kind == syntax.Name || key.Kind == syntax.Integer {
			return spell(e.Args[0]) + "[" + key.Text + "]"
		}
		if key.Kind == syntax.String && len(key.Text) <= 40 {
			return spell(e.Args[0]) + "[" + strconv.Quote(key.Text) + "]"
		}
		return spell(e.Args[0]) + "[...]"
	case syntax.Filter:
		return spell(e.Args[0]) + "|" + e.Text
	case syntax.Call:
		return spell(e.Args[0]) + "(...)"
	case syntax.Cond:
		return "an if without an else"
	}
	return "(...)"
}

// fromCaller takes the result of one of the caller's functions.
func (m *machine) fromCaller(v Value, err error) Value {
	if err != nil {
		m.raise(err)
	}
	if text, ok := asText(v); ok && !is[str](v) && !m.gaveTags {
		m.gaveTags = hasTags(text)
	}
	if v != nil && m.copies {
		return m.deepCopy(v)
	}
	return v
}

func (m *machine) deepCopy(v Value) Value {
	m.enter()
	defer m.leave()
	switch v := v.(type) {
	case *List:
		l := m.list(slices.Clone(v.Items))
		l.kind = v.kind
		for i, item := range l.Items {
			l.Items[i] = m.deepCopy(item)
		}
		return l
	case *Dict:
		d := m.copyDict(v)
		for i := range d.entries {
			d.entries[i].value = m.deepCopy(d.entries[i].value)
		}
		return d
	}
	return v
}

// readLazy reads all of a Lazy, and returns any other value as it is.
func (m *machine) readLazy(v Value) Value {
	lazy, ok := v.(*Lazy)
	if !ok {
		return v
	}
	m.enter()
	defer m.leave()
	d := m.dict()
	d.owned = m.copies
	for _, key := range lazy.Keys {
		if value := m.fromCaller(lazy.Get(key)); value != nil {
			m.set(d, Str(key), m.readLazy(value))
		}
	}
	return d
}

// willChange comes before any change to a list or a mapping.
func (m *machine) willChange(owned bool) {
	if !owned {
		m.raise(errShared)
	}
}
