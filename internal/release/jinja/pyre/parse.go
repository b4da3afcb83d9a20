// Package pyre matches the regular expressions of Python's re module, which has
// lookarounds and backreferences, and differs from Go's in $, \b, \w and empty
// matches. It backtracks, so the caller meters each search.
//
// An error never quotes the pattern, which may hold a secret.
package pyre

import (
	"errors"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	nestingLimit = 100
	// sizeLimit bounds a pattern, and its program, in which x{3} is written out as xxx.
	sizeLimit = 100_000
)

// Flags change how a pattern is read.
type Flags uint8

// The flags, in the order of their letters in flagLetters.
const (
	IgnoreCase Flags = 1 << iota
	Multiline
	dotAll
	verbose
	asciiOnly
	unicodeClasses
)

const flagLetters = "imsxau"

// An UnsupportedError names a feature of Python's patterns that this package lacks.
type UnsupportedError string

func (e UnsupportedError) Error() string { return string(e) }

type failure struct{ error }

func fail(message string) { panic(failure{errors.New(message)}) }

// catch ends a panic with a failure.
func catch(err *error) {
	switch e := recover().(type) {
	case nil:
	case failure:
		*err = e.error
	default:
		panic(e)
	}
}

// A node is a part of a pattern. Its op is that of its instruction, or one of the last five.
type node struct {
	inst
	subs     []*node
	min, max int // of a repeat; max is -1 if there is none
	lazy     bool
}

type parser struct {
	rest   string
	flags  Flags
	depth  int
	groups []*node // by number, from 1; nil while a group is open
	names  map[string]int
}

func (p *parser) accept(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) next() rune {
	if p.rest == "" {
		fail("it ends inside a group, a class or an escape")
	}
	r, size := utf8.DecodeRuneInString(p.rest)
	p.rest = p.rest[size:]
	return r
}

// take reads up to so many characters of a set.
func (p *parser) take(set string, limit int) string {
	head := p.rest[:min(limit, len(p.rest))]
	taken := head[:len(head)-len(strings.TrimLeft(head, set))]
	p.rest = p.rest[len(taken):]
	return taken
}

func (p *parser) until(end string) string {
	text, rest, found := strings.Cut(p.rest, end)
	if !found {
		fail("a group's name or comment is never closed")
	}
	p.rest = rest
	return text
}

func (p *parser) leaf(op op, n int) *node { return &node{inst: inst{op: op, x: n, flags: p.flags}} }

func wrap(op op, n int, subs ...*node) *node { return &node{inst: inst{op: op, x: n}, subs: subs} }

func (p *parser) alternatives() *node {
	p.depth++
	if p.depth > nestingLimit {
		fail("its groups nest past the limit of 100")
	}
	either := wrap(opEither, 0, p.sequence(p.depth == 1))
	for p.accept("|") {
		either.subs = append(either.subs, p.sequence(false))
	}
	p.depth--
	return either
}

func (p *parser) sequence(first bool) *node {
	var items []*node
	repeated := false
	for p.rest != "" && p.rest[0] != '|' && p.rest[0] != ')' {
		if p.flags&verbose != 0 && p.skipSpaceOrComment() {
			continue
		}
		if low, high, ok := p.quantifier(); ok {
			last := len(items) - 1
			if last < 0 || repeated || items[last].op == opAssert {
				fail("a repeat has nothing to repeat")
			}
			items[last] = p.repeat(items[last], low, high)
			repeated = true
			continue
		}
		if item := p.atom(first && items == nil); item != nil {
			items = append(items, item)
			repeated = false
		}
	}
	return wrap(opSequence, 0, items...)
}

// skipSpaceOrComment passes what a verbose pattern ignores, and reports whether there was any.
func (p *parser) skipSpaceOrComment() bool {
	if p.accept("#") {
		_, p.rest, _ = strings.Cut(p.rest, "\n")
		return true
	}
	return p.take(" \t\n\r\v\f", len(p.rest)) != ""
}

// repeat makes a repeat of item, and reads the ? or + that may follow its quantifier.
func (p *parser) repeat(item *node, low, high int) *node {
	n := wrap(opRepeat, 0, item)
	n.min, n.max = low, high
	n.lazy = p.accept("?")
	if !n.lazy && p.accept("+") {
		return wrap(opAtomic, 0, n)
	}
	return n
}

const (
	decimal = "0123456789"
	octal   = "01234567"
)

func count(digits string, absent int) int {
	if digits == "" {
		return absent
	}
	n, err := strconv.Atoi(digits)
	if err != nil || n > sizeLimit {
		panic(failure{ErrTooLarge})
	}
	return n
}

func (p *parser) quantifier() (low, high int, ok bool) {
	start := p.rest
	switch {
	case p.accept("*"):
		return 0, -1, true
	case p.accept("+"):
		return 1, -1, true
	case p.accept("?"):
		return 0, 1, true
	case p.accept("{") && !p.accept("}"):
		from := p.take(decimal, len(p.rest))
		to := from
		if p.accept(",") {
			to = p.take(decimal, len(p.rest))
		}
		if p.accept("}") {
			low = count(from, 0)
			high = count(to, -1)
			if high >= 0 && high < low {
				fail("a repeat's minimum is above its maximum")
			}
			return low, high, true
		}
	}
	p.rest = start
	return 0, 0, false
}

// atom returns nil for a comment and for flags.
func (p *parser) atom(first bool) *node {
	r := p.next()
	switch r {
	case '.':
		return p.leaf(opAny, 0)
	case '^', '$':
		return p.leaf(opAssert, int(r))
	case '[':
		return p.class()
	case '(':
		return p.group(first)
	case '\\':
		return p.escape()
	default:
		return p.leaf(opChar, int(r))
	}
}

