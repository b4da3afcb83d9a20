package syntax

// A Scope lists the names that belong to a template, a block, a macro, or one
// round of a loop. Jinja decides this from the text alone. So a name that a
// template sets late is undefined in an earlier loop, whatever the variables hold.
type Scope struct {
	Names map[string]Symbol
	outer *Scope
}

// A Symbol is a name in a Scope.
type Symbol struct {
	Slot   int // from 0, and different for each name
	Until  Source
	Stored bool // the scope assigns to it, and so passes it on to an include
}

// A Source says where a name gets its value until it is assigned to.
type Source uint8

// The sources.
const (
	Nowhere Source = iota
	OuterScope
	Variables
)

// An analysis collects the names of a scope, or those that one branch of an if tag adds.
type analysis struct {
	scope  *Scope
	names  map[string]Symbol
	before *analysis // what was known where the branch began
	work   *int      // what the whole template has cost so far
	later  *[]func() // the scopes inside, which can be analysed only when this one is complete
}

func analyse(body []Stmt) *Scope {
	a := &analysis{work: new(int)}
	return a.newScope(nil, func(a *analysis) { a.statements(body) })
}

func (a *analysis) newScope(outer *Scope, fill func(*analysis)) *Scope {
	var later []func()
	own := analysis{scope: &Scope{outer: outer}, work: a.work, later: &later}
	fill(&own)
	slot := 0
	for name, symbol := range own.names {
		symbol.Slot = slot
		slot++
		own.names[name] = symbol
	}
	own.scope.Names = own.names
	for _, inner := range later {
		inner()
	}
	return own.scope
}

// inner gives a section its scope. declare adds the names that come before its body.
func (a *analysis) inner(s *Section, declare func(*analysis)) {
	*a.later = append(*a.later, func() {
		s.Scope = a.newScope(a.scope, func(a *analysis) {
			declare(a)
			a.statements(s.Body)
		})
	})
}

// spend counts one look at a scope, for many names under many tags cost as much as their product.
func (a *analysis) spend() {
	*a.work++
	if *a.work > lookLimit {
		exceed(1, "its names, times the tags around them, pass the limit of 3,000,000")
	}
}

// isOuter reports whether a scope around this one has the name.
func (a *analysis) isOuter(name string) bool {
	for s := a.scope.outer; s != nil; s = s.outer {
		a.spend()
		if _, ok := s.Names[name]; ok {
			return true
		}
	}
	return false
}

func (a *analysis) find(name string) (Symbol, bool) {
	for ; a != nil; a = a.before {
		a.spend()
		if symbol, ok := a.names[name]; ok {
			return symbol, true
		}
	}
	return Symbol{}, false
}

func (a *analysis) define(name string, symbol Symbol) {
	if a.names == nil {
		a.names = map[string]Symbol{}
	}
	a.names[name] = symbol
}

func (a *analysis) read(e *Expr) {
	if e == nil {
		return
	}
	if e.Kind == Name {
		if _, ok := a.find(e.Text); !ok && !a.isOuter(e.Text) {
			a.define(e.Text, Symbol{Until: Variables})
		}
	}
	for _, arg := range e.Args {
		a.read(arg)
	}
}

func (a *analysis) store(name string) {
	symbol, ok := a.find(name)
	if !ok && a.isOuter(name) {
		symbol.Until = OuterScope
	}
	symbol.Stored = true
	a.define(name, symbol)
}

func (a *analysis) parameter(name string) { a.define(name, Symbol{Stored: true}) }

// assign applies how to each name of a target.
func (a *analysis) assign(target *Expr, how func(*analysis, string)) {
	switch target.Kind {
	case Name:
		how(a, target.Text)
	case Attr:
		a.read(target)
	default:
		for _, item := range target.Args {
			a.assign(item, how)
		}
	}
}

func (a *analysis) statements(body []Stmt) {
	for _, s := range body {
		switch s := s.(type) {
		case *Print:
			a.read(s.Value)
		case *If:
			a.read(s.Cond)
			a.branches(s.Body, s.Elifs, s.Else)
		case *For:
			a.loop(s)
		case *Set:
			a.read(s.Value)
			a.assign(s.Target, (*analysis).store)
		case *Capture:
			if s.Target != nil {
				a.assign(s.Target, (*analysis).store)
			} else {
				a.read(s.Value)
			}
			a.inner(&s.Section, func(*analysis) {})
		case *With:
			for _, value := range s.Values {
				a.read(value)
			}
			a.inner(&s.Section, func(a *analysis) {
				a.assign(&Expr{Kind: Tuple, Args: s.Targets}, (*analysis).parameter)
			})
		case *Macro:
			a.macro(s)
		case *Block:
			s.Scope = a.newScope(nil, func(a *analysis) {
				a.parameter("super")
				a.statements(s.Body)
			})
		case *Include:
			a.read(s.Path)
			for _, name := range s.As {
				a.store(name)
			}
		}
	}
}

// branches merges the three parts of an if tag. A name that only some of them
// assign to has the value that it would have had without the tag.
func (a *analysis) branches(bodies ...[]Stmt) {
	var parts [3]map[string]Symbol
	for i, body := range bodies {
		if body != nil {
			branch := &analysis{scope: a.scope, before: a, work: a.work, later: a.later}
			branch.statements(body)
			parts[i] = branch.names
		}
	}
	var partly []string
	for _, names := range parts {
		for name, symbol := range names {
			known, _ := a.find(name)
			storedByAll := parts[0][name].Stored && parts[1][name].Stored && parts[2][name].Stored
			if symbol.Stored && !known.Stored && !storedByAll {
				partly = append(partly, name)
			}
		}
	}
	for _, names := range parts {
		for name, symbol := range names {
			a.define(name, symbol)
		}
	}
	for _, name := range partly {
		symbol := Symbol{Stored: true, Until: Variables}
		if a.isOuter(name) {
			symbol.Until = OuterScope
		}
		a.define(name, symbol)
	}
}

func (a *analysis) loop(s *For) {
	a.read(s.Over)
	a.inner(&s.Each, func(inner *analysis) {
		if s.HasLoop {
			inner.parameter("loop")
		}
		inner.assign(s.Target, (*analysis).parameter)
		if s.Cond != nil {
			s.CondScope = a.newScope(a.scope, func(a *analysis) {
				a.assign(s.Target, (*analysis).parameter)
				a.read(s.Cond)
			})
		}
	})
	if s.Else.Body != nil {
		a.inner(&s.Else, func(*analysis) {})
	}
}

func (a *analysis) macro(s *Macro) {
	if s.Call == nil {
		a.store(s.Name)
	}
	a.read(s.Call)
	a.inner(&s.Section, func(a *analysis) {
		for _, name := range s.Params {
			a.parameter(name)
		}
		if s.Caller {
			a.parameter("caller")
		}
		if s.Varargs {
			a.parameter("varargs")
		}
		if s.Kwargs {
			a.parameter("kwargs")
		}
		for _, value := range s.Defaults {
			a.read(value)
		}
	})
}
