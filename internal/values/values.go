// Package values resolves what templates and commands use: keys, variables and facts.
//
// A key comes from the first of: the environment, a secret's file, state.env, an
// encrypted file of the release, the release's file for the host's site, the
// manifest's probe, its default. A variable comes from the first of: the host's
// vars.yaml, the release's file for the site, the manifest.
package values

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/envfile"
	"holdfast/internal/jinja"
	"holdfast/internal/layout"
	"holdfast/internal/manifest"
	"holdfast/internal/proc"
	"holdfast/internal/release"
	"holdfast/internal/render"
	"holdfast/internal/report"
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
	fromRelease     = "release"
	fromSurface     = "sha_key"
	fromGuess       = "stand-in"
)

const schemaKey = "SCHEMA_VERSION"

// Value is one resolved key.
type Value struct {
	Text   string
	Source string
	// Secret values may be used only by a secret surface.
	Secret bool
	// Private values, the hashes of secret and overridden surfaces, may be used but not shown.
	Private bool
	// Err is why an encrypted value could not be opened.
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
	vault
}

func newSet(rel *release.Release) *Set {
	s := &Set{
		release: rel, manifest: &manifest.Manifest{}, state: &state{},
		all: map[string]Value{}, whyMissing: map[string]error{}, asked: map[string]bool{},
		warned: map[report.Finding]bool{},
		vault:  vault{opened: map[string]opened{}, reported: map[string]bool{}},
	}
	if rel != nil {
		s.manifest = rel.Manifest
	}
	return s
}

// Edits are changes to the host's own files that are yet to be written.
type Edits struct {
	// State holds values for state.env, and Secrets the content of files in secrets/.
	State   map[string]string
	Secrets map[string][]byte
	// Site, if it is not the host's own, asks for what a host of that site would get. It is never written.
	Site string
}

// Load resolves every value as if the edits had been made. A nil
// release leaves only what the host itself holds.
func Load(ctx context.Context, host layout.Layout, rel *release.Release, edits Edits) (*Set, error) {
	s := newSet(rel)
	s.host = host
	if rel != nil && rel.Tag != "" {
		s.add(fromRelease, map[string]string{manifest.TagKey: rel.Tag})
	}
	secrets, err := s.readSecrets(ctx, edits.Secrets)
	if err != nil {
		return nil, err
	}
	if s.state, err = readState(ctx, host); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(edits.State)) {
		if err := s.edit(key, edits.State[key], secrets); err != nil {
			return nil, err
		}
	}
	s.add(fromEnvironment, environment())
	s.add(fromSecret, secrets)
	s.add(fromState, s.state.values)
	for key := range secrets {
		s.all[key] = Value{Text: s.all[key].Text, Source: s.all[key].Source, Secret: true}
	}
	if rel == nil {
		return s, nil
	}
	fillGaps := s.becomeSite(edits.Site)
	s.add(fromDefault, map[string]string{manifest.TagKey: "local"})
	if err := s.addSiteAndDeclared(ctx); err != nil {
		return nil, err
	}
	s.addEncrypted(ctx)
	fillGaps()
	if err := s.checkWithheld(); err != nil {
		return nil, err
	}
	// Migration only adds, so an older release leaves a newer number alone.
	if have, _ := strconv.Atoi(s.state.values[schemaKey]); have < s.manifest.Schema.Version {
		s.state.values[schemaKey] = strconv.Itoa(s.manifest.Schema.Version)
		s.all[schemaKey] = Value{Text: s.state.values[schemaKey], Source: fromState}
	}
	return s, nil
}

// add fills in the keys that no earlier tier has.
func (s *Set) add(source string, tier map[string]string) {
	for key, text := range tier {
		if _, ok := s.all[key]; !ok {
			s.all[key] = Value{Text: text, Source: source, Secret: slices.Contains(s.manifest.Schema.SecretKeys, key)}
		}
	}
}

func (s *Set) edit(key, text string, secrets map[string]string) error {
	if err := s.settable(key); err != nil {
		return err
	}
	if _, ok := secrets[key]; ok {
		return report.Hint(fmt.Errorf("%s is a secret, so it cannot be set in state.env", key), "change it with: holdfast set --secret %s", key)
	}
	s.state.values[key] = text
	return nil
}

func (s *Set) settable(key string) error {
	if !envfile.ValidKey(key) {
		return fmt.Errorf("%q is not a key: use capital letters, digits and _, starting with a letter", key)
	}
	if s.derivable()[key] || s.all[key].Source == fromRelease {
		return fmt.Errorf("%s is filled in by holdfast and cannot be set", key)
	}
	return nil
}

