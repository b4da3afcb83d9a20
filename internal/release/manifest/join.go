package manifest

import (
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/yamlfile"
)

// joining makes one manifest of a release's own and those of its components.
// In each list, what a component declares comes before what its user does.
type joining struct {
	Finder
	surfaces, checks, unmanaged []place
	actions, values             named
	keys                        map[string][]place
	composeFile                 *place
}

// named is a mapping that several manifests add to.
type named struct {
	entries []yamlfile.Entry
	byName  map[string]declaration
}

// declaration is an action or a value as a manifest has it.
type declaration struct {
	at        place
	component *Component
}

func schemaLists() []string { return []string{"required_keys", "derivable_keys", "secret_keys"} }

// join returns the release's manifest with all that the components declare.
func join(f Finder, top place, components []*Component) place {
	j := &joining{Finder: f, keys: map[string][]place{}}
	for _, c := range components {
		j.add(c, c.file)
	}
	j.add(nil, top)
	health := mappingAt(top, "health").With("checks", top.WithItems(j.checks))
	schema := mappingAt(top, "state_schema")
	for _, list := range schemaLists() {
		if len(j.keys[list]) > 0 {
			schema = schema.With(list, top.WithItems(j.keys[list]))
		}
	}
	if j.composeFile != nil {
		top = top.With("compose_file", *j.composeFile)
	}
	top = top.With("surfaces", top.WithItems(j.surfaces))
	top = top.With("unmanaged", top.WithItems(j.unmanaged))
	top = top.With("actions", top.WithEntries(j.actions.entries))
	top = top.With("values", top.WithEntries(j.values.entries))
	top = top.With("health", health)
	return top.With("state_schema", schema)
}

// mappingAt returns the mapping under a key, or an empty one.
func mappingAt(file place, key string) place {
	at := file.Key(key)
	if at.IsMapping() {
		return at
	}
	if at.Node() != nil {
		at.Errorf(`%s must be a mapping, with "name: value" lines`, key)
	}
	return file.WithEntries(nil)
}

// listAt returns the items of the list under a key.
func listAt(mapping place, key string) []place {
	at := mapping.Key(key)
	if at.Node() != nil && !at.IsList() {
		at.Errorf("%s must be a list\nwrite it as [first, second]", key)
	}
	return at.Items()
}

// entriesAt returns the entries of the mapping under a key, each once, and without those named x-*.
func entriesAt(file place, key string) (entries []yamlfile.Entry) {
	mapping := mappingAt(file, key)
	mapping.Decode(&map[string]joinedLater{}) // for a name that is given twice
	seen := map[string]bool{}
	for name, at := range mapping.Entries() {
		if !seen[name] && !strings.HasPrefix(name, "x-") {
			entries = append(entries, yamlfile.Entry{Key: name, Value: at})
		}
		seen[name] = true
	}
	return entries
}

func (j *joining) add(c *Component, file place) {
	for _, e := range entriesAt(file, "actions") {
		j.addAction(c, e.Key, e.Value.About("action "+e.Key))
	}
	for _, e := range entriesAt(file, "values") {
		c.refuseVariables(e.Value)
		j.share(&j.values, "value", e.Key, declaration{e.Value, c})
	}
	for _, at := range listAt(file, "surfaces") {
		if adopted, used := c.adopt(j.withOwnActions(c, at)); used {
			j.surfaces = append(j.surfaces, adopted)
		}
	}
	for _, at := range listAt(file.Key("health"), "checks") {
		if adopted, used := c.adopt(at); used {
			j.checks = append(j.checks, adopted)
		}
	}
	j.unmanaged = append(j.unmanaged, listAt(file, "unmanaged")...)
	c.refuseVariables(file.Key("unmanaged"))
	for _, list := range schemaLists() {
		j.keys[list] = append(j.keys[list], listAt(file.Key("state_schema"), list)...)
	}
	j.addComposeFile(file.Key("compose_file"))
}

func (j *joining) addComposeFile(at place) {
	if at.Node() == nil {
		return
	}
	if first := j.composeFile; first != nil && clean(first.Text()) != clean(at.Text()) {
		at.Errorf("compose_file differs from the one at %s, and a release has only one", at.Mention(first.Line()))
	}
	j.composeFile = &at
}

// addAction gives a prefix to an action that only its own component can mean. Any other is shared by its name.
func (j *joining) addAction(c *Component, name string, at place) {
	if c != nil && (c.usesVariables(at) || j.namesFile(c, at)) {
		name = c.prefixed(name)
	}
	j.share(&j.actions, "action", name, declaration{at, c})
}

// withOwnActions has a surface notify the actions of its component that have got a prefix.
func (j *joining) withOwnActions(c *Component, surface place) place {
	names := surface.Key("notify").Items()
	if c == nil || names == nil {
		return surface
	}
	for i, at := range names {
		if _, own := j.actions.byName[c.prefixed(at.Text())]; own {
			names[i] = at.WithText(c.prefixed(at.Text()))
		}
	}
	return surface.With("notify", surface.Key("notify").WithItems(names))
}

// share adds a declaration, unless another manifest has made the same one.
func (j *joining) share(to *named, what, name string, d declaration) {
	first, twice := to.byName[name]
	if !twice {
		if to.byName == nil {
			to.byName = map[string]declaration{}
		}
		to.byName[name] = d
		to.entries = append(to.entries, yamlfile.Entry{Key: name, Value: d.component.rebase(d.at)})
		return
	}
	const differs = "the %s %q is also declared at %s, %s\nmake the two agree, or give one of them another name"
	where := d.at.Mention(first.at.Line())
	if field := differingField(first.at, d.at); field != "" {
		d.at.About("").Key(field).Errorf(differs, what, name, where, "with another "+field)
		return
	}
	sameDir := first.component.Root() == d.component.Root()
	if !sameDir && (j.namesFile(first.component, first.at) || j.namesFile(d.component, d.at)) {
		d.at.About("").Errorf(differs, what, name, where, "where it means another file")
	}
}

// differingField returns a field in which two mappings of texts differ, or "".
func differingField(a, b place) string {
	fields := map[string]bool{}
	for _, mapping := range []place{a, b} {
		for field := range mapping.Entries() {
			fields[field] = !strings.HasPrefix(field, "x-")
		}
	}
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if fields[field] && comparableText(a, field) != comparableText(b, field) {
			return field
		}
	}
	return ""
}

func comparableText(mapping place, field string) string {
	text := mapping.Key(field).Text()
	switch {
	case !mapping.Key(field).Present():
		return "\x00"
	case strings.HasSuffix(field, "_unit"):
		return strings.TrimSuffix(text, ".service")
	case isCommandField(field):
		return strings.TrimSpace(text)
	}
	return text
}

// namesFile reports whether an action or a value depends on a file beside its manifest.
func (j *joining) namesFile(c *Component, at place) bool {
	for field, value := range at.Entries() {
		if isFileField(field) {
			return true
		}
		if isCommandField(field) && runsFile(j, c, value.Text()) {
			return true
		}
	}
	return false
}

// joinHealth gives the release the longest times that its components ask for, unless it has its own.
func (m *Manifest) joinHealth() {
	own := m.Health
	for _, c := range m.Components {
		asked := c.declared.Health
		if own.Timeout == 0 && asked.Timeout > max(m.Health.Timeout, healthTimeout) {
			m.Health.Timeout = asked.Timeout
		}
		if own.Settle != nil || asked.Settle == nil {
			continue
		}
		if m.Health.Settle == nil || *asked.Settle > *m.Health.Settle {
			m.Health.Settle = asked.Settle
		}
	}
}
