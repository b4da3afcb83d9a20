package system

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"
)

const hidden = "[hidden]"

const (
	// shortestWord is the length below which a word is a line number or "in", which any text contains.
	shortestWord = 3
	// pieceLength is how much of a longer word must be private for all of it to be hidden.
	pieceLength = 6
)

// Hider takes secrets, and the content of overrides, out of a command's output.
//
// A validator quotes the line that it rejects, escaped or cut short as it
// likes, so replacing known secrets is not enough. A word that occurs in a
// private text, and in nothing public, is hidden too. One of the ordinary words
// of messages is hidden only where it stands as it does in the private text. The
// rest of the message, which is the reason that the operator needs, stays.
type Hider struct {
	// Secrets are hidden wherever they stand.
	Secrets []string
	// Private holds the content of secret and overridden files, old and new.
	Private [][]byte
	// Public holds text that those files share with the release: their templates and paths.
	Public [][]byte
	// former, if set, returns the secrets that the host has had.
	former func() []former
}

// Clone returns a hider that another goroutine can use and add to.
func (h *Hider) Clone() Hider {
	return Hider{
		Secrets: slices.Clone(h.Secrets),
		Private: slices.Clone(h.Private),
		Public:  slices.Clone(h.Public),
		former:  h.former,
	}
}

func (h *Hider) isPublic(piece string) bool {
	return slices.ContainsFunc(h.Public, func(text []byte) bool { return bytes.Contains(text, []byte(piece)) })
}

// HideSecrets replaces only the secrets themselves.
func (h *Hider) HideSecrets(text string) string {
	// The longest first, since one secret may contain another.
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(h.Secrets), longestFirst) {
		text = strings.ReplaceAll(text, secret, hidden)
	}
	return text
}

// Hide returns text without what is private.
func (h *Hider) Hide(text string) string {
	text = h.hideFormer(text)
	text = h.hidePieces(text)
	text = h.HideSecrets(text)
	words := strings.FieldsFunc(text, betweenWords)
	private := h.privateWords(words)
	var out strings.Builder
	for i, word := range words {
		var before string
		before, text, _ = strings.Cut(text, word)
		out.WriteString(before)
		if private[i] {
			word = hidden
		}
		out.WriteString(word)
	}
	out.WriteString(text)
	return out.String()
}

func betweenWords(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// privateWords says which of a message's words are to be hidden.
func (h *Hider) privateWords(words []string) []bool {
	known := h.index()
	private := make([]bool, len(words))
	judged := map[string]bool{} // a log repeats its words
	for i, word := range words {
		if _, seen := judged[word]; !seen {
			judged[word] = !isOrdinary(word) && known.reveals(word)
		}
		private[i] = judged[word]
	}
	for i, word := range words {
		if isOrdinary(word) && known.onlyPrivate(word) {
			private[i] = known.quoted(words, i)
		}
	}
	return private
}

// wordIndex is what a Hider knows, made ready for searching.
type wordIndex struct {
	// private holds the lines of the private texts. Each has only its words, with a space before and after each.
	private string
	hider   *Hider
}

func (h *Hider) index() wordIndex {
	var private strings.Builder
	add := func(text string) {
		for line := range strings.Lines(text) {
			private.WriteString("\n ")
			for word := range strings.FieldsFuncSeq(line, betweenWords) {
				private.WriteString(word)
				private.WriteByte(' ')
			}
		}
	}
	for _, secret := range h.Secrets {
		add(secret)
	}
	for _, text := range h.Private {
		add(string(text))
	}
	private.WriteByte('\n')
	return wordIndex{private.String(), h}
}

// reveals also looks at the pieces of a long word, since what a template made
// of a secret may be printed with other letters right beside it.
func (x wordIndex) reveals(word string) bool {
	if x.onlyPrivate(word) {
		return true
	}
	for i := 0; len(word) > pieceLength && i < len(word); i += pieceLength {
		start := min(i, len(word)-pieceLength)
		if piece := word[start : start+pieceLength]; !isOrdinary(piece) && x.onlyPrivate(piece) {
			return true
		}
	}
	return false
}

func (x wordIndex) onlyPrivate(word string) bool {
	if len(word) < shortestWord || word == strings.Trim(hidden, "[]") {
		return false
	}
	found := strings.Contains(x.private, word)
	if len(word) == shortestWord {
		// A long key holds "404" or "add" somewhere by chance.
		found = strings.Contains(x.private, " "+word) || strings.Contains(x.private, word+" ")
	}
	return found && !x.hider.isPublic(word)
}

// quoted reports whether a word has the same neighbours as in a private line. Two ordinary
// words in a row are chance, unless they are the whole line. Three are not.
func (x wordIndex) quoted(words []string, at int) bool {
	for length := 1; length <= 3; length++ {
		for start := max(0, at-length+1); start <= at && start+length <= len(words); start++ {
			run := words[start : start+length]
			phrase := " " + strings.Join(run, " ") + " "
			unusual := slices.ContainsFunc(run, func(word string) bool { return !isOrdinary(word) })
			if length < 3 && !unusual {
				phrase = "\n" + phrase + "\n"
			}
			if strings.Contains(x.private, phrase) {
				return true
			}
		}
	}
	return false
}
