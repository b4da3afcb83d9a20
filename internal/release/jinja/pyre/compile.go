package pyre

import "errors"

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
	re.size++
	if re.size > sizeLimit {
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
		in.y = len(re.program)
		if n.lazy && in.op == opSplit {
			in.x, in.y = in.y, in.x
		}
	}
}
