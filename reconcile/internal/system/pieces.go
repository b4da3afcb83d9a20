package system

import (
	"strings"
	"unicode"
)

// A log cuts a long line short, wraps it, or colours a part of it, and so a secret may stand there
// in pieces. Those are found in the text as it is without its blanks, line breaks and colours.

const (
	// runLength is how many bytes in a row must be a secret's for them to be hidden.
	runLength = 8
	// shortestBroken is the length below which a secret is hidden only where it stands in one piece.
	shortestBroken = 6
)

// squeezed is a text without blanks, control characters and escape codes.
type squeezed struct {
	text string
	// places has the index in the original of each byte.
	places []int
}

func squeeze(text string) squeezed {
	var kept []byte
	var places []int
	for i := 0; i < len(text); i++ {
		if strings.HasPrefix(text[i:], "\x1b[") {
			parameters := len(text[i+2:]) - len(strings.TrimLeft(text[i+2:], "0123456789;"))
			i += 2 + parameters // the loop passes over the final letter
		} else if text[i] > ' ' {
			kept = append(kept, text[i])
			places = append(places, i)
		}
	}
	return squeezed{string(kept), places}
}

// withoutBlanks is squeeze for a secret, which has no colours.
func withoutBlanks(text string) string {
	kept := make([]byte, 0, len(text))
	for _, b := range []byte(text) {
		if b > ' ' {
			kept = append(kept, b)
		}
	}
	return string(kept)
}

// hidePieces hides each secret that is broken up, and each long piece of one. It leaves
// pieces that are only letters to the search for words, which knows the ordinary ones.
func (h *Hider) hidePieces(text string) string {
	if len(h.Secrets) == 0 {
		return text
	}
	shown := squeeze(text)
	runs := map[string][]int{}
	for i := 0; i+runLength <= len(shown.text); i++ {
		run := shown.text[i : i+runLength]
		runs[run] = append(runs[run], i)
	}
	private := make([]bool, len(text))
	mark := func(start, length int) {
		for _, place := range shown.places[start : start+length] {
			private[place] = true
		}
	}
	secretRuns := map[string]bool{}
	for _, secret := range h.Secrets {
		secret = withoutBlanks(secret)
		for from := 0; len(secret) >= shortestBroken; from += len(secret) {
			at := strings.Index(shown.text[from:], secret)
			if at < 0 {
				break
			}
			from += at
			mark(from, len(secret))
		}
		for i := 0; i+runLength <= len(secret); i++ {
			run := secret[i : i+runLength]
			if runs[run] != nil && strings.TrimFunc(run, unicode.IsLetter) != "" {
				secretRuns[run] = true
			}
		}
	}
	for run := range secretRuns {
		if h.isPublic(run) {
			continue
		}
		for _, start := range runs[run] {
			mark(start, runLength)
		}
	}
	return replaceMarked(text, private)
}

// replaceMarked puts one mark in the place of each stretch of private bytes, with the spaces inside it.
func replaceMarked(text string, private []bool) string {
	var out strings.Builder
	for i := 0; i < len(text); {
		if !private[i] {
			out.WriteByte(text[i])
			i++
			continue
		}
		out.WriteString(hidden)
		for end := i; end < len(text) && (private[end] || text[end] == ' '); end++ {
			if private[end] {
				i = end + 1
			}
		}
	}
	return strings.ToValidUTF8(out.String(), "?")
}

// GuessSecrets adds to the secrets what looks like one in the small private files. A secret that someone has
// replaced by hand is known only from the old files, and the search for words would leave its punctuation.
func (h *Hider) GuessSecrets() {
	const (
		fileLimit = 16 << 10
		// A word with one mark, such as "warning:", is no secret.
		fewestMarks = 2
	)
	seen := map[string]bool{}
	for _, text := range h.Private {
		if len(text) > fileLimit {
			continue
		}
		for field := range strings.FieldsSeq(string(text)) {
			_, value, isSetting := strings.Cut(field, "=")
			if !isSetting || len(value) < runLength {
				value = field
			}
			marks := len(value) - len(strings.Join(strings.FieldsFunc(value, betweenWords), ""))
			if len(value) >= runLength && marks >= fewestMarks && !seen[value] && !h.isPublic(value) {
				h.Secrets = append(h.Secrets, value)
			}
			seen[value] = true
		}
	}
}
