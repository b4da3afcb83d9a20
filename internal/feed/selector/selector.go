// Package selector picks hosts by their labels, as in customer=acme,model!=v1.
//
// A host matches if it meets every term. K=V needs that label with exactly that value. K!=V is met
// by every other host, also by one that has no label K. A backslash keeps a comma inside a value.
package selector

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"holdfast/internal/base/layout"
)

const (
	// TermLimit is how many terms a selector may have.
	TermLimit = 16
	// valueLimit is the length of a label's value, in bytes.
	valueLimit = 253
)

// Term is one condition on a label.
type Term struct {
	Key, Value string
	// Not is set for K!=V.
	Not bool
}

// Selector is a list of terms. One with no terms matches every host.
type Selector []Term

// Parse reads a selector that has at least one term.
func Parse(text string) (Selector, error) {
	parts := split(text)
	if len(parts) > TermLimit {
		return nil, fmt.Errorf("a selector may have at most %d terms", TermLimit)
	}
	var s Selector
	for _, part := range parts {
		t, err := parseTerm(part)
		if err != nil {
			return nil, fmt.Errorf("the selector %.100q is malformed: %w", text, err)
		}
		if slices.ContainsFunc(s, t.contradicts) {
			const message = "the selector %.100q can match no host: a host must meet all its terms, and has one %s"
			return nil, fmt.Errorf(message, text, t.Key)
		}
		s = append(s, t)
	}
	return s, nil
}

// split cuts a text at each comma that has no backslash before it, and drops such backslashes.
func split(text string) (parts []string) {
	var part strings.Builder
	for i := 0; i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], `\,`), strings.HasPrefix(text[i:], `\\`):
			i++
			part.WriteByte(text[i])
		case text[i] == ',':
			parts = append(parts, part.String())
			part.Reset()
		default:
			part.WriteByte(text[i])
		}
	}
	return append(parts, part.String())
}

func parseTerm(text string) (Term, error) {
	key, value, found := strings.Cut(text, "=")
	key, not := strings.CutSuffix(key, "!")
	t := Term{Key: strings.TrimSpace(key), Value: strings.TrimSpace(value), Not: not}
	switch {
	case !found, strings.HasPrefix(t.Value, "="):
		return t, errors.New("each term is K=V or K!=V, such as canary=true, with commas between them")
	case !layout.ValidName(t.Key):
		return t, errors.New("a label's name is up to 128 letters, digits and . _ + ~ -")
	case t.Value == "":
		// A variable that a script forgot to set must not turn K!=V into every host.
		return t, fmt.Errorf("it gives no value for %s", t.Key)
	case len(t.Value) > valueLimit:
		return t, fmt.Errorf("a label's value is at most %d bytes", valueLimit)
	case !utf8.ValidString(t.Value), strings.ContainsFunc(t.Value, unicode.IsControl):
		return t, fmt.Errorf("the value of %s is not plain text", t.Key)
	}
	return t, nil
}

func (t Term) contradicts(other Term) bool {
	if t.Key != other.Key {
		return false
	}
	if t.Value == other.Value {
		return t.Not != other.Not
	}
	return !t.Not && !other.Not
}

// Matches reports whether a host with these labels meets every term.
func (s Selector) Matches(labels map[string]string) bool {
	for _, t := range s {
		value, has := labels[t.Key]
		equal := has && value == t.Value
		if equal == t.Not {
			return false
		}
	}
	return true
}

// String spells the selector as Parse reads it.
func (s Selector) String() string {
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`)
	terms := make([]string, len(s))
	for i, t := range s {
		operator := "="
		if t.Not {
			operator = "!="
		}
		terms[i] = t.Key + operator + escape.Replace(t.Value)
	}
	return strings.Join(terms, ",")
}
