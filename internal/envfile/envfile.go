// Package envfile reads and edits KEY=VALUE files as people write them for sh,
// systemd or dotenv. Nothing in one is expanded or run.
//
// A value that starts with a quote is read as sh reads it, but that $ and `
// are text. Any other value is the rest of its line, less the spaces around it
// and a # comment that follows a space. The last line for a key wins.
package envfile

import (
	"errors"
	"fmt"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/report"
)

// SizeLimit bounds a file.
const SizeLimit = 16 << 20

// ValidKey reports whether key can be a placeholder's name: [A-Z][A-Z0-9_]*.
func ValidKey(key string) bool {
	return key != "" && 'A' <= key[0] && key[0] <= 'Z' &&
		!strings.ContainsFunc(key, func(r rune) bool { return !isNameChar(r) || 'a' <= r && r <= 'z' })
}

// Parse returns every key's value. An error gives name and a line, and never a value.
func Parse(name string, data []byte) (map[string]string, error) {
	values := map[string]string{}
	if err := scan(name, data, func(e entry) { values[e.key] = e.value }); err != nil {
		return nil, err
	}
	return values, nil
}

// Set returns data with key set to value, and every other byte as it was.
func Set(name string, data []byte, key, value string) ([]byte, error) {
	if !ValidKey(key) {
		return nil, report.Hint(errors.New("not a valid key"), "a key is a capital letter, then capitals, digits and _")
	}
	if strings.ContainsAny(value, "\r\x00") {
		return nil, fmt.Errorf("%s cannot hold the value of %s: it has a carriage return or a NUL byte", name, key)
	}
	var last entry
	err := scan(name, data, func(e entry) {
		if e.key == key {
			last = e
		}
	})
	if err != nil {
		return nil, err
	}
	if last.key != "" && last.value == value {
		return data, nil
	}
	text, newline := string(data), "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	word := strings.ReplaceAll(quote(value), "\n", newline)
	switch {
	case last.key != "":
		text = text[:last.start] + word + text[last.end:]
	case text == "" || text == bom || strings.HasSuffix(text, "\n"):
		text += key + "=" + word + newline
	default:
		text += newline + key + "=" + word + newline
	}
	if len(text) > SizeLimit {
		return nil, &durable.LimitError{Name: name, Limit: SizeLimit}
	}
	return []byte(text), nil
}

// quote spells a value so that sh, systemd and dotenv all read it alike.
func quote(value string) string {
	if !strings.Contains(value, "'") {
		return report.Quote(value)
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
}
