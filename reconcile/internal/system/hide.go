package system

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"
)

const hidden = "[hidden]"

// Hider takes secrets, and the content of overrides, out of a command's output.
//
// A validator quotes the line that it rejects, escaped or cut short as it
// likes, so replacing known secrets is not enough. Any word that occurs in a
// private file, and in nothing public, is hidden too. The rest of the message,
// which is the reason that the operator needs, stays.
type Hider struct {
	// Secrets are hidden wherever they stand.
	Secrets []string
	// Private holds the content of secret and overridden files, old and new.
	Private [][]byte
	// Public holds text that those files share with the release: their templates and paths.
	Public [][]byte
}

// HideSecrets replaces only the secrets themselves.
func (h *Hider) HideSecrets(text string) string {
	// The longest first, since one secret may contain another.
	for _, secret := range slices.SortedFunc(slices.Values(h.Secrets), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		text = strings.ReplaceAll(text, secret, hidden)
	}
	return text
}

// Hide returns text without what is private.
func (h *Hider) Hide(text string) string {
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	var out strings.Builder
	for text = h.HideSecrets(text); text != ""; {
		start := strings.IndexFunc(text, inWord)
		if start < 0 {
			start = len(text)
		}
		word := text[start:]
		if end := strings.IndexFunc(word, func(r rune) bool { return !inWord(r) }); end >= 0 {
			word = word[:end]
		}
		out.WriteString(text[:start])
		text = text[start+len(word):]
		if h.private(word) {
			word = hidden
		}
		out.WriteString(word)
	}
	return out.String()
}

// private also looks at the pieces of a long word, since what a template made
// of a secret may be printed with other letters right beside it.
func (h *Hider) private(word string) bool {
	const piece = 6
	if h.onlyPrivate(word) {
		return true
	}
	for i := 0; len(word) > piece && i < len(word); i += piece {
		if start := min(i, len(word)-piece); h.onlyPrivate(word[start : start+piece]) {
			return true
		}
	}
	return false
}

func (h *Hider) onlyPrivate(word string) bool {
	// Shorter words are line numbers and "in", which any text contains.
	if len(word) < 3 || word == strings.Trim(hidden, "[]") {
		return false
	}
	has := func(text []byte) bool { return bytes.Contains(text, []byte(word)) }
	secret := slices.ContainsFunc(h.Secrets, func(s string) bool { return strings.Contains(s, word) })
	return (secret || slices.ContainsFunc(h.Private, has)) && !slices.ContainsFunc(h.Public, has)
}
