package manifest

import (
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/jinja"
)

// Vars holds the variables of one file, by name.
type Vars map[string]Var

// Var is a variable, of any structure.
type Var struct {
	// Value is as it is written. The template engine renders the Jinja in it.
	Value jinja.Value
	// Where is the file and line that define it.
	Where string
}

// A VarsFile is the variables of one file.
type VarsFile struct {
	Vars      Vars
	Respelled []Respelled
}

// Respelled is the fault of a number or a time that YAML turns into another text than was written.
type Respelled struct {
	Variable string
	// Err quotes the text only in its hint.
	Err error
}

// Freeform tells the decoder to skip the variables, which are read as Ansible reads them.
func (*Vars) Freeform() {}

// UsesVariables reports whether there is a component, or a surface that has a Jinja template or a for_each.
func (m *Manifest) UsesVariables() bool {
	if len(m.Use) > 0 {
		return true
	}
	return slices.ContainsFunc(m.Surfaces, func(s *Surface) bool { return s.ForEach != "" || s.Syntax == Jinja })
}

// ParseVars reads a file that holds only variables.
func ParseVars(name string, data []byte) (VarsFile, error) {
	top, err := yamlfile.Open(name, data, yamlfile.Options{Code: "vars"})
	if err != nil {
		return VarsFile{}, err
	}
	file := readVars(top)
	return file, report.Err(top.Findings())
}

func readVars(at place) (file VarsFile) {
	node := at.Node()
	if node == nil {
		return file
	}
	if node.Kind != yaml.MappingNode {
		at.Errorf("variables must be a mapping, with \"name: value\" lines")
		return file
	}
	read, err := jinja.Variables(at.File(), node)
	if fault, ok := errors.AsType[*jinja.Error](err); ok {
		at.AtLine(fault.Line).Errorf("%v", fault.Err)
		return file
	}
	if read.Variables == nil {
		at.Errorf("variables must be a plain mapping, with no !tag")
		return file
	}
	refuseRepeatedNames(at, node)
	file.Vars = Vars{}
	for name, entry := range at.Entries() {
		value, ok := read.Variables.Get(jinja.Str(name))
		if !ok {
			entry.Errorf("%.64q cannot name a variable, since YAML does not read it as text\n"+
				"choose another name", name)
		} else if file.Vars[name].Value == nil {
			file.Vars[name] = Var{value, entry.Where()}
		}
	}
	for _, r := range read.Respelled {
		err := fmt.Errorf("%s:%d: YAML changes how this number or time is written, so quote it", at.File(), r.Line)
		err = report.Hint(err, "write \"%.40s\" to keep it as it is, or %.40s if you mean that", r.Written, r.Printed)
		file.Respelled = append(file.Respelled, Respelled{r.Variable, err})
	}
	return file
}

func refuseRepeatedNames(at place, mapping *yaml.Node) {
	seen := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		name := yamlfile.Resolve(pair[0]).Value
		if seen[name] && name != "<<" {
			at.AtLine(pair[0].Line).Errorf("the variable %.64q is given twice", name)
		}
		seen[name] = true
	}
}
