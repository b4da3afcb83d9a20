package jinja

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"holdfast/internal/release/jinja/syntax"
)

// A module is an imported template.
type module struct {
	exported map[string]Value
	output   string
}

func (*module) typeName() string { return "TemplateModule" }

// passOn makes the context of a template that sees the names of f.
func (m *machine) passOn(f *frame) *context {
	c := &context{variables: f.context.variables, passed: map[string]Value{}}
	maps.Copy(c.passed, f.context.passed)
	maps.Copy(c.passed, f.context.set)
	var add func(*frame)
	add = func(f *frame) {
		if f.outer != nil {
			add(f.outer)
		}
		m.spend(len(f.slots))
		for name, symbol := range f.scope.Names {
			if v := f.slots[symbol.Slot]; symbol.Stored && v != nil {
				c.passed[name] = v
			}
		}
	}
	add(f)
	m.spend(2 * len(c.passed))
	m.reserve(len(c.passed), itemBytes)
	if c.variables {
		// Ansible keeps these three names for itself, and takes l_ for a prefix of Jinja's.
		for _, name := range slices.Sorted(maps.Keys(c.passed)) {
			if short, found := strings.CutPrefix(name, "l_"); found {
				c.passed[short] = c.passed[name]
				delete(c.passed, name)
			} else if name == "context" || name == "environment" || name == "template" {
				delete(c.passed, name)
			}
		}
	}
	return c
}

func (m *machine) include(f *frame, s *syntax.Include) {
	t := m.choose(s, m.eval(f, s.Path))
	converting := m.importsConvert(f)
	if t == nil {
		return
	}
	restore := m.convertIf(converting)
	defer restore()
	switch {
	case s.Tag == "extends" && f.parent != nil:
		m.fail("a template can extend only one other")
	case s.Tag == "extends":
		f.parent = t
	case s.Tag == "include" && s.WithContext:
		m.run(t, m.passOn(f))
	case s.Tag == "include":
		m.out.write(m.module(f, t, false).output)
	default:
		imported := m.module(f, t, s.WithContext)
		for i, name := range s.As {
			var v Value = imported
			m.spend(1)
			if s.Tag == "from" {
				v = m.subscript(imported, str(s.Names[i]))
			}
			f.store(name, v)
			if f.top {
				delete(f.context.exported, name)
			}
		}
	}
}

// module imports a template. Without context, that is done once for each render.
func (m *machine) module(f *frame, t *Template, withContext bool) *module {
	c := &context{}
	if withContext {
		c = m.passOn(f)
	} else if known := m.modules[t]; known != nil {
		return known
	}
	m.reserve(1+len(t.tree.Scope.Names), entryBytes)
	c.exported = map[string]Value{}
	output := m.capture(func() { m.run(t, c) })
	imported := &module{c.exported, output}
	if !withContext {
		if m.modules == nil {
			m.modules = map[*Template]*module{}
		}
		m.modules[t] = imported
	}
	return imported
}

// choose returns the first of the named templates that exists, or nil if none has to.
func (m *machine) choose(s *syntax.Include, names Value) *Template {
	choices := []Value{names}
	l, isList := names.(*List)
	isList = isList && s.Tag == "include"
	if isList {
		choices = m.items(l)
	}
	for _, name := range choices {
		if isList && is[*undefined](name) {
			continue
		}
		if t := m.load(m.needText(name), s.Path); t != nil {
			return t
		}
	}
	if !s.IgnoreMissing {
		m.fail("%s: there is no template %s", s.Tag, spellPath(s.Path))
	}
	return nil
}

// spellPath names a file for an error, unless its name was computed and so may hold a secret.
func spellPath(e *syntax.Expr) string {
	if e.Kind == syntax.String {
		return fmt.Sprintf("%q", e.Text)
	}
	return "by the name that is computed here"
}

// A loadKey names an included template, which takes its settings from the top one.
type loadKey struct {
	top  *Template
	name string
}

// load returns the template that is included by this name, or nil.
func (m *machine) load(name string, spelled *syntax.Expr) *Template {
	m.scan(name)
	t, known := m.loaded[loadKey{m.top, name}]
	if known {
		return t
	}
	if file, source := m.read(name, "templates", spelled); file != "" {
		var err *Error
		t, err = parse(file, source, 1, m.top.options)
		m.countParsed(t, err)
	}
	if m.loaded == nil {
		m.loaded = map[loadKey]*Template{}
	}
	m.loaded[loadKey{m.top, name}] = t
	return t
}

// countParsed counts a template that was parsed during the render.
func (m *machine) countParsed(t *Template, err *Error) {
	if err == nil {
		err = t.unknownName()
	}
	if err != nil {
		panic(err)
	}
	m.spend(4 * t.tree.Tokens)
	m.reserve(t.tree.Tokens, entryBytes/2)
}

// read finds a file in the places where Ansible looks, which are called "templates" or
// "files". It returns no path if there is none.
func (m *machine) read(name, kind string, spelled *syntax.Expr) (file, source string) {
	if m.env.Load == nil {
		m.fail("no file can be read from here")
	}
	m.scan(name)
	dir := path.Dir(m.origin)
	top := path.Clean(m.env.Root)
	roots := []string{top, dir}
	if before, _, found := strings.Cut("/"+dir+"/", "/templates/"); found {
		roots = []string{"." + before, top, dir} // a role's own directory comes first
	}
	// Jinja takes no .. in the name of a template, but a lookup may go up.
	goesUp := strings.Contains("/"+name+"/", "/../")
	mayGoUp := goesUp && spelled == computedName && fs.ValidPath(path.Join(roots[0], kind, name))
	if path.IsAbs(name) || (goesUp && !mayGoUp) {
		m.fail("the file %s must be inside the release, with no .. and no / in front", spellPath(spelled))
	}
	var tried []string
	for _, root := range roots {
		for _, file := range []string{path.Join(root, kind, name), path.Join(root, name)} {
			if !fs.ValidPath(file) || slices.Contains(tried, file) {
				continue
			}
			tried = append(tried, file)
			m.spend(500)
			data, err := m.env.Load(file)
			if err == nil {
				m.reserve(len(data), 2)
				return file, string(data)
			}
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if spelled.Kind != syntax.String {
				err = hidden{err}
			}
			m.raise(err)
		}
	}
	return "", ""
}

// hidden is an error whose message may quote a computed name.
type hidden struct{ error }

func (hidden) Error() string   { return "cannot read the file whose name is computed here" }
func (h hidden) Unwrap() error { return h.error }
