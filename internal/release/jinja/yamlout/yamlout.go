// Package yamlout lays out a YAML document as libyaml 0.2.5 does, which writes
// the result of Ansible's to_yaml. Go's libraries indent, quote and fold in other ways.
package yamlout

import (
	"math"
	"strings"
	"unicode/utf8"
)

// A Kind says what a Node is.
type Kind uint8

// The kinds.
const (
	Text    Kind = iota // text that may go without quotes if its characters allow that
	Quoted              // text that would be read as something else without quotes
	Word                // a number, a boolean, a null or a time
	List                // Items
	Mapping             // Items are key, value, key, value
)

// A Node is a value. One with an Anchor is written once, and then as an alias.
type Node struct {
	Kind    Kind
	Flow    bool // a list or a mapping is in brackets
	written bool
	Text    string
	Anchor  string
	Items   []*Node
}

// A Style holds the settings of a document.
type Style struct {
	Indent     int  // from 2 to 9; any other means 2
	Width      int  // negative for no folding; up to twice the indent it means 80
	Quote      byte // 0, or the ', " or | that all scalars get where they can
	Start, End bool // write --- and ...
}

// Write passes the document to out, piece by piece.
func Write(root *Node, style Style, out func(string)) {
	if style.Indent < 2 || style.Indent > 9 {
		style.Indent = 2
	}
	if style.Width < 0 {
		style.Width = math.MaxInt
	} else if style.Width <= 2*style.Indent {
		style.Width = 80
	}
	w := writer{Style: style, out: out, spaced: true, inMargin: true}
	if style.Start {
		w.mark("---")
	}
	w.node(root, place{indent: -1})
	w.newLine(0)
	if style.End || w.openEnded {
		w.out("...\n")
	}
}

type writer struct {
	Style
	out       func(string)
	column    int
	spaced    bool // what comes next needs no space before it
	inMargin  bool // the line holds only indentation, and the marks that count as that
	openEnded bool // the last scalar keeps its final newlines
}

// A place is where a node stands.
type place struct {
	indent    int // of what holds it; -1 at the top
	inFlow    bool
	inMapping bool
	isKey     bool // a key without a ?, which must stay on one line
}

func (w *writer) write(s string) {
	w.out(s)
	w.column += utf8.RuneCountInString(s)
	w.spaced = false
	w.inMargin = false
	w.openEnded = false
}

// mark writes s, after a space if there is none.
func (w *writer) mark(s string) {
	if !w.spaced {
		w.write(" ")
	}
	w.write(s)
}

// marginMark starts a line with a -, ? or :, after which a nested block may begin.
func (w *writer) marginMark(s string, indent int) {
	w.newLine(indent)
	w.mark(s)
	w.inMargin = true
}

func (w *writer) lineBreak(s string) {
	w.out(s)
	w.column = 0
	w.inMargin = true
}

// newLine goes to the indent, on a new line unless this one can still reach it.
func (w *writer) newLine(indent int) {
	touchesMark := w.column == indent && !w.spaced && indent > 0
	if !w.inMargin || w.column > indent || touchesMark {
		w.lineBreak("\n")
	}
	w.out(strings.Repeat(" ", indent-w.column))
	w.column = indent
	w.spaced = true
	w.inMargin = true
}

func (w *writer) node(n *Node, at place) {
	if n.Anchor != "" && n.written {
		w.mark("*" + n.Anchor)
		if at.isKey {
			w.write(" ")
		}
		return
	}
	n.written = true
	if n.Anchor != "" {
		w.mark("&" + n.Anchor)
	}
	inner := max(at.indent, 0) + w.Indent
	switch {
	case n.Kind < List:
		w.scalar(n, at, inner)
	case n.Flow || at.inFlow || len(n.Items) == 0:
		w.flow(n, inner)
	case at.indent < 0:
		w.block(n, 0)
	case n.Kind == List && at.inMapping && !w.inMargin:
		w.block(n, at.indent)
	default:
		w.block(n, inner)
	}
}

func isSimpleKey(n *Node) bool {
	return len(n.Items) == 0 && len(n.Text)+len(n.Anchor) <= 128 && !strings.ContainsFunc(n.Text, isBreak)
}

func (w *writer) block(n *Node, indent int) {
	at := place{indent: indent, inMapping: n.Kind == Mapping}
	for i, item := range n.Items {
		at.isKey = false
		switch {
		case n.Kind == List:
			w.marginMark("-", indent)
		case i%2 == 0 && isSimpleKey(item):
			w.newLine(indent)
			at.isKey = true
		case i%2 == 0:
			w.marginMark("?", indent)
		case isSimpleKey(n.Items[i-1]):
			w.write(":")
		default:
			w.marginMark(":", indent)
		}
		w.node(item, at)
	}
}

func (w *writer) flow(n *Node, indent int) {
	brackets := "[]"
	if n.Kind == Mapping {
		brackets = "{}"
	}
	w.mark(brackets[:1])
	w.spaced = true
	for i, item := range n.Items {
		isKey := n.Kind == Mapping && i%2 == 0
		isValue := n.Kind == Mapping && i%2 == 1
		if isValue && isSimpleKey(n.Items[i-1]) {
			w.write(":")
		} else {
			if i > 0 && !isValue {
				w.write(",")
			}
			if w.column > w.Width {
				w.newLine(indent)
			}
			if isValue {
				w.mark(":")
			} else if isKey && !isSimpleKey(item) {
				w.mark("?")
			}
		}
		w.node(item, place{indent: indent, inFlow: true, isKey: isKey && isSimpleKey(item)})
	}
	w.write(brackets[1:])
}
