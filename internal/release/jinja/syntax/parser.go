package syntax

import "slices"

type parser struct {
	tokens []token
	pos    int
	depth  int
	loops  int // how many for tags are open
	scopes int // how many tags with a scope of their own are open
	tree   *Tree
	// seen counts the uses so far of the names that Jinja defines only where they are used.
	seen struct{ loop, caller, varargs, kwargs int }
}

func (p *parser) peek() token { return p.tokens[p.pos] }

func (p *parser) line() int { return int(p.peek().line) }

func (p *parser) next() token {
	t := p.peek()
	if t.kind != tEOF {
		p.pos++
	}
	return t
}

// isAt reports whether the token so far ahead is this operator or keyword.
func (p *parser) isAt(ahead int, word string) bool {
	t := &p.tokens[min(p.pos+ahead, len(p.tokens)-1)]
	return (t.kind == tName || t.kind == tOperator) && t.text == word
}

func (p *parser) is(words ...string) bool {
	t := &p.tokens[p.pos]
	return (t.kind == tName || t.kind == tOperator) && slices.Contains(words, t.text)
}

func (p *parser) accept(word string) bool {
	found := p.isAt(0, word)
	if found {
		p.pos++
	}
	return found
}

func (p *parser) unexpected(wanted string) {
	found := "'" + p.peek().text + "'"
	switch p.peek().kind {
	case tPrintEnd, tTagEnd:
		found = "the end of the tag"
	case tString:
		found = "quoted text"
	case tInteger, tFloat:
		found = "a number"
	}
	fail(p.line(), "expected %s, but found %s", wanted, found)
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		p.unexpected("'" + word + "'")
	}
}

func (p *parser) name() string {
	if p.peek().kind != tName {
		p.unexpected("a name")
	}
	return p.next().text
}

func (p *parser) enter() {
	p.depth++
	if p.depth > nestingLimit {
		exceed(p.line(), "tags and brackets nest past the limit of %d", nestingLimit)
	}
}

func (p *parser) leave() { p.depth-- }
