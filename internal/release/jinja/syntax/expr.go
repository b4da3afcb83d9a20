package syntax

import (
	"slices"
	"strings"
)

func node(kind Kind, line int, text string, args ...*Expr) *Expr {
	e := &Expr{Kind: kind, Line: line, Text: text, Args: args, Constant: kind != Name && kind != Body}
	for _, arg := range args {
		e.height = max(e.height, arg.height+1)
		e.Constant = e.Constant && arg.Constant
	}
	if e.height > heightLimit {
		exceed(line, "an expression passes the limit of 1,000 operators in a row")
	}
	return e
}

// tuple reads one item, or several with commas between them.
func (p *parser) tuple(item func(*parser) *Expr, inParens bool) *Expr {
	line := p.line()
	var items []*Expr
	for p.peek().kind != tPrintEnd && p.peek().kind != tTagEnd && !p.is(")") {
		e := item(p)
		comma := p.accept(",")
		if !comma && items == nil {
			return e
		}
		items = append(items, e)
		if !comma {
			break
		}
	}
	if items == nil && !inParens {
		p.unexpected("an expression")
	}
	return node(Tuple, line, "", items...)
}

func (p *parser) expression() *Expr {
	p.enter()
	defer p.leave()
	e := p.or()
	for p.accept("if") {
		args := []*Expr{p.or(), e}
		if p.accept("else") {
			args = append(args, p.expression())
		}
		e = node(Cond, e.Line, "", args...)
	}
	return e
}

// chain reads operands with operators of one precedence between them.
func (p *parser) chain(kind Kind, operand func(*parser) *Expr, operators ...string) *Expr {
	e := operand(p)
	for p.is(operators...) {
		t := p.next()
		e = node(kind, int(t.line), t.text, e, operand(p))
	}
	return e
}

func (p *parser) or() *Expr      { return p.chain(Or, (*parser).and, "or") }
func (p *parser) and() *Expr     { return p.chain(And, (*parser).not, "and") }
func (p *parser) sum() *Expr     { return p.chain(Binary, (*parser).concat, "+", "-") }
func (p *parser) product() *Expr { return p.chain(Binary, (*parser).power, "*", "/", "//", "%") }
func (p *parser) power() *Expr   { return p.chain(Binary, (*parser).filtered, "**") }

func (p *parser) not() *Expr {
	line := p.line()
	if !p.accept("not") {
		return p.compare()
	}
	p.enter()
	defer p.leave()
	return node(Not, line, "", p.not())
}

func (p *parser) compare() *Expr {
	first := p.sum()
	args := []*Expr{first}
	operators := []string{""}
	for p.is("==", "!=", "<", "<=", ">", ">=", "in") || (p.is("not") && p.isAt(1, "in")) {
		operator := p.next().text
		if operator == "not" {
			operator += " " + p.next().text
		}
		args = append(args, p.sum())
		operators = append(operators, operator)
	}
	if len(args) == 1 {
		return first
	}
	e := node(Compare, first.Line, "", slices.Clone(args)...)
	e.Keys = slices.Clone(operators)
	return e
}

func (p *parser) concat() *Expr {
	first := p.product()
	if !p.is("~") {
		return first
	}
	args := []*Expr{first}
	for p.accept("~") {
		args = append(args, p.product())
	}
	return node(Concat, first.Line, "", args...)
}

func (p *parser) filtered() *Expr {
	e := p.signed()
	for {
		switch {
		case p.accept("|"):
			e = p.filter(e)
		case p.accept("is"):
			e = p.test(e)
		case p.is("("):
			e = p.call(Call, p.line(), "", e)
		default:
			return e
		}
	}
}

func (p *parser) signed() *Expr {
	if !p.is("-", "+") {
		return p.postfix(p.primary())
	}
	p.enter()
	defer p.leave()
	t := p.next()
	return node(Sign, int(t.line), t.text, p.signed())
}

func (p *parser) primary() *Expr {
	t := p.peek()
	line := p.line()
	switch {
	case t.kind == tName:
		return p.word()
	case t.kind == tString:
		var parts []string
		for p.peek().kind == tString {
			parts = append(parts, p.next().text)
		}
		return node(String, line, strings.Join(parts, ""))
	case t.kind == tInteger:
		return node(Integer, line, p.next().text)
	case t.kind == tFloat:
		return node(Float, line, strings.ReplaceAll(p.next().text, "_", ""))
	case p.accept("("):
		e := p.tuple((*parser).expression, true)
		p.expect(")")
		return e
	case p.accept("["):
		var items []*Expr
		p.commas("]", func() { items = append(items, p.expression()) })
		return node(List, line, "", items...)
	case p.accept("{"):
		var items []*Expr
		p.commas("}", func() {
			key := p.expression()
			p.expect(":")
			items = append(items, key, p.expression())
		})
		return node(Dict, line, "", items...)
	}
	p.unexpected("an expression")
	return nil
}

