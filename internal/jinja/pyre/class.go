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
	member := func() rune {
		if r := p.next(); r != '\\' {
			return r
		} else if letter := p.take("dDsSwW", 1); letter != "" {
			if !strings.Contains(c.named, letter) {
				c.named += letter
			}
			return -1
		}
		return p.escapedChar()
	}
	for first := true; first || !p.accept("]"); first = false {
		low := member()
		high := low
		if !strings.HasPrefix(p.rest, "-]") && p.accept("-") {
			if high = member(); low < 0 || high < low {
				fail("a class has a range that is empty or has no ends")
			}
		}
		c.ranges = append(c.ranges, [2]rune{low, high})
	}
	n := p.leaf(opClass, 0)
	n.class = c
	return n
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
		found = unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f && flags&asciiOnly == 0
	default:
		found = IsWord(r)
	}
	return (found && (r < utf8.RuneSelf || flags&asciiOnly == 0)) == (letter >= 'a')
}

func (c *class) matches(r rune, flags Flags) bool {
	found := anyCase(r, flags, func(r rune) bool {
		return slices.ContainsFunc(c.ranges, func(span [2]rune) bool { return span[0] <= r && r <= span[1] })
	})
	return c.negated != (found || strings.ContainsFunc(c.named, func(letter rune) bool { return isNamed(letter, r, flags) }))
}

// anyCase reports whether ok holds for r or, if the flags ignore case, for r in another case.
func anyCase(r rune, flags Flags, ok func(rune) bool) bool {
	for other := r; !ok(other); {
		if flags&IgnoreCase == 0 || flags&asciiOnly != 0 && r >= utf8.RuneSelf {
			return false
		} else if other = unicode.SimpleFold(other); other == r {
			return false
		}
	}
	return true
}
