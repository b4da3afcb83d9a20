package pyre

import "strings"

// A Part of a replacement is a text and then, unless Group is negative, what a group matched.
type Part struct {
	Text  string
	Group int
}

// Replacement reads the text that re.sub puts in place of each match.
func (re *Regexp) Replacement(template string) (parts []Part, err error) {
	defer catch(&err)
	p := parser{rest: template}
	for {
		text, rest, found := strings.Cut(p.rest, `\`)
		if !found {
			return append(parts, Part{text, -1}), nil
		}
		p.rest = rest
		escaped := p.replacementEscape(re)
		if escaped.Group > re.Groups {
			fail("it refers to a group that the pattern lacks")
		}
		parts = append(parts, Part{text + escaped.Text, escaped.Group})
	}
}

func (p *parser) replacementEscape(re *Regexp) Part {
	if p.accept("g<") {
		name := p.until(">")
		if name != "" && strings.Trim(name, decimal) == "" {
			return Part{Group: count(name, 0)}
		}
		if re.Names[name] == 0 {
			fail("it refers to a group that the pattern lacks")
		}
		return Part{Group: re.Names[name]}
	}
	start := p.rest
	r := p.next()
	p.rest = start
	isOctal := len(p.take(octal, 3)) == 3
	p.rest = start
	switch {
	case r >= '1' && r <= '9' && !isOctal:
		return Part{Group: count(p.take(decimal, 2), 0)}
	case strings.ContainsRune(octal+`abfnrtv\`, r):
		return Part{string(p.escapedChar()), -1}
	case r|0x20 >= 'a' && r|0x20 <= 'z':
		fail("a backslash stands before a letter that has no meaning there")
	}
	return Part{`\`, -1}
}
