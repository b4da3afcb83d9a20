package values

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/envfile"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
)

// GeneratedDir is where the host keeps the secrets that generate commands have made, one file for each.
//
// They are written outside any transaction and never taken back, since a database or a peer may have one by the
// time that a converge fails. They are apart from secrets/, which outranks a release: an earlier release
// that gives the same key a default, or a later one that ships it encrypted, must get its own value.
const GeneratedDir = layout.EtcDir + "/generated"

// ErrNotGenerated marks what cannot be had until a generate command has run.
var ErrNotGenerated = errors.New("has not been generated yet")

// addGenerated gives each secret key that has no value its generated one. It comes after every other source.
func (s *Set) addGenerated() {
	for _, key := range s.manifest.Schema.SecretKeys {
		declared := s.manifest.Values[key]
		_, given := s.all[key]
		if given || declared.Encrypted != "" {
			continue
		}
		if text := s.generated[key]; text != "" {
			s.all[key] = Value{Text: text, Source: fromGenerate, Secret: true}
		} else if declared.Generate != "" {
			s.all[key] = Value{Source: fromGenerate, Secret: true, Err: fmt.Errorf("%s %w", key, ErrNotGenerated)}
		}
	}
}

// readGenerated reads them all, since even one that this release does not use must stay out of any output.
func (s *Set) readGenerated(ctx context.Context) error {
	s.generated = map[string]string{}
	return addSecretsIn(ctx, s.host.Path(GeneratedDir), s.generated)
}

// Ungenerated returns, sorted, the keys whose generate command has yet to run.
func (s *Set) Ungenerated() (keys []string) {
	for key, declared := range s.manifest.Values {
		if declared.Generate != "" && s.all[key].Err != nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Wanted reports whether a template has asked for a key, and could not have it.
func (s *Set) Wanted(key string) bool { return s.reported[key] }

// AwaitHash marks a sha_key as unknown, because its surface awaits a generated secret.
func (s *Set) AwaitHash(key string, why error) {
	s.all[key] = Value{Source: fromSurface, Private: true, Err: why}
}

// GeneratedText returns the secret in what a generate command has printed.
func GeneratedText(printed []byte) (string, error) {
	if len(printed) >= envfile.SizeLimit {
		return "", &durable.LimitError{Name: "what it printed", Limit: envfile.SizeLimit}
	}
	if !utf8.Valid(printed) || bytes.Contains(printed, []byte{0}) {
		return "", report.Hint(errors.New("what it printed is not text"), "pipe it through base64")
	}
	text, _ := secretText("", printed) // it refuses only what is not UTF-8
	if strings.TrimSpace(text) == "" {
		return "", errors.New("it printed nothing")
	}
	return text, nil
}

// StoreGenerated keeps a generated secret for good.
func StoreGenerated(host layout.Layout, key, text string) error {
	dir, err := host.Resolve(GeneratedDir)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(dir+"/"+key, []byte(text+"\n"), 0o600)
}
