package manifest

import (
	"maps"
	"slices"
	"strings"
	"time"

	"holdfast/internal/base/yamlfile"
)

// A component is a directory with a manifest of its own. Parse reads each one that is used (use.go), and joins
// them all into one manifest (join.go). That is checked as if someone had written it, except that two
// manifests may declare one thing (agree.go). The fields that use variables are filled in as those that
// use an item are (foreach.go), so they too have stand-ins until Expand.

// Limits on the components of one release. Each use counts.
const (
	ComponentLimit = 1000
	NestingLimit   = 16
)

// Use is an entry of a manifest's use.
type Use struct {
	ID   string `yaml:"id"`
	From string `yaml:"from"`
	Vars Vars   `yaml:"vars"`
}

// VarCheck is what a component demands of one of its variables.
type VarCheck struct {
	Line int `yaml:"-"`
	// Test is a Jinja expression, and MustBe ends the message for a variable that fails it.
	Test   string `yaml:"test"`
	MustBe string `yaml:"must_be"`
}

// A Location says where a component's files are.
type Location struct {
	// Dir is its directory in the release, and Origin the path that leads to it from the release's source.
	Dir, Origin string
	// Real is the absolute path of its directory, with no link in it. It is empty for one that is in the program.
	Real string
	// Away is set if the files are not at Dir yet, since sealing has still to copy them there.
	Away bool
	// File is its manifest, as messages spell it.
	File string
}

// A Finder gives Parse the components of a release.
type Finder interface {
	// Find reads the manifest of the component that from names. user is nil for the release itself.
	Find(user *Component, from string) (Location, []byte, error)
	// Holds reports whether a word of a command names something in a component, or else in the release.
	Holds(c *Component, name string) bool
}

// Component is one use of a component. Where one may be nil, that stands for the release itself.
type Component struct {
	// ID is the prefix of its ids, such as web or shop/web.
	ID string
	Location
	// User is the component whose manifest uses this one.
	User *Component
	// Defaults holds every variable that it has. Given holds those that its user sets, in the user's terms.
	Defaults, Given Vars

	// file is its manifest, and use the entry that uses it.
	file, use place
	declared  componentFile
	// checks holds the tests of var_checks.
	checks []varCheck
}

// componentFile is the top of a component's manifest. The lists and mappings that are joined are decoded then.
type componentFile struct {
	Version     int                 `yaml:"manifest_version"`
	ComposeFile string              `yaml:"compose_file"`
	Use         []Use               `yaml:"use"`
	Vars        Vars                `yaml:"vars"`
	VarChecks   map[string]VarCheck `yaml:"var_checks"`
	Surfaces    joinedLater         `yaml:"surfaces"`
	Actions     joinedLater         `yaml:"actions"`
	Values      joinedLater         `yaml:"values"`
	Unmanaged   joinedLater         `yaml:"unmanaged"`
	Health      componentHealth     `yaml:"health"`
	Schema      componentSchema     `yaml:"state_schema"`
}

type componentHealth struct {
	Settle  *time.Duration `yaml:"settle"`
	Timeout time.Duration  `yaml:"timeout"`
	Checks  joinedLater    `yaml:"checks"`
}

// componentSchema has no version, which belongs to the release.
type componentSchema struct {
	RequiredKeys  joinedLater `yaml:"required_keys"`
	DerivableKeys joinedLater `yaml:"derivable_keys"`
	SecretKeys    joinedLater `yaml:"secret_keys"`
}

type joinedLater map[string]struct{}

// Freeform tells the decoder to skip it.
func (*joinedLater) Freeform() {}

// Has reports whether a component has a variable.
func (c *Component) Has(variable string) bool {
	return c != nil && c.Defaults[variable].Value != nil
}

// Root returns the directory, in the release, that the component's own paths start from.
func (c *Component) Root() string {
	if c == nil {
		return "."
	}
	return c.Dir
}

// Settable returns, sorted, the variables that the component's user may give.
func (c *Component) Settable() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Defaults)), isPrivateVariable)
}

// Suggest returns the next step for a variable that the component does not have.
func (c *Component) Suggest(variable string) string {
	names := c.Settable()
	if len(names) == 0 {
		return "it has none; a component lists its variables under vars, with their defaults"
	}
	return yamlfile.Suggest(variable, names)
}

func isPrivateVariable(name string) bool { return strings.HasPrefix(name, "_") }

// prefixed returns an id of the component's manifest as the release has it.
func (c *Component) prefixed(id string) string {
	if c == nil {
		return id
	}
	return c.ID + "/" + id
}

// variableAt returns where a variable is written, and the component whose manifest that is in.
func (c *Component) variableAt(name string) (place, *Component) {
	if _, given := c.Given[name]; given {
		return c.use.Key("vars").Key(name), c.User
	}
	return c.file.Key("vars").Key(name), c
}

// ComponentAt returns the component whose manifest has a line.
func (m *Manifest) ComponentAt(line int) *Component {
	following, _ := slices.BinarySearchFunc(m.Components, line+1, func(c *Component, line int) int {
		return c.file.Line() - line
	})
	if following == 0 {
		return nil
	}
	return m.Components[following-1]
}

// Where spells a Line of the manifest, which may be in a component, as FILE:LINE.
func (m *Manifest) Where(line int) string { return m.source.AtLine(line).Where() }

// Mention spells a Line for a message about another. It names the file only if the two differ in that.
func (m *Manifest) Mention(line, from int) string { return m.source.AtLine(from).Mention(line) }
