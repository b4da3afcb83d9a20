package syntax

import (
	"slices"
	"strings"
)

// statements reads up to a tag that is named in ends, or to the end of the template.
func (p *parser) statements(ends ...string) []Stmt {
	p.enter()
	defer p.leave()
	var body []Stmt
	for {
		t := p.next()
		at := At(t.line)
		switch t.kind {
		case tText:
			body = append(body, &Text{at, t.text})
		case tPrintStart:
			body = append(body, &Print{at, p.tuple((*parser).expression, false)})
			p.endOfTag()
		case tTagStart:
			if p.is(ends...) {
				return body
			}
			body = append(body, p.statement(at))
			p.endOfTag()
		default:
			return body
		}
	}
}

func (p *parser) endOfTag() {
	if kind := p.peek().kind; kind != tPrintEnd && kind != tTagEnd {
		p.unexpected("the end of the tag")
	}
	p.next()
}

// body reads from the end of a tag to the name of one of ends, which it returns.
func (p *parser) body(at At, ends ...string) ([]Stmt, string) {
	p.accept(":")
	p.endOfTag()
	body := p.statements(ends...)
	if p.peek().kind == tEOF {
		fail(int(at), "this tag has no %s", ends[0])
	}
	return body, p.name()
}

func (p *parser) section(at At, ends ...string) (Section, string) {
	p.scopes++
	body, end := p.body(at, ends...)
	p.scopes--
	return Section{Body: body}, end
}

func (p *parser) statement(at At) Stmt {
	tag := p.name()
	switch tag {
	case "if":
		return p.ifTag(at)
	case "for":
		return p.forTag(at)
	case "set":
		return p.setTag(at)
	case "filter":
		s := &Capture{At: at, Value: p.filters(p.filter(node(Body, int(at), "")))}
		s.Section, _ = p.section(at, "endfilter")
		return s
	case "with":
		return p.withTag(at)
	case "macro", "call":
		return p.macroTag(at, tag)
	case "block":
		return p.blockTag(at)
	case "include", "import", "from", "extends":
		return p.includeTag(at, tag)
	case "print":
		return &Print{at, p.expression()}
	case "autoescape":
		if p.expression().Kind != False {
			refuse(int(at), "autoescape")
		}
		s := &With{At: at}
		s.Section, _ = p.section(at, "endautoescape")
		return s
	case "break", "continue", "do", "trans", "debug":
		refuse(int(at), "the "+tag+" tag, which Ansible too has only with an extension,")
	default:
		if strings.HasPrefix(tag, "end") || tag == "else" || tag == "elif" {
			fail(int(at), "%s does not belong to the tag that is open here", tag)
		}
		fail(int(at), "unknown tag %s", tag)
	}
	return nil
}

func (p *parser) ifTag(at At) Stmt {
	branch := func(line At) (*If, string) {
		s := &If{At: line, Cond: p.tuple((*parser).or, false)}
		body, end := p.body(at, "endif", "elif", "else")
		s.Body = body
		return s, end
	}
	s, end := branch(at)
	for end == "elif" {
		var elif *If
		elif, end = branch(At(p.line()))
		s.Elifs = append(s.Elifs, elif)
	}
	if end == "else" {
		s.Else, _ = p.body(at, "endif")
	}
	return s
}

// target reads a name, or a tuple of them, that is assigned to.
func (p *parser) target() *Expr {
	e := p.tuple((*parser).primary, false)
	p.checkTarget(e)
	return e
}

func (p *parser) checkTarget(e *Expr) {
	if e.Kind != Name && e.Kind != Tuple {
		fail(e.Line, "only a name or a tuple of names can be assigned to")
	}
	if e.Text == "loop" && p.loops > 0 {
		fail(e.Line, "loop cannot be assigned to in a for tag")
	}
	for _, item := range e.Args {
		p.checkTarget(item)
	}
}

func (p *parser) forTag(at At) Stmt {
	p.loops++
	s := &For{At: at, Target: p.target()}
	p.expect("in")
	s.Over = p.tuple((*parser).or, false)
	if p.accept("if") {
		s.Cond = p.expression()
	}
	s.Recursive = p.accept("recursive")
	before := p.seen
	var end string
	s.Each, end = p.section(at, "endfor", "else")
	s.HasLoop = s.Recursive || p.seen.loop > before.loop
	if end == "else" {
		s.Else, _ = p.section(at, "endfor")
	}
	p.loops--
	return s
}

func (p *parser) filters(e *Expr) *Expr {
	for p.accept("|") {
		e = p.filter(e)
	}
	return e
}

