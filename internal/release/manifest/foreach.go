package manifest

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/release/jinja"
)

// for_each works on the YAML, and so for every kind: it copies a surface's mapping,
// fills in the fields that use the item, and has the result decoded and checked as
// if someone had written it. The items depend on the host, so Parse makes one copy
// with stand-ins for them, and Expand later makes the real ones. The fields of a
// component that use its variables are filled in the same way, once.

// itemFields may use item. No command may, since an item must stay text.
const itemFields = "out target name owner group groups uid gid home shell mode packages scope " +
	"restart_unit reload_unit enable_unit restart_unit_compose_service stop server also"

// In a component, the itemFields and these may use variables.
const variableFields = " remove schema readable_by keep restart_process unit " + textFields

// Some of those fields are more than a name.
const (
	// A variable may give all the directories at the beginning of these.
	pathFields = "out target home shell also"
	// These are text in which values have placeholders. A variable may give any part of it.
	textFields = "source checksum_source http tcp contains"
	// A variable that is a list gives these an entry for each item.
	listFields = "groups packages remove stop also"
)

func hasField(fields, name string) bool { return slices.Contains(strings.Fields(fields), name) }

const (
	// patternLimit bounds a field that uses item, and slashLimit the slashes inside one of its tags.
	patternLimit = 4095
	slashLimit   = 8
)

// errNotExpanded is the Fault of a surface that still has stand-ins.
var errNotExpanded = errors.New("its for_each or its variables have not been filled in")

// loop is a surface that has for_each, or a surface, action or check that uses a component's variables.
type loop struct {
	// at is the mapping as it is written, and withStandIns as Parse has checked it.
	at, withStandIns place
	component        *Component
	hasItems         bool
	fields           []field
	// commands names the fields whose commands use variables.
	commands []string
	// surface is what Parse has made of it, if it is one.
	surface *Surface
}

// loops holds the loops of a manifest, by their places in its lists and by their names.
type loops struct {
	surfaces, checks map[int]*loop
	actions          map[string]*loop
}

// field is a field that uses item. It has a pattern for each text, if it is a list.
type field struct {
	name     string
	at       place
	patterns []pattern
}

// pattern is a text, cut at the slashes that the manifest itself spells.
type pattern []part

// part is plain text, unless it has a template.
type part struct {
	text     string
	template *jinja.Template
	// free is set if it may have slashes, and optional if it is all of a text that is left out when it is empty.
	free, optional bool
	// list names the variable that it consists of, in a field that is a list.
	list string
}

func hasTag(text string) bool { return strings.Contains(text, "{{") || strings.Contains(text, "{%") }

// MentionsItem reports whether a text that is not Jinja looks as if it were meant to use item.
func MentionsItem(text string) bool {
	// Few texts have both words, and the others are spared the regular expression.
	if !strings.Contains(text, "{{") || !strings.Contains(text, "item") {
		return false
	}
	return regexp.MustCompile(`\{\{-?\s*item\b`).MatchString(text)
}

// findLoops notes the manifest's loops, and returns it with stand-ins in them.
func (m *Manifest) findLoops(top place, words *standIns) place {
	m.loops = loops{surfaces: map[int]*loop{}, checks: map[int]*loop{}, actions: map[string]*loop{}}
	inList := func(list place, found map[int]*loop) place {
		items := list.Items()
		for i, at := range items[:min(len(items), SurfaceLimit)] {
			if l := m.loopAt(at, ""); l != nil {
				found[i] = l
				items[i] = words.fill(l)
			}
		}
		return list.WithItems(items)
	}
	surfaces := inList(top.Key("surfaces"), m.loops.surfaces)
	if len(m.loops.surfaces) > 0 {
		top = top.With("surfaces", surfaces)
	}
	if len(m.Components) == 0 {
		return top
	}
	actions := top.Key("actions")
	for name, at := range top.Key("actions").Entries() {
		if l := m.loopAt(at, "action "+name); l != nil {
			m.loops.actions[name] = l
			actions = actions.With(name, words.fill(l))
		}
	}
	return withChecks(top, inList(checksOf(top), m.loops.checks)).With("actions", actions)
}

func checksOf(top place) place { return top.Key("health").Key("checks") }

func withChecks(top, checks place) place {
	return top.With("health", top.Key("health").With("checks", checks))
}

// loopAt returns the loop that a mapping is, or nil. Its messages are about subject, or else about its id.
func (m *Manifest) loopAt(at place, subject string) *loop {
	component := m.ComponentAt(at.Line())
	hasItems := at.Key("for_each").Text() != ""
	if component == nil && !hasItems {
		return nil
	}
	at = at.About(cmp.Or(subject, at.Key("id").Text()))
	l := &loop{at: at, component: component, hasItems: hasItems}
	seen := map[string]bool{"for_each": true, "content": true} // content is a template
	for name, value := range at.Entries() {
		if !seen[name] && !strings.HasPrefix(name, "x-") {
			l.addField(name, value)
		}
		seen[name] = true
	}
	if !hasItems && len(l.fields)+len(l.commands) == 0 {
		return nil
	}
	return l
}

func (l *loop) addField(name string, value place) {
	takesItem := hasField(itemFields, name)
	if l.hasItems && !takesItem {
		refuseItem(name, value)
	}
	takesVariables := l.component != nil && hasField(variableFields, name)
	switch {
	case takesItem || takesVariables:
		l.addPatterns(name, value)
	case l.component != nil && isCommandField(name):
		l.addCommand(name, value)
	default:
		l.component.refuseVariables(value)
	}
}

