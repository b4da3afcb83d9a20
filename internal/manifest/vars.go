package manifest

import (
	"errors"
	"slices"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/jinja"
	"holdfast/internal/report"
	"holdfast/internal/yamlfile"
)

// Vars holds the variables of one file, by name.
type Vars map[string]Var

// Var is a variable, of any structure.
type Var struct {
	Value jinja.Value
	// Where is the file and line that define it.
	Where string
	// Unrendered is the line of a text in it that looks like a template, or 0.
	Unrendered int
}

// Freeform tells the decoder to skip the variables, which are read as Ansible reads them.
func (*Vars) Freeform() {}

// UsesVariables reports whether any surface has a Jinja template or a for_each.
func (m *Manifest) UsesVariables() bool {
	return slices.ContainsFunc(m.Surfaces, func(s *Surface) bool { return s.ForEach != "" || s.Syntax == Jinja })
}

// ParseVars reads a file that holds only variables.
func ParseVars(name string, data []byte) (Vars, error) {
	top, err := yamlfile.Open(name, data, yamlfile.Options{Code: "vars"})
	if err != nil {
		return nil, err
	}
	vars := readVars(top)
	return vars, report.Err(top.Findings())
}

func readVars(at place) Vars {
	node := at.Node()
	if node == nil {
		return nil
	} else if node.Kind != yaml.MappingNode {
		at.Errorf("variables must be a mapping, with \"name: value\" lines")
		return nil
	}
	all, err := jinja.FromYAML(at.File(), node)
	if fault, ok := errors.AsType[*jinja.Error](err); ok {
		at.AtLine(fault.Line).Errorf("%v", fault.Err)
		return nil
	}
	byName, ok := all.(*jinja.Dict)
	if !ok {
		at.Errorf("variables must be a plain mapping, with no !tag")
		return nil
	}
	own := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		if name := yamlfile.Resolve(node.Content[i]).Value; own[name] && name != "<<" {
			at.AtLine(node.Content[i].Line).Errorf("the variable %.64q is given twice", name)
		} else {
			own[name] = true
		}
	}
	vars := Vars{}
	for name, entry := range at.Entries() {
		if value, ok := byName.Get(jinja.Str(name)); !ok {
			entry.Errorf("%.64q cannot name a variable, since YAML does not read it as text\nchoose another name", name)
		} else if vars[name].Value == nil {
			vars[name] = Var{value, entry.Where(), unrendered(entry.Node())}
		}
	}
	return vars
}

// unrendered returns the line of the first text that Ansible would render, or 0.
// It follows no alias, since the anchor is looked at where it stands.
func unrendered(n *yaml.Node) int {
	if n == nil || n.Tag == "!unsafe" {
		return 0
	} else if n.Kind == yaml.ScalarNode && hasTag(n.Value) {
		return n.Line
	}
	for _, child := range n.Content {
		if line := unrendered(child); line > 0 {
			return line
		}
	}
	return 0
}
