package pyre

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

// ErrTooLarge is the error of a pattern that is valid, but too long.
var ErrTooLarge = errors.New("the regular expression passes the limit of 100,000 parts, with its repeats written out")

type op uint8

const (
	opChar      op = iota // match the character x
	opAny                 // match any character
	opClass               // match a character of class
	opAssert              // check the position; x is ^, $ or the letter of \A, \Z, \b or \B
	opReference           // match the text of group x
	opLook                // match what follows, starting x characters back, then go to y without moving
	opLookNot             // the same, but go on only if it does not match
	opAtomic              // match what follows, then go to y and never try it another way
	opSplit               // go to x, and to y if that fails
	opJump                // go to x
	opSave                // store the position in slot x
	opIfStuck             // go to y if the position is the one in slot x
	opMatch               // the pattern, a lookaround or an atomic group has matched
	opSequence
	opEither
	opRepeat
	opGroup
)

type inst struct {
	op    op
	flags Flags
	x, y  int
	class *class
}

// A Regexp is a compiled pattern.
type Regexp struct {
	Groups  int            // not counting group 0, the whole match
	Names   map[string]int // the numbers of the named groups
	program []inst
	slots   int // two for each group, then one for each repeat
	size    int
}

// Compile reads a pattern. meter is told how many parts its program has.
func Compile(pattern string, flags Flags, meter func(parts int)) (_ *Regexp, err error) {
	if len(pattern) > sizeLimit {
		return nil, ErrTooLarge
	}
	defer catch(&err)
	p := parser{rest: pattern, flags: flags, names: map[string]int{}}
	top := p.alternatives()
	if p.rest != "" {
		fail("a ) closes no group")
	}
	re := &Regexp{Groups: len(p.groups), Names: p.names, slots: 2*len(p.groups) + 2}
	re.compile(top)
	re.emit(inst{op: opMatch})
	meter(len(pattern) + re.size)
	return re, nil
}

func (re *Regexp) emit(in inst) int {
	re.program = append(re.program, in)
	return len(re.program) - 1
}

func (re *Regexp) compile(n *node) {
	if re.size++; re.size > sizeLimit {
		panic(failure{ErrTooLarge})
	}
	switch n.op {
	case opSequence:
		for _, sub := range n.subs {
			re.compile(sub)
		}
	case opEither:
		var jumps []int
		for _, sub := range n.subs[:len(n.subs)-1] {
			split := re.emit(inst{op: opSplit, x: len(re.program) + 1})
			re.compile(sub)
			jumps = append(jumps, re.emit(inst{op: opJump}))
			re.program[split].y = len(re.program)
		}
		re.compile(n.subs[len(n.subs)-1])
		for _, jump := range jumps {
			re.program[jump].x = len(re.program)
		}
	case opGroup:
		re.emit(inst{op: opSave, x: 2 * n.x})
		re.compile(n.subs[0])
		re.emit(inst{op: opSave, x: 2*n.x + 1})
	case opLook, opLookNot, opAtomic:
		start := re.emit(n.inst)
		re.compile(n.subs[0])
		end := re.emit(inst{op: opMatch})
		re.program[start].y = end + 1
	case opRepeat:
		re.repeat(n)
	default:
		re.emit(n.inst)
	}
}

// repeat writes out the rounds that must match, then those that may. As in
// Python, a round that matches nothing is the last.
func (re *Regexp) repeat(n *node) {
	sub := n.subs[0]
	for range n.min {
		re.compile(sub)
	}
	optional := n.max - n.min
	if n.max < 0 {
		optional = 1
	}
	var exits []int
	for range optional {
		exits = append(exits, re.emit(inst{op: opSplit, x: len(re.program) + 1}))
		if sub.op <= opClass {
			re.compile(sub)
			continue
		}
		slot := re.slots
		re.slots++
		re.emit(inst{op: opSave, x: slot})
		re.compile(sub)
		exits = append(exits, re.emit(inst{op: opIfStuck, x: slot}))
	}
	if n.max < 0 {
		re.emit(inst{op: opJump, x: exits[0]})
	}
	for _, exit := range exits {
		in := &re.program[exit]
		if in.y = len(re.program); n.lazy && in.op == opSplit {
			in.x, in.y = in.y, in.x
		}
	}
}

// A Meter is told of the work that a search does, and of the bytes that it takes. It stops a search by panicking.
type Meter func(work, bytes int)

// A choice is what to try when a match fails: the instruction and the
// position. If pc is negative, slot ^pc gets its old position back.
type choice struct{ pc, pos int32 }

// A Search finds the matches of a pattern in one text.
type Search struct {
	*Regexp
	text    string
	meter   Meter
	work    int
	saved   []int
	choices []choice
	from    int // where the next match may start
	minEnd  int // where it may end; after an empty match, that is further on
	whole   bool
}

// In starts a search of text, which must be shorter than 2 GiB.
func (re *Regexp) In(text string, meter Meter) *Search {
	meter(re.slots, 0)
	return &Search{Regexp: re, text: text, meter: meter, saved: slices.Repeat([]int{-1}, re.slots)}
}

// Group returns the text of a group of the last match, and whether the group took part.
func (s *Search) Group(n int) (string, bool) {
	start, end := s.saved[2*n], s.saved[2*n+1]
	if start < 0 || end < start {
		return "", false
	}
	return s.text[start:end], true
}

