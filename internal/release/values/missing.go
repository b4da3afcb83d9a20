package values

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
)

// MissingError lists keys that are needed and have no value.
type MissingError struct {
	// Keys and Places go together: each key, and where it is first needed.
	Keys, Places []string
	seen         map[string]bool
}

// Add notes that place needs key, unless another place already does.
func (e *MissingError) Add(key, place string) {
	if e.seen == nil {
		e.seen = map[string]bool{}
	}
	if !e.seen[key] {
		e.seen[key] = true
		e.Keys = append(e.Keys, key)
		e.Places = append(e.Places, place)
	}
}

func (e *MissingError) Error() string { return "no value for " + strings.Join(e.Keys, ", ") }

// ProbesFailed reports whether err is about missing keys, all of which have a probe that has failed.
func (s *Set) ProbesFailed(err error) bool {
	missing, ok := errors.AsType[*MissingError](err)
	return ok && !slices.ContainsFunc(missing.Keys, func(key string) bool { return !s.probeFailed(key) })
}

func (s *Set) probeFailed(key string) bool {
	return s.manifest.Values[key].Probe != "" && s.whyMissing[key] != nil
}

// Recall gives each key that lacks a value because its probe has failed the one that it had
// in env, which Public returned earlier. The site is left out, since its files are read by now.
func (s *Set) Recall(env []string) {
	for _, line := range env {
		key, text, _ := strings.Cut(line, "=")
		if _, has := s.all[key]; has || key == siteKey || !s.probeFailed(key) {
			continue
		}
		s.add(fromDefault, map[string]string{key: text})
		f := report.Warnf("probe-failed", "%s has its last value, because %v", key, s.whyMissing[key])
		s.Findings = append(s.Findings, f)
	}
}

// Verdict joins a plan's faults with its missing keys, the required ones among
// them. While a required key is missing every fault is the host's, since a
// release's commands may count on that key.
func (s *Set) Verdict(faults []error, missing MissingError) error {
	hostLacksKey := false
	for _, key := range s.manifest.Schema.RequiredKeys {
		if _, ok := s.Lookup(key); !ok {
			missing.Add(key, "required_keys")
			hostLacksKey = hostLacksKey || !s.derivable()[key]
		}
	}
	errs := slices.Concat(faults, s.unopened())
	errs = append(errs, s.Explain(missing))
	err := errors.Join(errs...)
	if hostLacksKey {
		return report.BlameHost(err)
	}
	return err
}

// Explain says of each missing key where it is needed and how to give it a
// value, or returns nil if there are none.
func (s *Set) Explain(missing MissingError) error {
	var errs []error
	var settable []string
	derivable := s.derivable()
	spelled := map[string]string{}
	for key := range s.state.values {
		spelled[strings.ToUpper(key)] = key
	}
	for i, key := range missing.Keys {
		err := fmt.Errorf("%s: no value for %s", missing.Places[i], key)
		if cause := s.whyMissing[key]; cause != nil {
			err = fmt.Errorf("%w, and %w", err, cause)
		}
		if other := spelled[key]; other != "" {
			err = fmt.Errorf("%w (state.env has %s, in another letter case)", err, other)
		}
		switch {
		case derivable[key]:
			err = fmt.Errorf("%w, which holdfast should derive, but no surface in use has it as its sha_key", err)
			err = report.BlameRelease(err)
		case slices.Contains(s.manifest.Schema.SecretKeys, key):
			const next = "give it with: holdfast set --secret %s, or write the secret to %s"
			err = report.Hint(err, next, key, s.host.Etc("secrets", key))
		default:
			settable = append(settable, key+"=VALUE")
		}
		errs = append(errs, err)
	}
	if len(settable) == 0 {
		return errors.Join(errs...)
	}
	// One command, because a set that leaves another key missing is undone.
	err := report.Hint(errors.Join(errs...), "set it with: holdfast set %s", strings.Join(settable, " "))
	if slices.ContainsFunc(s.manifest.Surfaces, func(s *manifest.Surface) bool { return s.Secret }) {
		const next = "but write a secret to %s; the unit's credentials are there only while the service runs"
		err = report.Hint(err, next, s.host.Etc("secrets", "KEY"))
	}
	return err
}