// derivable returns the keys that holdfast records itself.
func (s *Set) derivable() map[string]bool {
	keys := map[string]bool{}
	for _, key := range s.manifest.Schema.DerivableKeys {
		keys[key] = true
	}
	for _, surface := range s.manifest.Surfaces {
		if surface.SHAKey() != "" {
			keys[surface.SHAKey()] = true
		}
	}
	return keys
}

// addSiteAndDeclared adds the site's values, the defaults and the probes' results. Probes come
// last, so that they see the defaults. The site's file is read as soon as SITE has a value.
func (s *Set) addSiteAndDeclared(ctx context.Context) error {
	if err := s.addSite(); err != nil {
		return err
	}
	keys := slices.Sorted(maps.Keys(s.manifest.Values))
	for _, probed := range []bool{false, true} {
		for _, key := range keys {
			_, given := s.all[key]
			if given || (s.manifest.Values[key].Probe != "") != probed {
				continue
			}
			if err := s.addDeclared(ctx, key); err != nil {
				return err
			}
			if key != siteKey {
				continue
			}
			if err := s.addSite(); err != nil {
				return err
			}
		}
	}
	return nil
}

// addDeclared gives a key that the host does not set its probe's result, or else its default.
func (s *Set) addDeclared(ctx context.Context, key string) error {
	declared := s.manifest.Values[key]
	if declared.Probe != "" {
		probe := proc.Command{Args: proc.Shell(declared.Probe), Dir: s.release.Dir, Env: s.Environ(false), Timeout: declared.Timeout}
		probe.Root = s.host.Root
		out, err := probe.Output(ctx)
		if errors.Is(err, report.ErrUnconfined) {
			return fmt.Errorf("the probe of %s: %w", key, err)
		}
		if err == nil {
			text := strings.TrimSpace(string(out))
			s.add(fromProbe, map[string]string{key: text})
			// A probe that has found nothing, as it may early in a boot, is asked again.
			if text != "" && (declared.Record == nil || *declared.Record) {
				s.state.values[key] = text
			}
			return nil
		}
		// The secrets are not all known yet, so the probe's output cannot be cleaned of them, and is dropped.
		if failure, ok := errors.AsType[*proc.Error](err); ok && (len(s.manifest.Schema.SecretKeys) > 0 || len(s.Hidden()) > 0) {
			failure.Output = ""
		}
		s.whyMissing[key] = fmt.Errorf("its probe failed: %w", err)
	}
	if declared.Default != nil {
		s.add(fromDefault, map[string]string{key: *declared.Default})
		if err := s.whyMissing[key]; err != nil {
			s.Findings = append(s.Findings, report.Warnf("probe-failed", "%s has its default, because %v", key, err))
		}
	}
	return nil
}

// Lookup returns a key's value, and notes the use of one from the environment.
func (s *Set) Lookup(key string) (Value, bool) {
	v, ok := s.all[key]
	if ok && v.Source != fromEnvironment || s.asked[key] {
		return v, ok
	}
	if s.asked[key] = true; ok {
		s.Findings = append(s.Findings, report.Warnf("value-from-environment", "%s comes from the environment, which the supervisor does not see", key).
			Then("keep it with: holdfast set %s=VALUE", key))
	}
	return v, ok
}

// Known reports whether the host or the release names the key. A variable that
// merely happens to be in the environment does not count.
func (s *Set) Known(key string) bool {
	_, declared := s.manifest.Values[key]
	_, inState := s.state.values[key]
	return declared || inState || cmp.Or(s.all[key].Source, fromEnvironment) != fromEnvironment ||
		slices.Contains(s.manifest.Schema.RequiredKeys, key) || slices.Contains(s.manifest.Schema.SecretKeys, key)
}

// Keys returns, sorted, the known keys and those that were looked up.
func (s *Set) Keys() []string {
	keys := slices.Concat(slices.Collect(maps.Keys(s.all)), slices.Collect(maps.Keys(s.manifest.Values)), slices.Collect(maps.Keys(s.asked)))
	keys = slices.DeleteFunc(keys, func(key string) bool { return !s.Known(key) && !s.asked[key] })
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
	return append(texts, s.Decrypted()...)
}

// hiddenForms returns the ways in which a secret can show in a command's output.
func hiddenForms(text string) []string {
	if text == "" {
		return nil
	}
	forms := render.Spellings(text)
	// A command may print one line of a key or a certificate.
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); len(line) > 3 && line != text {
			forms = append(forms, line)
		}
	}
	return forms
}

// HiddenState returns, sorted, the keys of state.env whose values no output may show.
func (s *Set) HiddenState() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.state.values)), func(key string) bool { return !s.all[key].Secret && !s.all[key].Private })
}
