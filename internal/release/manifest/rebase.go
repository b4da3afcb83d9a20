package manifest

import (
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/report"
)

// A component's paths and commands start from its own directory, and the engine's from the top of the release.

func isFileField(name string) bool {
	return hasField("template source checksum_source debs ca archive encrypted", name)
}

func isCommandField(name string) bool {
	return hasField("prepare validate renderer applier migrate generate verify run fallback probe command", name)
}

// isCommand reports whether sh runs what a field holds. Two fields may name something built in instead.
func isCommand(field, text string) bool {
	switch field {
	case "renderer":
		return !IsBuiltinRenderer(text)
	case "applier":
		return !slices.Contains([]string{"", Nftables, Sysctl, "nft"}, strings.ToLower(text))
	}
	return isCommandField(field) && text != ""
}

// runsFile reports whether any word of a command names a file beside the manifest of a component.
func runsFile(f Finder, c *Component, command string) bool {
	words := strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\r\n;&|<>()'\"`=", r) })
	return slices.ContainsFunc(words, func(word string) bool { return !path.IsAbs(word) && f.Holds(c, word) })
}

// adopt returns a component's surface or check as the release has it, unless it is left out.
func (c *Component) adopt(at place) (_ place, used bool) {
	if c == nil || !at.IsMapping() {
		return at, true
	}
	if id := at.Key("id"); id.Text() != "" {
		at = at.With("id", id.WithText(c.prefixed(id.Text()))).About(c.prefixed(id.Text()))
	}
	for _, field := range []string{"template", "source"} {
		if given, _ := c.follow(at.Key(field)); hasTag(at.Key(field).Text()) && isEmpty(given) {
			return at, false
		}
	}
	return c.rebase(at), true
}

func isEmpty(at place) bool {
	return at.Node() == nil || (at.Text() == "" && !at.IsList() && !at.IsMapping())
}

// rebase returns a mapping with its paths and its commands made to start from the top of the release.
func (c *Component) rebase(mapping place) place {
	if c == nil {
		return mapping
	}
	rebased := mapping
	seen := map[string]bool{}
	for field, at := range mapping.Entries() {
		switch {
		case seen[field]:
		case field == "when" && at.IsMapping():
			rebased = rebased.With(field, c.rebase(at))
		case isCommand(field, at.Text()):
			rebased = rebased.With(field, at.WithText(c.enter()+at.Text()))
		case isFileField(field):
			rebased = rebased.With(field, c.rebaseFiles(field, at))
		}
		seen[field] = true
	}
	return rebased
}

// enter returns what goes before each of the component's commands. Being a part of their text, it is stored
// with them, and so holds for whichever program runs them later. The directory may be gone by then, and a
// command such as nginx -t must still run when its file is dropped.
func (c *Component) enter() string {
	switch {
	case c == nil || c.Real == "":
		return ""
	case c.Away:
		return "cd " + report.Quote(c.Real) + " 2>/dev/null; "
	}
	return "cd " + report.Quote("./"+c.Dir) + " 2>/dev/null; "
}

// AsWritten returns one of the component's commands as its manifest has it.
func (c *Component) AsWritten(command string) string {
	return strings.Replace(command, c.enter(), "", 1)
}

func (c *Component) rebaseFiles(field string, written place) place {
	at, owner := c.follow(written)
	if IsURL(at.Text()) {
		return written // Expand fills it in
	}
	if !at.IsList() {
		return rebaseFile(field, at, owner)
	}
	items := at.Items()
	for i, item := range items {
		item, itemOwner := owner.follow(item)
		items[i] = rebaseFile(field, item, itemOwner)
	}
	return at.WithItems(items)
}

// rebaseFile returns the path in the release of a file that the manifest of owner names.
func rebaseFile(field string, at place, owner *Component) place {
	name := at.Text()
	if name == "" || path.IsAbs(name) || strings.Contains(name, "://") {
		return at
	}
	if field != "encrypted" && hasTag(name) {
		at.Errorf("%s names a file of the release, which is the same for every host\n"+
			`write the path itself, here or in a variable of use that is passed on whole, as "{{ page }}"`, field)
		return at.WithText(path.Join(owner.Root(), FileName))
	}
	if owner == nil {
		return at
	}
	if strings.HasPrefix(path.Clean(name)+"/", "../") {
		at.Errorf("%s %q leaves the component\nhave the component's user give the path, in a variable", field, name)
		return at.WithText(path.Join(owner.Dir, FileName))
	}
	return at.WithText(clean(owner.Dir + "/" + name))
}

// follow returns where a path is written that variables pass on whole, and whose manifest that is in.
func (c *Component) follow(at place) (place, *Component) {
	// A default may name another variable of its component, and so lead in a circle.
	for range 4 * NestingLimit {
		name := soleVariable(at.Text())
		if !c.Has(name) {
			break
		}
		at, c = c.variableAt(name)
	}
	return at, c
}

// soleVariable returns the name in a text such as {{ name }}, or "".
func soleVariable(text string) string {
	inside, opens := strings.CutPrefix(strings.TrimSpace(text), "{{")
	inside, closes := strings.CutSuffix(inside, "}}")
	if name := strings.TrimSpace(inside); opens && closes && madeOf(name, "_") {
		return name
	}
	return ""
}

// variablePrefix and a variable's name are what a command calls that variable.
const variablePrefix = "HOLDFAST_VAR_"

// variablesOf returns the variables that a command names.
func variablesOf(command string) (names []string) {
	for _, rest := range strings.Split(command, variablePrefix)[1:] {
		name := strings.TrimSuffix(rest, strings.TrimLeft(rest, alphanumeric+"_"))
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// mentioned returns a variable of the component that a tag in a text starts with, or "".
func (c *Component) mentioned(text string) string {
	if c == nil || !strings.Contains(text, "{{") {
		return ""
	}
	for _, rest := range strings.Split(text, "{{")[1:] {
		rest = strings.TrimLeft(rest, "- \t")
		if name := strings.TrimSuffix(rest, strings.TrimLeft(rest, alphanumeric+"_")); c.Has(name) {
			return name
		}
	}
	return ""
}

// usesVariables reports whether any field of an action does.
func (c *Component) usesVariables(action place) bool {
	for field, at := range action.Entries() {
		if isCommandField(field) && strings.Contains(at.Text(), variablePrefix) {
			return true
		}
		if !isCommandField(field) && hasTag(at.Text()) {
			return true
		}
	}
	return false
}

// refuseVariables reports each use of a variable at or below a place that can have none.
func (c *Component) refuseVariables(at place) {
	if c == nil {
		return
	}
	if c.mentioned(at.Text()) != "" || strings.Contains(at.Text(), variablePrefix) {
		at.Errorf("a variable cannot be used here\nthese fields can use one: %s",
			strings.Join(strings.Fields(itemFields+variableFields), ", "))
	}
	for _, item := range at.Items() {
		c.refuseVariables(item)
	}
	for field, entry := range at.Entries() {
		if !strings.HasPrefix(field, "x-") {
			c.refuseVariables(entry)
		}
	}
}
