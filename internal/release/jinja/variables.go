package jinja

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"holdfast/internal/release/jinja/syntax"
)

// Only text that Variables has read from a YAML file is ever rendered. Whatever else
// a caller supplies stays text, and so does the result of rendering a variable.

// ErrCircle is in the error of variables that are made from each other.
var ErrCircle = errors.New("variables refer to each other in a circle")

// ErrBadVariable is in the error of a variable that cannot be parsed.
var ErrBadVariable = errors.New("a variable is not valid Jinja")

// A formula is a text with tags in a variable.
type formula struct {
	source string
	file   string
	line   int
	parsed func() (*Template, *Error)
}

// A templated is a variable that has a formula somewhere in its value. A render never sees either type.
type templated struct {
	value Value
	// first is the formula that comes first in the file.
	first *formula
}

func (*formula) typeName() string   { return "str" }
func (*templated) typeName() string { return "variable" }

// IsTemplated reports whether a variable has to be rendered before it is used.
func IsTemplated(v Value) bool { return is[*templated](v) }

// Verbatim returns a text that stays text when a variable merely passes it on, even if it reads as a list.
func Verbatim(text string) Value { return nativeStr(text) }

func newFormula(source, file string, line int) *formula {
	f := &formula{source: source, file: file, line: line}
	f.parsed = sync.OnceValues(f.parse)
	return f
}