func (p *parser) setTag(at At) Stmt {
	var target *Expr
	if p.isAt(1, ".") {
		namespace := node(Name, int(at), p.name())
		p.next()
		target = node(Attr, int(at), p.name(), namespace)
	} else {
		target = p.target()
	}
	if p.accept("=") {
		return &Set{at, target, p.tuple((*parser).expression, false)}
	}
	s := &Capture{At: at, Target: target, Value: p.filters(node(Body, int(at), ""))}
	s.Section, _ = p.section(at, "endset")
	return s
}

func (p *parser) withTag(at At) Stmt {
	s := &With{At: at}
	for p.peek().kind != tTagEnd {
		if s.Targets != nil {
			p.expect(",")
		}
		s.Targets = append(s.Targets, p.target())
		p.expect("=")
		s.Values = append(s.Values, p.expression())
	}
	s.Section, _ = p.section(at, "endwith")
	return s
}

func (p *parser) plainName() string {
	e := p.word()
	p.checkTarget(e)
	return e.Text
}

func (p *parser) signature(s *Macro) {
	p.expect("(")
	for !p.accept(")") {
		if s.Params != nil {
			p.expect(",")
		}
		name := p.plainName()
		if len(s.Params) == nestingLimit {
			exceed(p.line(), "a macro passes the limit of %d parameters", nestingLimit)
		}
		if slices.Contains(s.Params, name) {
			fail(p.line(), "two parameters are called %s", name)
		}
		var value *Expr
		if p.accept("=") {
			value = p.expression()
		} else if n := len(s.Defaults); n > 0 && s.Defaults[n-1] != nil {
			fail(p.line(), "%s needs a default, because the parameter before it has one", name)
		}
		s.Params = append(s.Params, name)
		s.Defaults = append(s.Defaults, value)
	}
}

func (p *parser) macroTag(at At, tag string) Stmt {
	s := &Macro{At: at, Name: "caller"}
	if tag == "macro" {
		s.Name = p.plainName()
	}
	if tag == "macro" || p.is("(") {
		p.signature(s)
	}
	if tag == "call" {
		s.Call = p.expression()
		if s.Call.Kind != Call {
			fail(int(at), "a call tag needs a macro and its arguments")
		}
	}
	before := p.seen
	s.Section, _ = p.section(at, "end"+tag)
	s.Caller = p.seen.caller > before.caller && !slices.Contains(s.Params, "caller")
	s.Varargs = p.seen.varargs > before.varargs && !slices.Contains(s.Params, "varargs")
	s.Kwargs = p.seen.kwargs > before.kwargs && !slices.Contains(s.Params, "kwargs")
	return s
}

func (p *parser) blockTag(at At) Stmt {
	s := &Block{At: at, Name: p.name()}
	s.Scoped = p.accept("scoped")
	s.Required = p.accept("required")
	if p.tree.Blocks[s.Name] != nil {
		fail(int(at), "two blocks are called %s", s.Name)
	}
	if p.tree.Blocks == nil {
		p.tree.Blocks = map[string]*Block{}
	}
	p.tree.Blocks[s.Name] = s
	before := p.seen
	s.Section, _ = p.section(at, "endblock")
	p.accept(s.Name)
	// A block sees nothing of the tags around it, unless it is scoped.
	p.seen = before
	if s.Scoped {
		p.seen.loop++
	}
	if s.Required && !isBlank(s.Body) {
		fail(int(at), "a required block can hold only comments and white space")
	}
	return s
}

func isBlank(body []Stmt) bool {
	for _, s := range body {
		text, ok := s.(*Text)
		if !ok || trimLeft(text.Text) != "" {
			return false
		}
	}
	return true
}

func (p *parser) includeTag(at At, tag string) Stmt {
	s := &Include{At: at, Tag: tag, Path: p.expression(), WithContext: tag == "include"}
	p.tree.Includes = append(p.tree.Includes, s)
	switch tag {
	case "extends":
		if p.scopes > 0 {
			fail(int(at), "extends must be at the top level of a template")
		}
	case "include":
		s.IgnoreMissing = p.accept("ignore")
		if s.IgnoreMissing {
			p.expect("missing")
		}
		p.acceptContext(s)
	case "import":
		p.expect("as")
		s.As = []string{p.plainName()}
		p.acceptContext(s)
	case "from":
		p.expect("import")
		for !p.acceptContext(s) {
			name := p.plainName()
			if name[0] == '_' {
				fail(int(at), "a name that starts with an underscore cannot be imported")
			}
			s.Names = append(s.Names, name)
			if p.accept("as") {
				name = p.plainName()
			}
			s.As = append(s.As, name)
			if p.acceptContext(s) || !p.accept(",") {
				break
			}
		}
	}
	return s
}

// acceptContext reads "with context" or "without context" into s, and reports whether either was there.
func (p *parser) acceptContext(s *Include) bool {
	if !p.is("with", "without") || !p.isAt(1, "context") {
		return false
	}
	s.WithContext = p.next().text == "with"
	p.next()
	return true
}
