package debname

import (
	"net/textproto"
	"strings"
)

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

// AsDpkgWrites returns a control file that a person has written, with what dpkg
// takes in any letter case spelled as it is in dpkg's own database.
func AsDpkgWrites(control string) Stanza {
	var text strings.Builder
	for line := range strings.Lines(control) {
		if line[0] == ' ' || line[0] == '\t' {
			text.WriteString(" " + line[1:])
			continue
		}
		name, value, isField := strings.Cut(line, ":")
		if !isField {
			continue
		}
		name = textproto.CanonicalMIMEHeaderKey(strings.TrimSpace(name))
		if name == "Package" {
			value = strings.ToLower(value)
		}
		text.WriteString(name + ":" + value)
	}
	return Stanza(text.String())
}