func (f *formula) parse() (*Template, *Error) {
	options, rest, line, bad := syntax.Header(f.source)
	if bad != nil {
		bad.Line = f.line
		return nil, syntaxError(f.file, bad)
	}
	if strings.Contains(rest, `\`) && strings.Contains(rest, "{{") {
		// Ansible doubles the backslashes in a pass of its own, which also drops a last newline.
		options.RawStrings = true
		rest = strings.TrimSuffix(rest, "\n")
	}
	t, err := parse(f.file, rest, f.line+line-1, options)
	if err != nil {
		return nil, err
	}
	t.newlines = trailingNewlines(f.source)
	t.inVariable = true
	return t, t.unknownName()
}

// firstFormula returns the first formula in a value, or nil.
func firstFormula(v Value) *formula {
	switch v := v.(type) {
	case *formula:
		return v
	case *List:
		for _, item := range v.Items {
			if f := firstFormula(item); f != nil {
				return f
			}
		}
	case *Dict:
		for _, e := range v.entries {
			if f := firstFormula(e.value); f != nil {
				return f
			}
		}
	}
	return nil
}

// mapLeaves copies lists and mappings, with all else in them changed. No render owns the copy.
func (m *machine) mapLeaves(v Value, change func(Value) Value) Value {
	m.enter()
	defer m.leave()
	switch v := v.(type) {
	case *List:
		l := m.list(slices.Clone(v.Items))
		l.kind = v.kind
		l.owned = false
		for i, item := range l.Items {
			l.Items[i] = m.mapLeaves(item, change)
		}
		return l
	case *Dict:
		d := m.copyDict(v)
		d.owned = false
		for i := range d.entries {
			d.entries[i].value = m.mapLeaves(d.entries[i].value, change)
		}
		return d
	}
	return change(v)
}

// asWritten returns a value with its formulas as text.
func (m *machine) asWritten(v Value) Value {
	if t, ok := v.(*templated); ok {
		v = t.value
	}
	return m.mapLeaves(v, func(leaf Value) Value {
		if f, ok := leaf.(*formula); ok {
			return Str(f.source)
		}
		return leaf
	})
}

// variableState is what a render knows of the variables that hold formulas.
type variableState struct {
	// extra holds the template_vars of the template lookups that are running.
	extra map[string]Value
	// results holds each variable that has been rendered. One that needs an undefined name is an *undefined.
	results map[string]Value
	// pending lists the variables that are being rendered, the innermost last.
	pending []string
}

// omitDigits stand for the random ones that end Ansible's omit. A template may compare with it, but not print it.
const omitDigits = "6f6d69746f6d69746f6d69746f6d69746f6d6974"

// stored returns one of the caller's variables or of Ansible's own as it is stored, or nil.
func (m *machine) stored(name string) Value {
	m.spend(4)
	if v := m.vars.extra[name]; v != nil {
		return m.deepCopy(v)
	}
	if m.env.Lookup != nil {
		if v := m.fromCaller(m.env.Lookup(name)); v != nil {
			return v
		}
	}
	switch name {
	case "ansible_managed":
		return str("Ansible managed")
	case "omit":
		m.omitted = &Error{m.file, m.line, unsupported("printing omit, which in Ansible is random text,")}
		return str("__omit_place_holder__" + omitDigits)
	case "vars":
		return allVars{}
	case "template_host", "template_uid", "template_path", "template_fullpath", "template_destpath",
		"template_mtime", "template_run_date":
		m.refuse("Ansible's variable " + name)
	}
	return nil
}

// unrendered is vars[name], which in Ansible too is the variable as it is written.
func (m *machine) unrendered(name string) Value {
	v := m.stored(name)
	if is[*templated](v) {
		return m.fromCaller(m.asWritten(v), nil)
	}
	return v
}

// variable returns the value of one of the caller's variables or of Ansible's own, or nil.
func (m *machine) variable(name string) Value { return m.rendered(name, m.stored(name)) }

func (m *machine) rendered(name string, v Value) Value {
	t, ok := v.(*templated)
	if !ok {
		return v
	}
	result := m.vars.results[name]
	if result == nil {
		result = m.renderVariable(name, t)
		if m.vars.results == nil {
			m.vars.results = map[string]Value{}
		}
		m.vars.results[name] = result
	}
	return m.fromCaller(result, nil)
}

// renderVariable renders every formula of a variable. If one needs an undefined
// name, the whole variable is undefined. Any other failure ends the render.
func (m *machine) renderVariable(name string, t *templated) (result Value) {
	if start := slices.Index(m.vars.pending, name); start >= 0 {
		circle := append(slices.Clone(m.vars.pending[start:]), name)
		m.raise(fmt.Errorf("%w: %s", ErrCircle, spellCircle(circle)))
	}
	m.vars.pending = append(m.vars.pending, name)
	err := m.try(func() { result = m.mapLeaves(t.value, m.renderLeaf) })
	m.vars.pending = m.vars.pending[:len(m.vars.pending)-1]
	if err == nil {
		return result
	}
	// The message names where the first variable is used and where the last one fails, and none between.
	inner, nested := err.Err.(*VariableError) //nolint:errorlint // one that mandatory has wrapped is final
	if !nested {
		inner = &VariableError{name, err}
	}
	if _, isUndefined := inner.at.Err.(*UndefinedError); isUndefined { //nolint:errorlint // the same
		return &undefined{cause: inner}
	}
	panic(&Error{m.file, m.line, inner})
}

// spellCircle names the variables of a circle, or the ends of a long one.
func spellCircle(names []string) string {
	const ends = 4
	if len(names) > 2*ends+1 {
		names = slices.Concat(names[:ends], []string{"..."}, names[len(names)-ends:])
	}
	return strings.Join(names, " -> ")
}

// A VariableError is a failure inside a variable.
type VariableError struct {
	name string
	at   *Error
}

func (e *VariableError) Error() string { return fmt.Sprintf("in the variable %s: %v", e.name, e.at) }

func (e *VariableError) Unwrap() error { return e.at }

// try runs work, and returns its failure with the machine back where it was.
func (m *machine) try(work func()) *Error {
	before := m.position
	err := m.guard(work)
	m.position = before
	failure, _ := errors.AsType[*Error](err)
	return failure
}

func (m *machine) renderLeaf(leaf Value) (result Value) {
	f, ok := leaf.(*formula)
	if !ok {
		return leaf
	}
	err := m.try(func() { result = m.renderFormula(f) })
	if err == nil {
		return result
	}
	final := errors.Is(err, ErrLimit) || errors.Is(err, errShared)
	if !final && m.env.KeepText != nil && m.env.KeepText(f.file, err) {
		return Str(f.source)
	}
	panic(err)
}

// singleName matches a formula that only names another variable.
var singleName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\{\{\s*(\w+)\s*\}\}\n?$`) })

