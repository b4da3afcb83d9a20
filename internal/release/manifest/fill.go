package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/base/report"
	"holdfast/internal/release/jinja"
)

// filling fills in one loop, for one item after the other.
type filling struct {
	Expander
	*loop
	// item is nil unless the loop has for_each. about then says which item a fault is about.
	item  *Item
	about func(place, error) error
	// listFromHost is set if a value of the host's went into the items.
	listFromHost bool
	// fromHost is set once the host has had a say in any text.
	fromHost bool
}

// newFilling returns the filling of a loop that has no items.
func newFilling(x Expander, l *loop) *filling {
	about := func(at place, err error) error {
		return fmt.Errorf("%s: as %s uses it: %w", at.Where(), l.component.use.Where(), err)
	}
	return &filling{Expander: x, loop: l, about: about}
}

// mapping returns the surface, action or check with all its fields filled in.
func (f *filling) mapping() (place, error) {
	filled, err := f.fill(f.texts)
	if err != nil {
		return filled, err
	}
	for _, name := range f.commands {
		at := filled.Key(name)
		exports, err := f.exports(at.Text())
		if err != nil {
			return filled, f.about(at, err)
		}
		filled = filled.With(name, at.WithText(exports+at.Text()))
	}
	return filled, nil
}

// texts returns what stands for a part: one text or, where the part may be a list, any number.
func (f *filling) texts(in field, p part) ([]string, error) {
	texts, fromHost, err := f.render(p)
	if err != nil {
		return nil, f.about(in.at, err)
	}
	f.fromHost = f.fromHost || fromHost
	if p.optional {
		texts = slices.DeleteFunc(texts, func(text string) bool { return text == "" })
	}
	for _, text := range texts {
		if err := f.check(in.name, p, text); err != nil {
			return nil, f.about(in.at, blame(fromHost || f.listFromHost, err))
		}
	}
	return texts, nil
}

func (f *filling) render(p part) (texts []string, fromHost bool, err error) {
	if p.list != "" {
		return f.variable(p.list)
	}
	text, fromHost, err := f.Fill(p.template, f.item, f.component)
	return []string{text}, fromHost, err
}

// variable returns the text of one of the component's variables or, if it is a list, that of each item.
func (f *filling) variable(name string) (texts []string, fromHost bool, err error) {
	list, err := f.List(name, &Surface{Component: f.component, Secret: true})
	if list.Masked != nil {
		err := fmt.Errorf("the variable %s is made from a secret, which only a secret surface's template may use", name)
		return nil, false, blame(list.FromHost, err)
	}
	if err != nil {
		return nil, false, err
	}
	fromHost = list.FromHost || list.HostValues
	values := []jinja.Value{list.Value}
	if items, isList := list.Value.(*jinja.List); isList {
		values = items.Items
	}
	for _, value := range values {
		text, err := plainText(value)
		if err != nil {
			return nil, false, blame(fromHost, fmt.Errorf("the variable %s: %w", name, err))
		}
		texts = append(texts, text)
	}
	return texts, fromHost, nil
}

// plainText returns text as it is, and anything else as JSON.
func plainText(v jinja.Value) (string, error) {
	switch v := v.(type) {
	case jinja.Str:
		return string(v), nil
	case jinja.None:
		return "", nil
	}
	return jinja.JSON(v)
}

// exports returns what gives a command the variables that it names. Each is one quoted word to sh.
func (f *filling) exports(command string) (string, error) {
	var all strings.Builder
	for _, name := range variablesOf(command) {
		texts, fromHost, err := f.variable(name)
		if err != nil {
			return "", err
		}
		text := strings.Join(texts, "\n")
		if len(text) > exportLimit || strings.Contains(text, "\x00") {
			const format = "the variable %s has a NUL byte, or is longer than the limit of %d bytes for a command"
			return "", blame(fromHost, fmt.Errorf(format, name, exportLimit))
		}
		fmt.Fprintf(&all, "export %s%s=%s; ", variablePrefix, name, report.Quote(text))
	}
	return all.String(), nil
}

// exportLimit leaves room for a command and several variables, quoted, in one argument of the kernel's 128 KiB.
const exportLimit = 16 << 10

// check holds what is filled in to one name, so that a path stays in the directory that the manifest spells.
// Where the manifest spells none, a variable may give the whole beginning of a path, or any text.
func (f *filling) check(field string, p part, text string) error {
	const nameLimit = 255 // the kernel's
	hasControl := strings.ContainsFunc(text, unicode.IsControl)
	switch {
	case p.free && (hasControl || strings.Contains(text, "{{") || text == ""):
		return fmt.Errorf("it would leave %s empty, or put braces or a control character into it", field)
	case p.free:
		return nil
	case hasControl || strings.Contains(text, "/"):
		err := fmt.Errorf("it would put a slash, a newline or another control character into %s", field)
		giver := "an item"
		if f.item == nil {
			giver = "inside a path, a variable"
		}
		return report.Hint(err, "%s gives one name; write the directories in the manifest", giver)
	case text == "" || text == "." || text == "..":
		return fmt.Errorf("it gives %q, where %s needs a name", text, field)
	case field == "mode" && text[0] != '0':
		err := errors.New("it gives a mode that does not start with 0")
		return report.Hint(err, `write the variable in quotes, as "0644"; without them, YAML makes it the number 420`)
	case len(text) > nameLimit:
		return fmt.Errorf("it gives %s a name that is longer than the limit of %d bytes", field, nameLimit)
	}
	return nil
}
