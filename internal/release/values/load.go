package values

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/base/yamlfile"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

const schemaKey = "SCHEMA_VERSION"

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
	if err := s.readGenerated(ctx); err != nil {
		return nil, err
	}
	s.state, err = readState(ctx, host)
	if err != nil {
		return nil, err
	}
	var newKeys []string
	for _, key := range slices.Sorted(maps.Keys(edits.State)) {
		if _, had := s.state.values[key]; !had {
			newKeys = append(newKeys, key)
		}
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
	s.addGenerated()
	s.noteMisspelt(newKeys)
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

// add fills in the keys that no earlier source has given.
func (s *Set) add(source string, given map[string]string) {
	for key, text := range given {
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
		err := fmt.Errorf("%s is a secret, so it cannot be set in state.env", key)
		return report.Hint(err, "change it with: holdfast set --secret %s", key)
	}
	s.state.values[key] = text
	return nil
}

// noteMisspelt warns of each new key that the release does not declare, and that is almost one which is known.
// A command may read any key, so none is refused.
func (s *Set) noteMisspelt(newKeys []string) {
	if len(newKeys) == 0 {
		return
	}
	declared := slices.Concat(slices.Sorted(maps.Keys(s.manifest.Values)), s.manifest.Schema.RequiredKeys)
	known := slices.Concat(declared, slices.Sorted(maps.Keys(s.state.values)))
	stem := func(key string) string { return strings.TrimRight(key, "0123456789") }
	for _, key := range newKeys {
		isMeant := func(other string) bool {
			isOther := !slices.Contains(newKeys, other) && stem(other) != stem(key)
			return isOther && len(other) > 4 && yamlfile.Misspells(key, strings.ToLower(other))
		}
		if i := slices.IndexFunc(known, isMeant); i >= 0 && !slices.Contains(declared, key) {
			f := report.Warnf("value-misspelt", "%s is a new key, which the release does not declare", key)
			s.Findings = append(s.Findings, f.Then("did you mean %s?", known[i]))
		}
	}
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
		if key := surface.SHAKey(); key != "" {
			keys[key] = true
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
			hasProbe := s.manifest.Values[key].Probe != ""
			if given || hasProbe != probed {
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
		err := s.probe(ctx, key, declared)
		if err == nil {
			return nil
		}
		if errors.Is(err, report.ErrUnconfined) {
			return fmt.Errorf("the probe of %s: %w", key, err)
		}
		// The secrets are not all known yet, so the probe's output cannot be cleaned of them, and is dropped.
		if failure, ok := errors.AsType[*proc.Error](err); ok && s.hasSecrets() {
			failure.Output = ""
			failure.Transcript = proc.Transcript{}
		}
		s.whyMissing[key] = fmt.Errorf("its probe failed: %w", err)
	}
	if declared.Default == nil {
		return nil
	}
	s.add(fromDefault, map[string]string{key: *declared.Default})
	if err := s.whyMissing[key]; err != nil {
		s.Findings = append(s.Findings, report.Warnf("probe-failed", "%s has its default, because %v", key, err))
	}
	return nil
}

// probe gives a key what its probe prints.
func (s *Set) probe(ctx context.Context, key string, declared manifest.Value) error {
	command := proc.Command{
		Args:    proc.Shell(declared.Probe),
		Dir:     s.release.Dir,
		Env:     s.Environ(false),
		Timeout: declared.Timeout,
		Root:    s.host.Root,
	}
	out, err := command.Output(ctx)
	if err != nil {
		return err
	}
	text := strings.TrimSpace(string(out))
	s.add(fromProbe, map[string]string{key: text})
	record := declared.Record == nil || *declared.Record
	// A probe that has found nothing, as it may early in a boot, is asked again.
	if record && text != "" {
		s.state.values[key] = text
	}
	return nil
}

func (s *Set) hasSecrets() bool { return len(s.manifest.Schema.SecretKeys) > 0 || len(s.Hidden()) > 0 }
