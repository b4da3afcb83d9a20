// Package values resolves what templates and commands use: keys, variables and facts.
//
// A key comes from the first of: the environment, a secret's file, state.env, an
// encrypted file of the release, the release's file for the host's site, the
// manifest's probe, its default, its generate. A variable comes from the first of:
// the host's vars.yaml, the release's file for the site, the manifest.
package values

import (
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/jinja"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/render"
)

// Where a value came from.
const (
	fromEnvironment = "environment"
	fromSecret      = "secret"
	fromState       = "state"
	fromEncrypted   = "encrypted"
	fromSite        = "site"
	fromProbe       = "probe"
	fromDefault     = "default"
	fromGenerate    = "generate"
	fromRelease     = "release"
	fromSurface     = "sha_key"
	fromGuess       = "stand-in"
)

// Value is one resolved key.
type Value struct {
	Text   string
	Source string
	// Secret values may be used only by a secret surface.
	Secret bool
	// Private values, the hashes of secret and overridden surfaces, may be used but not shown.
	Private bool
	// Err is why an encrypted value could not be opened, or wraps ErrNotGenerated.
	Err error
}

// Set holds a host's values for one release.
type Set struct {
	// Findings are what resolving and using the values brought up.
	Findings []report.Finding
	// Elsewhere is set if the values are those of another site than the host's own.
	Elsewhere bool
	// Used holds the names of the variables that renders have read. Only a set of stand-ins keeps it.
	Used map[string]bool

	host        layout.Layout
	release     *release.Release
	manifest    *manifest.Manifest
	all         map[string]Value
	state       *state
	secretEdits []SecretEdit
	// generated holds every secret that has been generated on the host, by its key.
	generated map[string]string
	// whyMissing holds the failure of a key's probe, or the reason that it has no encrypted file.
	whyMissing map[string]error
	// asked holds the keys that were looked up and came from the environment, or from nowhere.
	asked map[string]bool
	// guessing is set if there is no host, and stand-ins take the place of what it would know.
	guessing bool

	site    Site
	vars    map[string]Variable
	varsErr error
	// endless is the failure of the first variable that passed a limit.
	endless error
	warned  map[report.Finding]bool
	facts   map[string]func() jinja.Value
	encryptedFiles
}

func newSet(rel *release.Release) *Set {
	s := &Set{
		release:        rel,
		manifest:       &manifest.Manifest{},
		state:          &state{},
		all:            map[string]Value{},
		whyMissing:     map[string]error{},
		asked:          map[string]bool{},
		warned:         map[report.Finding]bool{},
		encryptedFiles: encryptedFiles{opened: map[string]opened{}, reported: map[string]bool{}},
	}
	if rel != nil {
		s.manifest = rel.Manifest
	}
	return s
}

// Lookup returns a key's value, and notes the use of one from the environment.
func (s *Set) Lookup(key string) (Value, bool) {
	v, ok := s.all[key]
	if ok && v.Source != fromEnvironment {
		return v, true
	}
	if ok && !s.asked[key] {
		const format = "%s comes from the environment, which the supervisor does not see"
		finding := report.Warnf("value-from-environment", format, key).Then("keep it with: holdfast set %s=VALUE", key)
		s.Findings = append(s.Findings, finding)
	}
	s.asked[key] = true
	return v, ok
}

// Known reports whether the host or the release names the key. A variable that
// merely happens to be in the environment does not count.
func (s *Set) Known(key string) bool {
	if v, ok := s.all[key]; ok && v.Source != fromEnvironment {
		return true
	}
	_, declared := s.manifest.Values[key]
	_, inState := s.state.values[key]
	schema := s.manifest.Schema
	return declared || inState || slices.Contains(schema.RequiredKeys, key) || slices.Contains(schema.SecretKeys, key)
}

// Keys returns, sorted, the known keys and those that were looked up.
func (s *Set) Keys() []string {
	keys := slices.Collect(maps.Keys(s.asked))
	keys = slices.AppendSeq(keys, maps.Keys(s.manifest.Values))
	for key := range s.all {
		if s.Known(key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Derive records a surface's hash under key.
func (s *Set) Derive(key, hash string, private bool) {
	s.all[key] = Value{Text: hash, Source: fromSurface, Private: private}
	s.state.values[key] = hash
}

// Conceal keeps a recorded value from being shown, unless it is derived again.
func (s *Set) Conceal(key string) {
	if v, ok := s.all[key]; ok {
		v.Private = true
		s.all[key] = v
	}
}

// Hidden returns the texts that no output may show.
func (s *Set) Hidden() []string {
	var texts []string
	for _, v := range s.all {
		if v.Secret || v.Private {
			texts = append(texts, hiddenForms(v.Text)...)
		}
	}
	for _, text := range s.generated {
		texts = append(texts, hiddenForms(text)...)
	}
	return append(texts, s.Decrypted()...)
}

// hiddenForms returns the spellings in which a secret can show in a command's output.
func hiddenForms(text string) []string {
	if text == "" {
		return nil
	}
	forms := render.Spellings(text)
	// A command may print one line of a key or a certificate.
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if len(line) > 3 && line != text {
			forms = append(forms, line)
		}
	}
	return forms
}

// HiddenState returns, sorted, the keys of state.env whose values no output may show.
func (s *Set) HiddenState() []string {
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(s.state.values)) {
		if v := s.all[key]; v.Secret || v.Private {
			keys = append(keys, key)
		}
	}
	return keys
}
