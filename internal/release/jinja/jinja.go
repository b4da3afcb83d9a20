// Package jinja renders Jinja templates to the bytes that the template module of
// ansible-core 2.14 gives, or fails with an error that names what it does not
// support. Its values behave as Python's do, and its tests ask Ansible itself.
//
// A render reads nothing but what its Env gives it, changes none of that, and has
// a budget of steps, memory and depth. Any value may be a secret, so an error
// holds only names that the template spells, and the names of types.
//
// Inside the package an error is a panic with an *Error, which machine.guard
// turns back into a result. That keeps each filter as short as its definition.
package jinja

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

// An Env is everything that a render can read.
type Env struct {
	// Lookup gives the value of a name, or nil if it has none. It comes before
	// the built-in names, and may be asked for a name more than once.
	Lookup func(name string) (Value, error)
	// Load reads a file for include, import and extends. The path is clean, does
	// not lead upwards, and is relative to the same directory as the name given
	// to Parse. After fs.ErrNotExist, the next place is tried.
	Load func(path string) ([]byte, error)
	// Root is the directory in which such files are looked for, if that is not the top.
	Root string
	// Getenv gives the text for lookup('env', name). It may give nil only if optional is set, and may itself be nil.
	Getenv func(name string, optional bool) (Value, error)
	// Templated reports whether Lookup would give a variable for which IsTemplated holds. It may be nil.
	Templated func(name string) bool
	// KeepText is asked when a text in a file of variables cannot be rendered. If it
	// agrees, the text stays as it is written, and the render goes on. It may be nil.
	KeepText func(file string, failure error) bool
}

// An Error is a failure at a place in a template or a YAML file.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// An UndefinedError says that a template used something that has no value.
type UndefinedError struct {
	Name string // the name that Lookup did not have, if the template spells it
	What string // the expression, such as item.port
}

func (e *UndefinedError) Error() string { return e.What + " is undefined" }

// ErrLimit is in the error of a template that is too large, or passes its budget of steps, memory or depth.
var ErrLimit = errors.New("a limit was passed")

var (
	errUnsupported = errors.New("is not supported")
	errInternal    = errors.New("internal error in the template engine")
)

func unsupported(feature string) error { return fmt.Errorf("%s %w", feature, errUnsupported) }

// A Template is a parsed template. It can be rendered many times, also at once.
type Template struct {
	name     string
	tree     *syntax.Tree
	options  syntax.Options
	newlines int // at the end of the source
	size     int // of the source

	hasHeader  bool // it starts with #jinja2:
	inVariable bool // it is a text in a variable, and no file of its own
}

// Parse parses a template. It refuses a filter or a test that Ansible does not have.
func Parse(name string, source []byte) (*Template, error) {
	t, err := parseTop(name, string(source))
	if err == nil {
		err = t.unknownName()
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// parseTop parses a template that may have a #jinja2: header, which an included one may not.
func parseTop(name, source string) (*Template, *Error) {
	options, rest, line, err := syntax.Header(source)
	if err != nil {
		return nil, syntaxError(name, err)
	}
	t, failed := parse(name, rest, line, options)
	if failed != nil {
		return nil, failed
	}
	t.newlines = trailingNewlines(source)
	t.hasHeader = line > 1
	return t, nil
}

func trailingNewlines(s string) int { return len(s) - len(strings.TrimRight(s, "\n")) }

func parse(name, source string, line int, options syntax.Options) (*Template, *Error) {
	registered.Do(register)
	t := &Template{name: name, options: options, size: len(source)}
	var err *syntax.Error
	if t.tree, err = syntax.Parse(source, line, &t.options); err != nil {
		return nil, syntaxError(name, err)
	}
	return t, nil
}

func syntaxError(name string, err *syntax.Error) *Error {
	if err.Unsupported {
		return &Error{name, err.Line, unsupported(err.Message)}
	}
	if err.Limit {
		return &Error{name, err.Line, limitError(err.Message)}
	}
	return &Error{name, err.Line, errors.New(err.Message)}
}

// Render renders the template.
func (t *Template) Render(env Env) ([]byte, error) { return t.Append([]byte{}, env) }

// Append renders the template at the end of buf.
func (t *Template) Append(buf []byte, env Env) ([]byte, error) {
	m := &machine{env: env}
	var out, ending string
	err := m.complete(func() {
		out = m.text(m.body(t))
		ending = m.ending(t, out)
	})
	if err != nil {
		return nil, err
	}
	if m.omitted != nil && strings.Contains(strings.ToLower(out), omitDigits) {
		return nil, m.omitted
	}
	buf = slices.Grow(buf, len(out)+len(ending))
	buf = append(buf, out...)
	return append(buf, ending...), nil
}

// Text returns v as {{ v }} prints it.
func Text(v Value) (string, error) {
	return convert(v, (*machine).printed)
}

// JSON returns v as JSON on one line, with its mappings in their order.
func JSON(v Value) (string, error) {
	return convert(v, func(m *machine, v Value) string { return m.json(v, jsonStyle{comma: ", ", colon: ": "}) })
}

func convert(v Value, how func(*machine, Value) string) (text string, err error) {
	m := &machine{}
	err = m.guard(func() { text = how(m, m.readLazy(v)) })
	return text, errors.Unwrap(err) // there is no file or line
}

// TypeName returns Python's name for the type of v.
func TypeName(v Value) string { return v.typeName() }
