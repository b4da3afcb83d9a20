package yamlfile

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"
)

// The methods here make edited copies of parts of a file, to be decoded in place
// of what was written. Each copy keeps its lines, so a fault in it is reported where the user can mend it.

// Node returns what is written at the place, or nil if that is nothing or null.
func (p Place) Node() *yaml.Node {
	if p.absent || isNull(Resolve(p.node)) {
		return nil
	}
	return Resolve(p.node)
}

// File returns the name of the place's file.
func (p Place) File() string { return p.file.name }

// Where returns the place as FILE:LINE.
func (p Place) Where() string {
	name, line := p.file.locate(p.Line())
	return fmt.Sprintf("%s:%d", name, line)
}

// Items returns the places of a list's items, or nothing if there is no list.
func (p Place) Items() (items []Place) {
	if n := p.Node(); n != nil && n.Kind == yaml.SequenceNode {
		items = slices.Grow(items, len(n.Content))
		for _, item := range n.Content {
			items = append(items, p.to(item))
		}
	}
	return items
}

// With returns a copy of a mapping in which key has another value.
func (p Place) With(key string, value Place) Place {
	n := *Resolve(p.node)
	n.Content = slices.Clone(n.Content)
	for i := 0; i+1 < len(n.Content); i += 2 {
		if Resolve(n.Content[i]).Value == key {
			n.Content[i+1] = value.node
			return p.to(&n)
		}
	}
	n.Content = append(n.Content, value.WithText(key).node, value.node)
	return p.to(&n)
}

// WithText returns a text that stands at p.
func (p Place) WithText(text string) Place {
	return p.to(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Line: p.Line()})
}

// WithItems returns a list that stands at p.
func (p Place) WithItems(items []Place) Place {
	n := &yaml.Node{Kind: yaml.SequenceNode, Line: p.Line()}
	for _, item := range items {
		n.Content = append(n.Content, item.node)
	}
	return p.to(n)
}

// Afresh returns the place in a file of which no fault has been reported yet.
func (p Place) Afresh() Place {
	fresh := newFile(p.file.name, Options{Code: p.file.code, Unknown: p.file.unknown})
	fresh.included = p.file.included
	p.file = fresh
	return p
}

// Weight returns what the place counts towards ExpansionLimit.
func (p Place) Weight() int {
	n := Resolve(p.node)
	weight := nodeWeight + len(n.Value)
	for _, child := range n.Content {
		weight += p.to(child).Weight()
	}
	return weight
}

// AtLine returns a place for a fault that other code has found in the file.
func (p Place) AtLine(line int) Place { return p.to(&yaml.Node{Line: line}) }
