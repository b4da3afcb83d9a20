package pyre

import (
	"slices"
	"strings"
	"unicode/utf8"
)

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
	start := s.saved[2*n]
	end := s.saved[2*n+1]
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
			s.from, s.minEnd = end, end
			if end == start {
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
		s.work++
		if s.work > 1024 {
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
			pos = s.inner(in, pc, pos)
			pc = in.y
		case opMatch:
			endsInner := pc < len(s.program) // a lookaround or an atomic group
			if endsInner || s.mayEndAt(pos) {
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
			s.choices = s.choices[:len(s.choices)-1]
			if c.pc < 0 {
				s.saved[^c.pc] = int(c.pos)
			} else {
				pc = int(c.pc)
				pos = int(c.pos)
			}
		}
	}
}

// mayEndAt reports whether a match of the whole pattern may end at pos.
func (s *Search) mayEndAt(pos int) bool {
	return pos >= s.minEnd && (!s.whole || pos == len(s.text))
}

// inner runs a lookaround or an atomic group, and returns the position after it, or -1.
func (s *Search) inner(in *inst, pc, pos int) int {
	base := len(s.choices)
	start := pos
	end := -1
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
	// What has matched is never tried again, so only the old positions of the slots are kept.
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
		ok = s.holds(in, pos)
		size = 0
	case opReference:
		var group string
		group, ok = s.Group(in.x)
		size = len(group)
		s.work += size / 4
		here := s.text[pos:min(pos+size, len(s.text))]
		if ok && here != group {
			ok = in.flags&IgnoreCase != 0 && len(here) == size && strings.EqualFold(here, group)
		}
	}
	if !ok {
		return -1
	}
	return pos + size
}

func (s *Search) holds(in *inst, pos int) bool {
	before := s.text[:pos]
	after := s.text[pos:]
	switch in.x {
	case 'A':
		return before == ""
	case 'Z':
		return after == ""
	case '^':
		return before == "" || (in.flags&Multiline != 0 && before[pos-1] == '\n')
	case '$':
		return after == "" || after == "\n" || (in.flags&Multiline != 0 && after[0] == '\n')
	}
	if s.text == "" {
		return false
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	atBoundary := isNamed('w', last, in.flags) != isNamed('w', next, in.flags)
	return atBoundary == (in.x == 'b')
}