func (l *loop) addPatterns(name string, value place) {
	texts := textsAt(value)
	isFilled := func(p place) bool { return hasTag(p.Text()) }
	if hasField(textFields, name) {
		isFilled = func(p place) bool { return hasMoreThanPlaceholders(p.Text()) }
	}
	if !slices.ContainsFunc(texts, isFilled) {
		return
	}
	f := field{name: name, at: value}
	for _, text := range texts {
		f.patterns = append(f.patterns, l.newPattern(name, text))
	}
	l.fields = append(l.fields, f)
}

// hasMoreThanPlaceholders reports whether a text has a tag that does not start with a value's key.
func hasMoreThanPlaceholders(text string) bool {
	for _, rest := range strings.Split(text, "{{")[1:] {
		rest = strings.TrimLeft(rest, " ")
		startsWithKey := rest != "" && (rest[0] == '!' || unicode.IsUpper(rune(rest[0])))
		if !startsWithKey {
			return true
		}
	}
	return strings.Contains(text, "{%")
}

func (l *loop) addCommand(name string, at place) {
	c := l.component
	if variable := c.mentioned(at.Text()); variable != "" {
		at.Errorf("%s cannot have the variable %s in its text, since that would be run\n"+
			`write "$%s%s", which gives the command the text as one word`, name, variable, variablePrefix, variable)
	}
	variables := variablesOf(at.Text())
	for _, variable := range variables {
		if !c.Has(variable) {
			at.Errorf("the component has no variable %.64q\n%s", variable, c.Suggest(variable))
		}
	}
	if len(variables) > 0 {
		l.commands = append(l.commands, name)
	}
}

// textsAt returns the items of a list, or else the place itself.
func textsAt(at place) []place {
	if items := at.Items(); items != nil {
		return items
	}
	return []place{at}
}

func refuseItem(name string, at place) {
	if MentionsItem(at.Text()) {
		at.Errorf("%s cannot use item\nthese fields can: %s", name, strings.ReplaceAll(itemFields, " ", ", "))
	}
	for _, item := range at.Items() {
		refuseItem(name, item)
	}
	for _, entry := range at.Entries() {
		refuseItem(name, entry)
	}
}

func (l *loop) newPattern(name string, at place) (p pattern) {
	text := at.Text()
	if len(text) > patternLimit {
		at.Errorf("%s is longer than the limit of %d bytes", name, patternLimit)
		return pattern{{}}
	}
	pieces := strings.Split(text, "/")
	if hasField(textFields, name) {
		pieces = []string{text}
	}
	for len(pieces) > 0 {
		next, used := firstPart(name, at, pieces)
		p = append(p, next)
		pieces = pieces[used:]
	}
	first := &p[0]
	mayUseItem := l.hasItems && strings.Contains(first.text, "item")
	if l.component == nil || mayUseItem || first.template == nil {
		return p
	}
	startsPath := hasField(pathFields, name) && strings.HasPrefix(text, "{")
	first.free = startsPath || hasField(textFields, name)
	variable := soleVariable(text)
	first.optional = l.component.Has(variable)
	if first.optional && hasField(listFields, name) {
		first.list = variable
	}
	return p
}

// firstPart returns the part that the pieces between slashes begin with, and how many of them it takes.
func firstPart(name string, at place, pieces []string) (first part, used int) {
	first.text = pieces[0]
	used = 1
	if !hasTag(first.text) {
		return first, used
	}
	var err error
	first.template, err = jinja.Parse(name, []byte(first.text))
	// A slash inside a tag, as in replace('/', '_'), does not end the part.
	for first.template == nil && used < len(pieces) && used <= slashLimit {
		first.text += "/" + pieces[used]
		used++
		first.template, _ = jinja.Parse(name, []byte(first.text))
	}
	if first.template == nil {
		at.Errorf("%s: %v", name, errors.Unwrap(err))
	}
	return first, used
}

// A giver returns what stands for a part that has tags. That is one text, unless the part is optional.
type giver func(field, part) ([]string, error)

// fill returns a copy of the mapping, in which give has given each part that has tags.
func (l *loop) fill(give giver) (place, error) {
	mapping := l.at
	for _, f := range l.fields {
		var places []place
		for i, at := range textsAt(f.at) {
			texts, err := f.patterns[i].fill(f, give)
			if err != nil {
				return mapping, err
			}
			for _, text := range texts {
				places = append(places, at.WithText(text))
			}
		}
		switch {
		case len(places) == 0:
			mapping = mapping.Without(f.name)
		case f.at.IsList() || f.patterns[0][0].list != "":
			mapping = mapping.With(f.name, f.at.WithItems(places))
		default:
			mapping = mapping.With(f.name, places[0])
		}
	}
	return mapping, nil
}

func (p pattern) fill(f field, give giver) ([]string, error) {
	if p[0].optional {
		return give(f, p[0])
	}
	filled := make([]string, len(p))
	for i, part := range p {
		filled[i] = part.text
		if !hasTag(part.text) {
			continue
		}
		texts, err := give(f, part)
		if err != nil {
			return nil, err
		}
		filled[i] = texts[0]
	}
	return []string{strings.Join(filled, "/")}, nil
}

func checkForEach(at place, s *Surface) {
	if s.ForEach == "" {
		return
	}
	if slices.ContainsFunc(strings.Split(s.ForEach, "."), func(name string) bool { return !madeOf(name, "_-") }) {
		at.Key("for_each").Errorf("for_each must be the name of a variable, with no braces or filters\n" +
			"write it as for_each: vhosts")
	}
	if name, _, _ := strings.Cut(s.ForEach, "."); s.Component != nil && !s.Component.Has(name) {
		at.Key("for_each").Errorf("the component has no variable %.64q\n%s", name, s.Component.Suggest(name))
	}
	if s.SHAKey() != "" {
		at.Key("sha_key").Errorf("sha_key holds one file's hash, so it cannot go with for_each")
	}
}
