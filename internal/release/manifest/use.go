package manifest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release/jinja"
)

// loading reads the components of one release.
type loading struct {
	Finder
	top place
	// read lists the components in the order of their lines, and applied has each after those that it uses.
	read, applied []*Component
	respelled     []Respelled
	size, weight  int
	// full is set once a limit is passed, and nothing more is read.
	full bool
	// unread lists the faults that have kept a component from being read.
	unread []error
}

// addComponents reads the components that the release uses, and returns one manifest with all that they declare.
func (m *Manifest) addComponents(finder Finder, top place) place {
	l := &loading{Finder: finder, top: top}
	l.loadUsed(nil, top, l.readGiven(top))
	m.finder = finder
	m.Components = l.read
	m.Unread = errors.Join(l.unread...)
	m.Respelled = append(m.Respelled, l.respelled...)
	if len(l.read) == 0 {
		return top
	}
	return join(finder, top, l.applied)
}

// readGiven reads the variables of each entry of a file's use. That must be done while the file has its own lines.
func (l *loading) readGiven(file place) (given []Vars) {
	for _, at := range file.Key("use").Items() {
		read := readVars(at.Key("vars"))
		given = append(given, read.Vars)
		l.respelled = append(l.respelled, read.Respelled...)
	}
	return given
}

// loadUsed reads the components that a manifest uses.
func (l *loading) loadUsed(user *Component, file place, given []Vars) {
	lines := map[string]int{}
	for i, at := range file.Key("use").Items() {
		if l.full || !at.IsMapping() {
			continue
		}
		id := at.Key("id").Text()
		if id == "" {
			at.Key("id").Errorf("id is missing\nit goes before the component's own ids, as web does in web/site")
			continue
		}
		at = at.About(user.prefixed(id))
		switch {
		case !madeOf(id, "._-") || id[0] == '-' || id[0] == '.':
			at.Key("id").Errorf("%q cannot be the id of a component\n"+
				"use letters, digits, '.', '_' and '-', with no '.' or '-' first", id)
		case lines[id] != 0:
			at.Key("id").Errorf("id %q is already used at %s", id, at.Mention(lines[id]))
		case at.Key("from").Text() == "":
			at.Key("from").Errorf("from is missing\ngive the path of the component's directory, or holdfast/NAME")
		default:
			lines[id] = at.Line()
			c := &Component{ID: user.prefixed(id), User: user, Given: given[i], use: at}
			l.load(c)
		}
	}
}

func (l *loading) load(c *Component) {
	file, err := l.open(c)
	if err != nil {
		from := c.use.Key("from")
		from.Errorf("%v\n%s", err, report.NextStep(err))
		l.unread = append(l.unread, fmt.Errorf("%s: %s: %w", from.Where(), c.ID, err))
		return
	}
	defaults := readVars(file.Key("vars"))
	c.Defaults = defaults.Vars
	l.respelled = append(l.respelled, defaults.Respelled...)
	given := l.readGiven(file)
	c.file = l.top.Include(file)
	c.file.Decode(&c.declared)
	l.read = append(l.read, c)
	c.checkFile()
	c.checkGiven()
	l.loadUsed(c, c.file, given)
	l.applied = append(l.applied, c)
}

// open finds a component, and reads its manifest within the limits.
func (l *loading) open(c *Component) (file place, err error) {
	var data []byte
	c.Location, data, err = l.Find(c.User, c.use.Key("from").Text())
	if err != nil {
		return file, err
	}
	if err := c.refuseCircle(); err != nil {
		return file, err
	}
	if strings.Count(c.ID, "/") >= NestingLimit {
		return file, fmt.Errorf("components are nested deeper than the limit of %d", NestingLimit)
	}
	l.size += len(data)
	if len(l.read) >= ComponentLimit || l.size > SizeLimit {
		l.full = true
		const format = "the release uses more than the limit of %d components, or of %s for their manifests"
		return file, fmt.Errorf(format, ComponentLimit, durable.Size(SizeLimit))
	}
	file, err = yamlfile.Open(c.File, data, fileOptions())
	if err != nil {
		return file, err
	}
	l.weight += file.Weight()
	if l.weight > yamlfile.ExpansionLimit {
		l.full = true
		const format = "the aliases of the components expand past the limit of %s"
		return file, fmt.Errorf(format, durable.Size(yamlfile.ExpansionLimit))
	}
	return file, nil
}

func (c *Component) refuseCircle() error {
	circle := []string{c.Origin}
	for user := c.User; user != nil; user = user.User {
		circle = append(circle, user.Origin)
		if user.Dir == c.Dir || (c.Real != "" && user.Real == c.Real) {
			slices.Reverse(circle)
			return fmt.Errorf("components use each other in a circle: %s", strings.Join(circle, " -> "))
		}
	}
	return nil
}

// checkFile reports the faults of a component's manifest that joining it would not bring up.
func (c *Component) checkFile() {
	if at := c.file.Key("manifest_version"); at.Present() && c.declared.Version != version {
		at.Errorf("manifest_version must be %d", version)
	}
	for name, at := range c.file.Key("vars").Entries() {
		if name == "item" || name == "facts" {
			at.Errorf("%s cannot be the name of a component's variable\nchoose another name", name)
		}
	}
	for name, at := range c.file.Key("var_checks").Entries() {
		if declared, ok := c.declared.VarChecks[name]; ok {
			c.addCheck(at, name, declared)
		}
	}
}

// checkGiven reports the variables that a component's user should not have given, or should have.
func (c *Component) checkGiven() {
	for name, at := range c.use.Key("vars").Entries() {
		if !c.Has(name) {
			at.Errorf("%s has no variable %.64q\n%s", c.Origin, name, c.Suggest(name))
		} else if isPrivateVariable(name) {
			at.Errorf("%s keeps the variable %s to itself, as it does each one that starts with _", c.Origin, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Defaults)) {
		at, _ := c.variableAt(name)
		_, required := c.Defaults[name].Value.(jinja.None)
		if required && at.Node() == nil {
			c.use.Key("vars").Errorf("%s needs the variable %s\nit has no default at %s, so give it under vars",
				c.Origin, name, c.Defaults[name].Where)
		}
	}
}
