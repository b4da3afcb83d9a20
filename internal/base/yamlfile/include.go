package yamlfile

import (
	"fmt"
	"sort"

	"go.yaml.in/yaml/v4"
)

// Several files can be decoded as one. The lines of each further file are numbered on from those
// of the file before it, so one number tells both the file and the line in it.

// included is a further file. Its lines follow the line before.
type included struct {
	name   string
	before int
}

// Include makes the top of another file a place of this one. The faults that it has so far come along.
func (p Place) Include(other Place) Place {
	f := p.file
	if f.last == 0 {
		f.last = renumber(p.node, 0)
	}
	before := f.last
	f.included = append(f.included, included{other.file.name, before})
	f.last = renumber(other.node, before)
	for _, earlier := range other.file.faults {
		f.faults = append(f.faults, fault{earlier.line + before, earlier.Finding})
	}
	return Place{file: f, node: other.node}
}

// renumber adds to the line of each node, and returns the highest line.
func renumber(n *yaml.Node, by int) (last int) {
	n.Line += by
	last = n.Line
	for _, child := range n.Content {
		last = max(last, renumber(child, by))
	}
	return last
}

// locate returns the file that has a line, and the number that the line has there.
func (f *file) locate(line int) (name string, own int) {
	i := sort.Search(len(f.included), func(i int) bool { return f.included[i].before >= line })
	if i == 0 {
		return f.name, line
	}
	return f.included[i-1].name, line - f.included[i-1].before
}

// Mention spells another line for a message about this place. It names the file only if that is another one.
func (p Place) Mention(line int) string {
	here, _ := p.file.locate(p.Line())
	name, own := p.file.locate(line)
	if name == here {
		return fmt.Sprintf("line %d", own)
	}
	return fmt.Sprintf("%s:%d", name, own)
}

// An Entry is a key of a mapping, with its value.
type Entry struct {
	Key   string
	Value Place
}

// WithEntries returns a mapping that stands at p.
func (p Place) WithEntries(entries []Entry) Place {
	n := &yaml.Node{Kind: yaml.MappingNode, Line: p.Line()}
	for _, e := range entries {
		n.Content = append(n.Content, e.Value.WithText(e.Key).node, e.Value.node)
	}
	p.absent = false
	return p.to(n)
}

// Without returns a copy of a mapping that lacks a key.
func (p Place) Without(key string) Place {
	var kept []Entry
	seen := map[string]bool{key: true}
	for name, value := range p.Entries() {
		if !seen[name] {
			kept = append(kept, Entry{name, value})
		}
		seen[name] = true
	}
	return p.WithEntries(kept)
}

// IsMapping reports whether a mapping is written at the place.
func (p Place) IsMapping() bool { return p.Node() != nil && p.Node().Kind == yaml.MappingNode }

// IsList reports whether a list is written at the place.
func (p Place) IsList() bool { return p.Node() != nil && p.Node().Kind == yaml.SequenceNode }