func (p *parser) word() *Expr {
	e := node(Name, p.line(), p.name())
	switch e.Text {
	case "true", "True":
		e.Kind = True
	case "false", "False":
		e.Kind = False
	case "none", "None":
		e.Kind = None
	case "loop":
		p.seen.loop++
	case "caller":
		p.seen.caller++
	case "varargs":
		p.seen.varargs++
	case "kwargs":
		p.seen.kwargs++
	}
	e.Constant = e.Kind != Name
	return e
}

// commas reads items up to a closing bracket. A comma may follow the last one.
func (p *parser) commas(end string, item func()) {
	for !p.accept(end) {
		item()
		if !p.is(end) && !p.accept(",") {
			p.unexpected("',' or '" + end + "'")
		}
	}
}

func (p *parser) postfix(e *Expr) *Expr {
	for {
		line := p.line()
		switch {
		case p.accept("."):
			if p.peek().kind == tInteger {
				e = node(Item, line, "", e, p.primary())
			} else {
				e = node(Attr, line, p.name(), e)
			}
		case p.accept("["):
			e = p.subscript(e, line)
			p.expect("]")
		case p.is("("):
			e = p.call(Call, line, "", e)
		default:
			return e
		}
	}
}

func (p *parser) subscript(e *Expr, line int) *Expr {
	bound := func() *Expr {
		if p.is(":", "]") {
			return node(None, line, "")
		}
		return p.expression()
	}
	if p.is("]") {
		return node(Item, line, "", e, node(Tuple, line, ""))
	}
	args := []*Expr{bound()}
	if p.accept(":") {
		stop := bound()
		step := node(None, line, "")
		if p.accept(":") {
			step = bound()
		}
		return node(Slice, line, "", e, args[0], stop, step)
	}
	for p.accept(",") {
		args = append(args, p.expression())
	}
	if len(args) > 1 {
		return node(Item, line, "", e, node(Tuple, line, "", args...))
	}
	return node(Item, line, "", e, args[0])
}

// call reads the arguments in parentheses, if there are any.
func (p *parser) call(kind Kind, line int, name string, first *Expr) *Expr {
	args := []*Expr{first}
	keys := []string{""}
	var used map[string]bool
	if p.accept("(") {
		p.commas(")", func() {
			key := p.keyword()
			positionalAfterKeyword := key == "" && used != nil
			if used["**"] || used[key] || positionalAfterKeyword {
				fail(p.line(), "an argument is repeated or out of order")
			}
			if key != "" {
				if used == nil {
					used = map[string]bool{}
				}
				used[key] = true
			}
			args = append(args, p.expression())
			keys = append(keys, key)
		})
	}
	e := node(kind, line, name, args...)
	if used != nil {
		e.Keys = slices.Clone(keys)
	}
	p.tree.Uses = append(p.tree.Uses, e)
	return e
}

// keyword reads the NAME=, * or ** that an argument may start with.
func (p *parser) keyword() string {
	if p.is("*", "**") {
		return p.next().text
	}
	if p.peek().kind == tName && p.isAt(1, "=") {
		name := p.name()
		p.next()
		return name
	}
	return ""
}

func (p *parser) dottedName() string {
	parts := []string{p.name()}
	for p.accept(".") {
		parts = append(parts, p.name())
	}
	return strings.Join(parts, ".")
}

func (p *parser) filter(input *Expr) *Expr {
	line := p.line()
	return p.call(Filter, line, p.dottedName(), input)
}

func (p *parser) test(input *Expr) *Expr {
	line := p.line()
	negated := p.accept("not")
	name := p.dottedName()
	if p.is("is") {
		fail(line, "one test cannot follow another without parentheses")
	}
	var e *Expr
	if p.atBareArgument() {
		e = node(Test, line, name, input, p.postfix(p.primary()))
		p.tree.Uses = append(p.tree.Uses, e)
	} else {
		e = p.call(Test, line, name, input)
	}
	if negated {
		return node(Not, line, "", e)
	}
	return e
}

// atBareArgument reports whether a test's argument follows without parentheses, as in "is divisibleby 3".
func (p *parser) atBareArgument() bool {
	switch p.peek().kind {
	case tName, tString, tInteger, tFloat:
		return !p.is("else", "or", "and")
	}
	return p.is("[", "{")
}
