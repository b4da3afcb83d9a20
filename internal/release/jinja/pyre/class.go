package pyre

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A class is what stands between [ and ].
type class struct {
	negated bool
	ranges  [][2]rune
	named   string // the letters of \d, \s, \w and their opposites
}

func (p *parser) class() *node {
	c := &class{negated: p.accept("^")}
	for first := true; first || !p.accept("]"); first = false {
		low := p.classMember(c)
		high := low
		if !strings.HasPrefix(p.rest, "-]") && p.accept("-") {
			high = p.classMember(c)
			if low < 0 || high < low {
				fail("a class has a range that is empty or has no ends")
			}
		}
		c.ranges = append(c.ranges, [2]rune{low, high})
	}
	n := p.leaf(opClass, 0)
	n.class = c
	return n
}

// classMember reads one character of a class. For \d and its like, it adds the letter to c and returns -1.
func (p *parser) classMember(c *class) rune {
	if r := p.next(); r != '\\' {
		return r
	}
	letter := p.take("dDsSwW", 1)
	if letter == "" {
		return p.escapedChar()
	}
	if !strings.Contains(c.named, letter) {
		c.named += letter
	}
	return -1
}

// IsWord reports whether \w matches r.
func IsWord(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsNumber(r) }

// isNamed reports whether the class with this letter, such as \d, matches r.
func isNamed(letter, r rune, flags Flags) bool {
	var found bool
	switch letter | 0x20 {
	case 'd':
		found = unicode.IsDigit(r)
	case 's':
		isSeparator := r >= 0x1c && r <= 0x1f
		found = unicode.IsSpace(r) || (isSeparator && flags&asciiOnly == 0)
	default:
		found = IsWord(r)
	}
	if r >= utf8.RuneSelf && flags&asciiOnly != 0 {
		found = false
	}
	if letter < 'a' { // a capital stands for the opposite
		return !found
	}
	return found
}

func (c *class) matches(r rune, flags Flags) bool {
	found := anyCase(r, flags, func(r rune) bool {
		return slices.ContainsFunc(c.ranges, func(span [2]rune) bool { return span[0] <= r && r <= span[1] })
	})
	if !found {
		found = strings.ContainsFunc(c.named, func(letter rune) bool { return isNamed(letter, r, flags) })
	}
	return found != c.negated
}

// anyCase reports whether ok holds for r or, if the flags ignore case, for r in another case.
func anyCase(r rune, flags Flags, ok func(rune) bool) bool {
	if ok(r) {
		return true
	}
	if flags&IgnoreCase == 0 || (flags&asciiOnly != 0 && r >= utf8.RuneSelf) {
		return false
	}
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		if ok(other) {
			return true
		}
	}
	return false
}