// renderFormula gives text, unless that reads as a Python list, mapping or boolean.
// A number or a null keeps its type only where a formula names a variable that is written as one.
func (m *machine) renderFormula(f *formula) Value {
	m.file = f.file
	m.line = f.line
	m.builtin = ""
	m.renderedAny = true
	t, err := f.parsed()
	if err != nil {
		panic(&Error{err.File, err.Line, badVariable{err.Err}})
	}
	if !m.parsed[f] {
		m.countParsed(t, nil)
		if m.parsed == nil {
			m.parsed = map[*formula]bool{}
		}
		m.parsed[f] = true
	}
	if match := singleName().FindStringSubmatch(f.source); match != nil {
		if v := m.stored(match[1]); isNumber(v) || is[None](v) {
			return v
		}
	}
	m.converting = true
	return m.mapLeaves(m.document(t), itself)
}

type badVariable struct{ error }

func (e badVariable) Unwrap() []error { return []error{e.error, ErrBadVariable} }

// importsConvert reports whether the macros of a template that f reads turn their text into lists and
// mappings. Ansible leaves that switched on once it has rendered a variable, which it does on entering a scope.
func (m *machine) importsConvert(f *frame) bool {
	if m.converting || m.top.hasHeader {
		return m.converting
	}
	if m.renderedAny || m.env.Templated == nil {
		return m.renderedAny
	}
	for ; f != nil && f.context.variables; f = f.outer {
		m.spend(len(f.scope.Names))
		for name, symbol := range f.scope.Names {
			if symbol.Until == syntax.Variables && m.env.Templated(name) {
				return true
			}
		}
	}
	return false
}

// Evaluate returns a variable as a template would see it under a name. All its text is of the type Str.
func Evaluate(name string, variable Value, env Env) (result Value, err error) {
	m := &machine{env: env}
	err = m.complete(func() {
		v := m.rendered(name, variable)
		m.needDefined(v)
		result = m.exported(v)
	})
	return result, errors.Unwrap(err) // there is no place of use
}

func (m *machine) exported(v Value) Value {
	return m.mapLeaves(v, func(leaf Value) Value {
		if text, ok := asText(leaf); ok {
			return Str(text)
		}
		return leaf
	})
}

// CheckVariable returns the faults of a variable that can be found without rendering it.
func CheckVariable(v Value) (faults []*Error) {
	t, ok := v.(*templated)
	if !ok {
		return nil
	}
	seen := map[*formula]bool{}
	m := &machine{position: position{file: t.first.file, line: t.first.line}}
	err := m.try(func() {
		m.mapLeaves(t.value, func(leaf Value) Value {
			if f, ok := leaf.(*formula); ok && !seen[f] {
				seen[f] = true
				faults = append(faults, f.check()...)
			}
			return leaf
		})
	})
	if err != nil {
		faults = append(faults, err)
	}
	return faults
}

func (f *formula) check() (faults []*Error) {
	t, err := f.parsed()
	if err != nil {
		return []*Error{err}
	}
	for _, e := range t.tree.Uses {
		if err := checkUse(e); err != nil {
			faults = append(faults, &Error{f.file, e.Line, err})
		}
	}
	return faults
}

// AsWritten returns a variable with none of it rendered.
func AsWritten(v Value) (written Value, err error) {
	m := &machine{}
	err = m.guard(func() { written = m.asWritten(v) })
	return written, errors.Unwrap(err)
}
