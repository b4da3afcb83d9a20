package jinja

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"holdfast/internal/release/jinja/pyre"
	"holdfast/internal/release/jinja/syntax"
)

// The limits of one render, which docs/limits.md lists.
const (
	stepLimit   = 5_000_000
	memoryLimit = 96 << 20 // all that a render builds, even if it drops it again
	textLimit   = 32 << 20
	depthLimit  = 3000
	bitLimit    = 14_000 // of an integer; Python prints none that is much longer
)

// What things count towards the limits.
const (
	bytesPerStep = 16
	slotBytes    = 16  // a value in a list
	itemBytes    = 48  // a new value in a list that is growing
	entryBytes   = 256 // a key and a value in a mapping, or a small object
)

// errShared starts a render again, with copies. Ansible copies a variable each
// time that a scope reads it. Few templates could tell, so a render first works
// on the caller's own values, and stops if it is about to change one.
var errShared = errors.New("a template cannot change this value")

// A machine is the state of one render.
type machine struct {
	env    Env
	copies bool // see errShared
	position

	vars        variableState
	renderedAny bool   // a formula has been rendered
	gaveTags    bool   // the caller or a lookup has given a text with tags, which is to stay text
	omitted     *Error // what to return if the output holds omit

	defaulted        *syntax.Expr // the last call to whose result a default filter applies
	lookupHasDefault bool         // the running call is that one

	steps, memory int

	parsed   map[*formula]bool // those that have been counted
	loaded   map[loadKey]*Template
	modules  map[*Template]*module
	patterns map[patternKey]*pyre.Regexp
}

// A position is where a render stands. It is put back after a failure that the render survives.
type position struct {
	top *Template
	// origin is the name of the template from which included files are searched for.
	origin  string
	out     *output
	file    string
	line    int
	depth   int
	builtin string // the filter, test or method that is running

	converting bool // see captured
}

// complete runs a whole render, and starts it again if it needs copies.
func (m *machine) complete(render func()) error {
	err := m.guard(render)
	if errors.Is(err, errShared) {
		m.copies = true
		m.position = position{}
		m.vars = variableState{}
		m.renderedAny = false
		m.modules = nil
		err = m.guard(render)
	}
	return err
}

// guard runs work, and returns the error that it panics with.
func (m *machine) guard(work func()) (err error) {
	defer func() {
		switch e := recover().(type) {
		case nil:
		case *Error:
			err = e
		case runtime.Error:
			// A fault of ours must not end the supervisor. Its message is left out, for it may hold a value.
			err = &Error{m.file, m.line, fmt.Errorf("%w (%T)", errInternal, e)}
		default:
			panic(e)
		}
	}()
	work()
	return nil
}

func (m *machine) raise(err error) { panic(&Error{m.file, m.line, err}) }

// failure makes the error that ends a render. Its arguments must not come from a value, other than its type.
func (m *machine) failure(format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	if m.builtin != "" {
		err = fmt.Errorf("%s: %w", m.builtin, err)
	}
	return &Error{m.file, m.line, err}
}

func (m *machine) fail(format string, args ...any) { panic(m.failure(format, args...)) }

func (m *machine) refuse(feature string) { m.fail("%w", unsupported(feature)) }

// exceed ends a render that has passed a limit.
func (m *machine) exceed(message string) { m.fail("%w", limitError(message)) }

type limitError string

func (e limitError) Error() string { return string(e) }

func (limitError) Unwrap() error { return ErrLimit }

// mismatch makes the error for a value of the wrong type.
func (m *machine) mismatch(v Value, wanted string) *Error {
	m.needDefined(v)
	return m.failure("expected %s, but got %s", wanted, v.typeName())
}

func (m *machine) spend(steps int) {
	m.steps += steps
	if m.steps > stepLimit {
		m.exceed("the render passes the limit of 5,000,000 steps")
	}
}

// scan counts the work of reading a text.
func (m *machine) scan(s string) { m.spend(len(s) / bytesPerStep) }

// reserve counts the memory for so many things of one size, before they are made.
func (m *machine) reserve(count, size int) {
	if count > 0 && size > 0 {
		if count > (memoryLimit-m.memory)/size {
			m.exceed("the render passes the limit of 96 MiB of text, lists and mappings")
		}
		m.memory += count * size
	}
}

// enter and leave go around anything that can recur.
func (m *machine) enter() {
	m.spend(1)
	m.depth++
	if m.depth > depthLimit {
		m.exceed("calls, includes or values nest past the limit of 3,000 levels")
	}
}

func (m *machine) leave() { m.depth-- }

// str makes a value of a text that is at most a few times as long as what it was made from.
func (m *machine) str(s string) Value {
	m.reserve(1, len(s))
	return str(s)
}

func (m *machine) repeat(s string, count int) string {
	m.reserve(count, len(s))
	return strings.Repeat(s, max(count, 0))
}