// Span returns where the last match starts and ends.
func (s *Search) Span() (start, end int) { return s.saved[0], s.saved[1] }

// AtStart reports whether the pattern matches at the start of the text, and if whole, up to its end.
func (s *Search) AtStart(whole bool) bool {
	s.whole = whole
	defer s.report()
	return s.run(0, 0) >= 0
}

// Next finds the next match that does not overlap the last one.
func (s *Search) Next() bool {
	defer s.report()
	s.undo(0)
	for start := s.from; start <= len(s.text); {
		if end := s.run(0, start); end >= 0 {
			s.saved[0], s.saved[1] = start, end
			if s.from, s.minEnd = end, end; end == start {
				s.minEnd++
			}
			return true
		}
		_, size := utf8.DecodeRuneInString(s.text[start:])
		start += max(size, 1)
	}
	return false
}

func (s *Search) report() {
	work := s.work
	s.work = 0
	s.meter(work, 0)
}

func (s *Search) push(pc, pos int) {
	if len(s.choices) == cap(s.choices) {
		s.meter(0, 16*len(s.choices))
		s.choices = slices.Grow(s.choices, max(len(s.choices), 16))
	}
	s.choices = append(s.choices, choice{int32(pc), int32(pos)})
}

// undo drops the choices from the given one on, and gives the slots their old positions.
func (s *Search) undo(from int) {
	for _, c := range slices.Backward(s.choices[from:]) {
		if c.pc < 0 {
			s.saved[^c.pc] = int(c.pos)
		}
	}
	s.choices = s.choices[:from]
}

// run returns where a match of the program from pc ends, or -1.
func (s *Search) run(pc, pos int) int {
	base := len(s.choices)
	for {
		if s.work++; s.work > 1024 {
			s.report()
		}
		in := &s.program[pc]
		pc++
		switch in.op {
		case opSplit:
			s.push(in.y, pos)
			pc = in.x
		case opJump:
			pc = in.x
		case opSave:
			s.push(^in.x, s.saved[in.x])
			s.saved[in.x] = pos
		case opIfStuck:
			if s.saved[in.x] == pos {
				pc = in.y
			}
		case opLook, opLookNot, opAtomic:
			pc, pos = in.y, s.inner(in, pc, pos)
		case opMatch:
			if pc < len(s.program) || pos >= s.minEnd && (!s.whole || pos == len(s.text)) {
				return pos
			}
			pos = -1
		default:
			pos = s.step(in, pos)
		}
		for pos < 0 {
			if len(s.choices) == base {
				return -1
			}
			c := s.choices[len(s.choices)-1]
			if s.choices = s.choices[:len(s.choices)-1]; c.pc < 0 {
				s.saved[^c.pc] = int(c.pos)
			} else {
				pc, pos = int(c.pc), int(c.pos)
			}
		}
	}
}

// inner runs a lookaround or an atomic group, and returns the position after it, or -1.
func (s *Search) inner(in *inst, pc, pos int) int {
	base, start, end := len(s.choices), pos, -1
	back := in.x
	for ; back > 0 && start > 0; back-- {
		_, size := utf8.DecodeLastRuneInString(s.text[:start])
		start -= size
		s.work++
	}
	if back == 0 {
		end = s.run(pc, start)
	}
	s.work += len(s.choices) - base
	kept := slices.DeleteFunc(s.choices[base:], func(c choice) bool { return c.pc >= 0 })
	s.choices = s.choices[:base+len(kept)]
	switch {
	case in.op == opAtomic:
		return end
	case (end >= 0) == (in.op == opLook):
		return pos
	}
	return -1
}

// step runs an instruction that looks at the text, and returns the position after it, or -1.
func (s *Search) step(in *inst, pos int) int {
	r, size := utf8.DecodeRuneInString(s.text[pos:])
	ok := size > 0
	switch in.op {
	case opChar:
		ok = ok && anyCase(r, in.flags, func(r rune) bool { return int(r) == in.x })
	case opAny:
		ok = ok && (r != '\n' || in.flags&dotAll != 0)
	case opClass:
		s.work += len(in.class.ranges) / 2
		ok = ok && in.class.matches(r, in.flags)
	case opAssert:
		ok, size = s.holds(in, pos), 0
	case opReference:
		var group string
		group, ok = s.Group(in.x)
		size = len(group)
		s.work += size / 4
		here := s.text[pos:min(pos+size, len(s.text))]
		ok = ok && (here == group || in.flags&IgnoreCase != 0 && len(here) == size && strings.EqualFold(here, group))
	}
	if !ok {
		return -1
	}
	return pos + size
}

func (s *Search) holds(in *inst, pos int) bool {
	before, after := s.text[:pos], s.text[pos:]
	switch in.x {
	case 'A':
		return before == ""
	case 'Z':
		return after == ""
	case '^':
		return before == "" || in.flags&Multiline != 0 && before[pos-1] == '\n'
	case '$':
		return after == "" || after[0] == '\n' && (len(after) == 1 || in.flags&Multiline != 0)
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return s.text != "" && (isNamed('w', last, in.flags) != isNamed('w', next, in.flags)) == (in.x == 'b')
}
