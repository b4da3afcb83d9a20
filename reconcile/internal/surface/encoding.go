package surface

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"holdfast/internal/base/report"
)

// checkEncoding refuses a plain template that cannot take the values which were put into it.
// beyondASCII is the key of one for which isBeyondASCII holds, or empty.
func checkEncoding(r *rendering, template []byte, beyondASCII string) error {
	const next = "save it as UTF-8"
	// Without a byte-order mark, only the braces show that it is UTF-16.
	if bytes.Contains(template, []byte("{\x00{\x00")) && bytes.Contains(template, []byte("\x00}\x00}")) {
		err := fmt.Errorf("%s: the template is UTF-16, so its placeholders cannot be read", r.name())
		return r.blame(report.Hint(err, next))
	}
	if beyondASCII != "" && !utf8.Valid(template) {
		err := fmt.Errorf("%s: the template is not UTF-8, and %s has letters in UTF-8", r.name(), beyondASCII)
		return report.BlameHost(report.Hint(err, next))
	}
	return nil
}

// isBeyondASCII reports whether text is UTF-8, and would be other bytes in another encoding.
func isBeyondASCII(text string) bool {
	return utf8.RuneCountInString(text) < len(text) && utf8.ValidString(text)
}
