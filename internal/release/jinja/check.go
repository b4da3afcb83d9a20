package jinja

import (
	"errors"
	"fmt"

	"holdfast/internal/release/jinja/syntax"
)

func kindName(kind syntax.Kind) string {
	if kind == syntax.Test {
		return "test"
	}
	return "filter"
}

// unknownName finds a filter or a test that Ansible would refuse before it renders anything.
func (t *Template) unknownName() *Error {
	for _, e := range t.tree.Uses {
		if e.Kind != syntax.Call && registryOf(e.Kind).find(e.Text) == nil {
			return &Error{t.name, e.Line, checkName(e.Kind, e.Text)}
		}
	}
	return nil
}

func checkName(kind syntax.Kind, name string) error {
	b := registryOf(kind).find(name)
	if b == nil {
		return fmt.Errorf("the %s %s is not in ansible-core, and %w", kindName(kind), name, errUnsupported)
	}
	if b.run == nil {
		return unsupported("the " + kindName(kind) + " " + name)
	}
	return nil
}

// checkUse returns what is wrong with a filter, a test or a call, whatever the values are.
func checkUse(e *syntax.Expr) error {
	literal := func(i int) bool {
		return i < len(e.Args) && e.Args[i].Kind == syntax.String && (e.Keys == nil || e.Keys[i] == "")
	}
	if e.Kind == syntax.Call {
		if isLookup(e) && literal(1) && lookups.find(e.Args[1].Text) == nil {
			return unsupported("the lookup " + e.Args[1].Text)
		}
		return nil
	}
	if err := checkName(e.Kind, e.Text); err != nil || e.Kind == syntax.Test {
		return err
	}
	name := filters.find(e.Text).name
	switch {
	case name == "map" && literal(1):
		return checkName(syntax.Filter, e.Args[1].Text)
	case (name == "select" || name == "reject") && literal(1):
		return checkName(syntax.Test, e.Args[1].Text)
	case (name == "selectattr" || name == "rejectattr") && literal(2):
		return checkName(syntax.Test, e.Args[2].Text)
	case (name == "random" || name == "shuffle") && len(e.Args) == 1:
		return unsupported("the filter " + name + " without a seed")
	}
	return nil
}

// Check returns the faults that can be found without rendering: bad syntax, filters
// and tests that are unknown or not supported, and missing files. It follows the
// includes whose names are literal, unless the Load of files is nil. It uses only that and Root.
func Check(name string, source []byte, files Env) []*Error {
	faults, _ := inspect(name, source, files)
	return faults
}

// Follow asks files.Load for each file that a template includes by a literal name. It
// reports whether the template may read others too, by a computed name or a lookup.
func Follow(name string, source []byte, files Env) (readsOthers bool) {
	_, readsOthers = inspect(name, source, files)
	return readsOthers
}

func inspect(name string, source []byte, files Env) (faults []*Error, readsOthers bool) {
	top, err := parseTop(name, string(source))
	if err != nil {
		return []*Error{err}, false
	}
	m := &machine{env: files, position: position{top: top, origin: name}}
	seen := map[string]bool{name: true}
	queue := []*Template{top}
	for len(queue) > 0 {
		t := queue[0]
		queue = queue[1:]
		for _, e := range t.tree.Uses {
			if err := checkUse(e); err != nil {
				faults = append(faults, &Error{t.name, e.Line, err})
			}
			if e.Kind == syntax.Call && isLookup(e) {
				readsOthers = true
			}
		}
		for _, s := range t.tree.Includes {
			if s.Path.Kind != syntax.String {
				readsOthers = true
				continue
			}
			if files.Load == nil || m.steps > stepLimit {
				continue
			}
			m.file = t.name
			m.line = s.Start()
			var included *Template
			err := m.guard(func() { included = m.follow(s, seen) })
			if fault, failed := errors.AsType[*Error](err); failed {
				faults = append(faults, fault)
			}
			if included != nil {
				queue = append(queue, included)
			}
		}
	}
	return faults, readsOthers
}

// follow parses the template that s names, unless it has been seen.
func (m *machine) follow(s *syntax.Include, seen map[string]bool) *Template {
	if seen["name:"+s.Path.Text] {
		return nil
	}
	file, source := m.read(s.Path.Text, "templates", s.Path)
	if file == "" {
		if !s.IgnoreMissing {
			m.fail("%s: there is no template %s", s.Tag, spellPath(s.Path))
		}
		return nil
	}
	seen["name:"+s.Path.Text] = true
	if seen[file] {
		return nil
	}
	seen[file] = true
	t, err := parse(file, source, 1, m.top.options)
	if err != nil {
		panic(err)
	}
	m.reserve(t.tree.Tokens, entryBytes/2)
	return t
}
