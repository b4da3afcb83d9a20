package debname

import "strings"

// Stanza is one paragraph of a Debian control file.
type Stanza string

// Field returns a field's value with its continuation lines. dpkg writes each name in one spelling.
func (s Stanza) Field(name string) string {
	text, found := strings.CutPrefix(string(s), name+":")
	if !found {
		_, text, found = strings.Cut(text, "\n"+name+":")
	}
	if !found {
		return ""
	}
	end := 0
	for {
		n := strings.IndexByte(text[end:], '\n')
		if n < 0 {
			return strings.TrimSpace(text)
		}
		end += n + 1
		if !strings.HasPrefix(text[end:], " ") {
			return strings.TrimSpace(text[:end])
		}
	}
}
