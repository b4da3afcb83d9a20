// Package manifest reads and checks manifest.yaml, version 1.
//
// The format is frozen: later programs only add optional fields. A manifest
// that loads without an error finding can be acted on without further checks
// of its shape; what depends on a host's values is left to the engine.
package manifest

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// FileName is the manifest's name in a release.
const FileName = "manifest.yaml"

// Limits on a manifest.
const (
	SizeLimit    = 16 << 20
	SurfaceLimit = 50_000
)

// Jinja is the Syntax of a template that is not just text with placeholders.
const Jinja = "jinja"

// TagKey is the key that every release has: its tag.
const TagKey = "RELEASE_TAG"

// Manifest says what a release manages.
type Manifest struct {
	Version     int                 `yaml:"manifest_version"`
	ReleaseTag  string              `yaml:"release_tag"`
	ComposeFile string              `yaml:"compose_file"`
	Use         []Use               `yaml:"use"`
	Surfaces    []*Surface          `yaml:"surfaces"`
	Actions     map[string]Action   `yaml:"actions"`
	Values      map[string]Value    `yaml:"values"`
	Vars        Vars                `yaml:"vars"`
	VarChecks   map[string]VarCheck `yaml:"var_checks"`
	Health      Health              `yaml:"health"`
	AutoReboot  bool                `yaml:"auto_reboot"`
	Locked      bool                `yaml:"locked"`
	Unmanaged   []Unmanaged         `yaml:"unmanaged"`
	Schema      StateSchema         `yaml:"state_schema"`

	// ActionOrder lists the names in Actions as the file does, which is the order that they run in.
	ActionOrder []string `yaml:"-"`
	// Respelled is that of the variables, as in a VarsFile.
	Respelled []Respelled `yaml:"-"`
	// Components lists each use of a component, at any depth. Unread says why any that is used is not among them.
	Components []*Component `yaml:"-"`
	Unread     error        `yaml:"-"`

	// What Unmanaged lists, as sets.
	unmanagedPaths, unmanagedFiles, unmanagedUnits map[string]bool
	// inside is nil until surfacesInside has made it.
	inside map[string][]*Surface
	// loops holds what Expand has to fill in, and source is the file with all that its components declare.
	loops  loops
	source place
	finder Finder
}

// Surface is one thing that a release keeps equal to itself.
type Surface struct {
	Line int    `yaml:"-"`
	ID   string `yaml:"id"`
	Kind string `yaml:"kind"`
	// Out is a clean absolute path, but for the slash that ends a directory's.
	Out string `yaml:"out"`

	// Component is the one whose manifest has the surface, or nil. A Line may be in a component too: see Where.
	Component *Component `yaml:"-"`

	// ForEach names a variable. Each surface that Expand makes of it has an Item.
	// One that was not expanded has a Fault instead, and must not be acted on.
	ForEach string `yaml:"for_each"`
	Item    *Item  `yaml:"-"`
	Fault   error  `yaml:"-"`

	// Template is a clean path in the release. Content is the template's text, in its place.
	Template     string  `yaml:"template"`
	Content      *string `yaml:"content"`
	Syntax       string  `yaml:"syntax"`
	Renderer     string  `yaml:"renderer"`
	Completeness *bool   `yaml:"placeholder_completeness"`

	Wired    *bool         `yaml:"wired"`
	When     *When         `yaml:"when"`
	Prepare  string        `yaml:"prepare"`
	Validate string        `yaml:"validate"`
	Timeout  time.Duration `yaml:"timeout"`
	Secret   bool          `yaml:"secret_surface"`
	Gate     bool          `yaml:"gate"`
	FailSoft bool          `yaml:"fail_soft"`
	InPlace  bool          `yaml:"in_place"`
	Replace  bool          `yaml:"replace"`
	Mode     *Mode         `yaml:"mode"`
	Owner    string        `yaml:"owner"`
	Group    string        `yaml:"group"`
	Notify   []string      `yaml:"notify"`
	Forms    `yaml:",inline"`

	// Spec points to the fields that only this surface's kind has.
	Spec any `yaml:"-"`

	// otherSpecs holds the fields of other kinds that were written on this surface, until they are refused.
	otherSpecs []any
	// contentName says where Content is written.
	contentName string
	// partOf is another manifest's surface that this one agrees with, and shortID is for NameOnHost.
	partOf  *Surface
	shortID string
}

