// Package syntax turns the text of a Jinja template into a tree, by the grammar
// of Jinja 3.1 and with the settings of Ansible. It also decides, as Jinja's
// compiler does, which scope each name belongs to.
//
// An error names tags and identifiers, and never quotes other text.
package syntax

import (
	"fmt"
	"sync"
)

const (
	// tokenLimit bounds the memory of a tree.
	tokenLimit = 500_000
	// nestingLimit bounds tags inside tags and brackets inside brackets.
	nestingLimit = 200
	// heightLimit bounds an expression such as a+b+c, which nests without brackets.
	heightLimit = 1000
	// lookLimit bounds the work of finding the scope of each name.
	lookLimit = 3_000_000
)

// An Error is a mistake in a template, or something in it that is not supported.
type Error struct {
	Line        int
	Message     string
	Unsupported bool // Message names a feature
	Limit       bool // Message names a limit
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

func fail(line int, format string, args ...any) {
	panic(&Error{Line: line, Message: fmt.Sprintf(format, args...)})
}

func exceed(line int, format string, args ...any) {
	panic(&Error{Line: line, Message: fmt.Sprintf(format, args...), Limit: true})
}

func refuse(line int, feature string) {
	panic(&Error{Line: line, Message: feature, Unsupported: true})
}

// catch ends a panic that fail or refuse began.
func catch(err **Error) {
	switch e := recover().(type) {
	case nil:
	case *Error:
		*err = e
	default:
		panic(e)
	}
}

// A Tree is a parsed template.
type Tree struct {
	Body     []Stmt
	Scope    *Scope
	Blocks   map[string]*Block
	Uses     []*Expr    // each filter, test and call, in the order of the text
	Includes []*Include // each include, import and extends
	Tokens   int
}

// Kind says what an Expr is, and so what its fields hold.
type Kind uint8

// The kinds of expression.
const (
	String  Kind = iota // Text
	Integer             // Text, as strconv reads it with base 0
	Float               // Text
	True
	False
	None
	Name    // Text
	List    // Args
	Tuple   // Args
	Dict    // Args are key, value, key, value
	Attr    // Args[0].Text
	Item    // Args[0][Args[1]]
	Slice   // Args[0][Args[1]:Args[2]:Args[3]]
	Call    // Args[0] is called with the other Args
	Filter  // Text names the filter, which is called with Args
	Test    // Text names the test, which is called with Args
	Body    // the text that a filter block or a set block gave
	Not     // Args[0]
	Sign    // Text is + or -
	Binary  // Text is the operator
	And     // Args[0] and Args[1]
	Or      // Args[0] or Args[1]
	Concat  // Args, joined by ~
	Compare // Keys[i] is the operator before Args[i]
	Cond    // Args[1] if Args[0] else Args[2], which may be absent
)

// An Expr is an expression.
type Expr struct {
	Kind Kind
	// Constant says that it holds no name, so that Jinja works it out before a render.
	Constant bool
	height   int16
	Line     int
	Text     string
	Args     []*Expr
	// Keys is nil in a call that has only positional arguments. In any other it
	// gives for each of Args its keyword, "*", "**" or "".
	Keys []string
}

// A Stmt is a pointer to one of the types that embed At.
type Stmt interface{ Start() int }

// At is the line on which a statement starts.
type At int

// Start returns the line.
func (a At) Start() int { return int(a) }

// A Section is statements with a scope of their own.
type Section struct {
	Body  []Stmt
	Scope *Scope
}

type (
	// Text is literal text.
	Text struct {
		At
		Text string
	}
	// Print is {{ Value }}.
	Print struct {
		At
		Value *Expr
	}
	// If is an if tag. Elifs have only a Cond and a Body.
	If struct {
		At
		Cond  *Expr
		Body  []Stmt
		Elifs []Stmt
		Else  []Stmt
	}
	// For is a for tag. Cond may be nil.
	For struct {
		At
		Target, Over, Cond *Expr
		CondScope          *Scope
		Each, Else         Section
		Recursive          bool
		HasLoop            bool // the name loop is defined
	}
	// Set is {% set Target = Value %}. Target is a Name, a Tuple or an Attr.
	Set struct {
		At
		Target, Value *Expr
	}
	// Capture is a set block or, with no Target, a filter block. Value holds a Body.
	Capture struct {
		At
		Section
		Target, Value *Expr
	}
	// With is a with tag.
	With struct {
		At
		Section
		Targets, Values []*Expr
	}
	// Macro is a macro or, with a Call, a call block.
	Macro struct {
		At
		Section
		Name                    string
		Params                  []string
		Defaults                []*Expr // one for each of Params, or nil
		Caller, Varargs, Kwargs bool    // the body uses the name
		Call                    *Expr
	}
	// Block is a block tag.
	Block struct {
		At
		Section
		Name             string
		Scoped, Required bool
	}
	// Include is a tag that reads another template.
	Include struct {
		At
		Tag           string // include, import, from or extends
		Path          *Expr
		IgnoreMissing bool
		WithContext   bool
		Names, As     []string // from has both, and import has one As
	}
)

// tokenRoom lends the room for tokens, which are a quarter of all that parsing and rendering allocate.
var tokenRoom = sync.Pool{New: func() any { return new([1024]token) }}

// Parse parses a template whose text starts on the given line of its file.
func Parse(source string, line int, options *Options) (tree *Tree, err *Error) {
	defer catch(&err)
	room := tokenRoom.Get().(*[1024]token)
	p := parser{tokens: lex(room[:0], source, line, options), tree: &Tree{}}
	p.tree.Tokens = len(p.tokens)
	p.tree.Body = p.statements()
	p.tree.Scope = analyse(p.tree.Body)
	tokenRoom.Put(room)
	return p.tree, nil
}