func (p *parser) inside() *node {
	n := p.alternatives()
	if !p.accept(")") {
		fail("a group is never closed")
	}
	return n
}

func (p *parser) capture() *node {
	p.groups = append(p.groups, nil)
	number := len(p.groups)
	n := wrap(opGroup, number, p.inside())
	n.min, n.max = p.width(n.subs[0])
	p.groups[number-1] = n
	return n
}

func (p *parser) reference(number int) *node {
	if number < 1 || number > len(p.groups) || p.groups[number-1] == nil {
		fail("it refers to a group that is not closed before")
	}
	return p.leaf(opReference, number)
}

func isIdentifier(name string) bool {
	if name == "" || strings.Contains(decimal, name[:1]) {
		return false
	}
	return !strings.ContainsFunc(name, func(r rune) bool { return !IsWord(r) })
}

func (p *parser) group(first bool) *node {
	switch {
	case !p.accept("?"):
		return p.capture()
	case p.accept("P<"):
		name := p.until(">")
		if !isIdentifier(name) || p.names[name] != 0 {
			fail("a group's name is repeated, or is no identifier")
		}
		p.names[name] = len(p.groups) + 1
		return p.capture()
	case p.accept("P="):
		return p.reference(p.names[p.until(")")])
	case p.accept("#"):
		p.until(")")
		return nil
	case p.accept("="):
		return wrap(opLook, 0, p.inside())
	case p.accept("!"):
		return wrap(opLookNot, 0, p.inside())
	case p.accept("<="):
		return p.behind(opLook)
	case p.accept("<!"):
		return p.behind(opLookNot)
	case p.accept(">"):
		return wrap(opAtomic, 0, p.inside())
	case p.accept("("):
		panic(failure{UnsupportedError("a conditional group")})
	}
	return p.flagGroup(first)
}

// flagGroup reads what follows (? in (?i) or (?i-s:...). The first form gives nil, and must start the pattern.
func (p *parser) flagGroup(first bool) *node {
	outer := p.flags
	for _, letter := range p.take(flagLetters, len(p.rest)) {
		p.flags |= 1 << strings.IndexRune(flagLetters, letter)
	}
	if first && p.accept(")") {
		return nil
	}
	if p.accept("-") {
		for _, letter := range p.take("imsx", len(p.rest)) {
			p.flags &^= 1 << strings.IndexRune(flagLetters, letter)
		}
	}
	if !p.accept(":") {
		fail("a group that starts with (? is of no known kind, or sets flags after the start")
	}
	n := p.inside()
	p.flags = outer
	return n
}

func (p *parser) behind(op op) *node {
	n := p.inside()
	low, high := p.width(n)
	if low != high {
		fail("a lookbehind must have a fixed width")
	}
	return wrap(op, low, n)
}

// width returns the fewest and the most characters that n matches.
func (p *parser) width(n *node) (low, high int) {
	const endless = 1 << 30
	switch n.op {
	case opChar, opAny, opClass:
		return 1, 1
	case opGroup:
		return n.min, n.max
	case opReference:
		return p.width(p.groups[n.x-1])
	case opAssert, opLook, opLookNot:
		return 0, 0
	}
	for i, sub := range n.subs {
		l, h := p.width(sub)
		if n.op == opEither && i > 0 {
			low = min(low, l)
			high = max(high, h)
		} else {
			low = min(low+l, endless-1)
			high = min(high+h, endless)
		}
	}
	if n.op != opRepeat {
		return low, high
	}
	most := int64(n.max)
	if most < 0 {
		most = endless
	}
	return int(min(int64(low)*int64(n.min), endless-1)), int(min(int64(high)*most, endless))
}

func (p *parser) escape() *node {
	start := p.rest
	r := p.next()
	switch {
	case strings.ContainsRune("AZbB", r):
		return p.leaf(opAssert, int(r))
	case strings.ContainsRune("dDsSwW", r):
		n := p.leaf(opClass, 0)
		n.class = &class{named: string(r)}
		return n
	case r >= '1' && r <= '9':
		p.rest = start
		if len(p.take(octal, 3)) < 3 {
			p.rest = start
			return p.reference(count(p.take(decimal, 2), 0))
		}
	}
	p.rest = start
	return p.leaf(opChar, int(p.escapedChar()))
}

// escapedChar reads what follows a backslash and stands for one character.
func (p *parser) escapedChar() rune {
	if digits := p.take(octal, 3); digits != "" {
		code, err := strconv.ParseUint(digits, 8, 8)
		if err != nil {
			fail("an octal escape is above 377")
		}
		return rune(code)
	}
	r := p.next()
	if i := strings.IndexRune("abfnrtv", r); i >= 0 {
		return rune("\a\b\f\n\r\t\v"[i])
	}
	if i := strings.IndexRune("xuU", r); i >= 0 {
		digits := p.take(decimal+"abcdefABCDEF", 2<<i)
		code, err := strconv.ParseUint(digits, 16, 31)
		if err != nil || len(digits) < 2<<i || code > unicode.MaxRune {
			fail("a hexadecimal escape is incomplete")
		}
		return rune(code)
	}
	if r == 'N' {
		panic(failure{UnsupportedError(`\N{...}`)})
	}
	if r < utf8.RuneSelf && r != '_' && IsWord(r) {
		fail("a backslash stands before a letter or digit that has no meaning there")
	}
	return r
}