// IsWired reports whether the surface is acted on, and not only declared.
func (s *Surface) IsWired() bool { return s.Wired == nil || *s.Wired }

// Lenient tells the decoder that an unwired surface's faults are only warnings.
func (s *Surface) Lenient() bool { return !s.IsWired() }

// Complete reports whether an unresolved placeholder is an error.
func (s *Surface) Complete() bool { return s.Completeness == nil || *s.Completeness }

// Mode is a file's permission bits, as chmod takes them. It is always read as octal.
type Mode uint32

// UnmarshalText reads 644, 0644 and 0o644 alike.
func (m *Mode) UnmarshalText(text []byte) error {
	bits, err := strconv.ParseUint(strings.TrimPrefix(string(text), "0o"), 8, 12)
	if err != nil {
		return errors.New("octal permission bits, such as 0644")
	}
	*m = Mode(bits)
	return nil
}

// When is a condition on a surface or a health check. Exactly one form is set.
type When struct {
	Value   string   `yaml:"value"`
	In      []string `yaml:"in"`
	Exists  string   `yaml:"exists"`
	Command string   `yaml:"command"`
}

// Forms are the actions that need no command. A surface takes them as shorthands.
// Unit names always have their suffix, and a signal is spelled like "SIGHUP".
type Forms struct {
	RestartUnit    string `yaml:"restart_unit"`
	ReloadUnit     string `yaml:"reload_unit"`
	EnableUnit     string `yaml:"enable_unit"`
	RestartSignal  string `yaml:"restart_signal"`
	RestartProcess string `yaml:"restart_process"`
	ComposeService string `yaml:"restart_unit_compose_service"`
}

// Action is what a changed surface asks for by name.
type Action struct {
	Line     int           `yaml:"-"`
	Verify   string        `yaml:"verify"`
	Run      string        `yaml:"run"`
	Fallback string        `yaml:"fallback"`
	Reboot   bool          `yaml:"reboot"`
	Timeout  time.Duration `yaml:"timeout"`
	Forms    `yaml:",inline"`
}

// Value says where a key comes from when the host does not set it.
type Value struct {
	Line int `yaml:"-"`
	// Encrypted is a path in the release, which may hold placeholders. Its key is among the SecretKeys.
	Encrypted string        `yaml:"encrypted"`
	Default   *string       `yaml:"default"`
	Probe     string        `yaml:"probe"`
	Record    *bool         `yaml:"record"`
	Timeout   time.Duration `yaml:"timeout"`
	// Generate prints a secret. Its key is among the SecretKeys, and GenerateAt is its file and line.
	Generate   string `yaml:"generate"`
	GenerateAt string `yaml:"-"`
}

// Health says how to tell that the host's services work.
type Health struct {
	Settle  *time.Duration `yaml:"settle"`
	Timeout time.Duration  `yaml:"timeout"`
	Checks  []Check        `yaml:"checks"`
	// ShareEvidence lets the evidence of a failure leave the host.
	ShareEvidence bool `yaml:"share_evidence"`
}

// Check is one health check. Exactly one of HTTP, TCP, Unit and Command is set;
// the first two may hold placeholders.
type Check struct {
	Line    int           `yaml:"-"`
	ID      string        `yaml:"id"`
	HTTP    string        `yaml:"http"`
	TCP     string        `yaml:"tcp"`
	Unit    string        `yaml:"unit"`
	Command string        `yaml:"command"`
	Timeout time.Duration `yaml:"timeout"`
	When    *When         `yaml:"when"`

	// These go with HTTP. CA is an absolute path of the host, or a path in the release. Contains may hold placeholders.
	CA       string `yaml:"ca"`
	Insecure bool   `yaml:"insecure"`
	Contains string `yaml:"contains"`
}

// Unmanaged names what holdfast must never read or write.
type Unmanaged struct {
	Path   string   `yaml:"path"`
	Files  []string `yaml:"files"`
	Units  []string `yaml:"units"`
	Reason string   `yaml:"reason"`
}

// StateSchema says what the release expects of state.env.
type StateSchema struct {
	Version       int      `yaml:"version"`
	RequiredKeys  []string `yaml:"required_keys"`
	DerivableKeys []string `yaml:"derivable_keys"`
	SecretKeys    []string `yaml:"secret_keys"`
}
