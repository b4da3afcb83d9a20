// Package envfile reads and edits KEY=VALUE files as people write them for sh,
// systemd or dotenv. Nothing in one is expanded or run.
//
// A value that starts with a quote is read as sh reads it, but that $ and `
// are text. Any other value is the rest of its line, less the spaces around it
// and a # comment that follows a space. The last line for a key wins.
package envfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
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

// Set returns data with each key set to its value, and every other byte as it was.
func Set(name string, data []byte, values map[string]string) ([]byte, error) {
	last := map[string]entry{}
	err := scan(name, data, func(e entry) {
		if _, ok := values[e.key]; ok {
			last[e.key] = e
		}
	})
	if err != nil {
		return nil, err
	}
	newline := "\n"
	if bytes.Contains(data, []byte("\r\n")) {
		newline = "\r\n"
	}
	word := func(key string) string { return strings.ReplaceAll(quote(values[key]), "\n", newline) }
	var out []byte
	done := 0
	for _, e := range slices.SortedFunc(maps.Values(last), func(a, b entry) int { return a.start - b.start }) {
		if e.value != values[e.key] {
			out, done = append(append(out, data[done:e.start]...), word(e.key)...), e.end
		}
	}
	out = append(out, data[done:]...)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		switch _, there := last[key]; {
		case !ValidKey(key):
			return nil, report.Hint(errors.New("not a valid key"), "a key is a capital letter, then capitals, digits and _")
		case strings.ContainsAny(values[key], "\r\x00"):
			return nil, fmt.Errorf("%s cannot hold the value of %s: it has a carriage return or a NUL byte", name, key)
		case there:
			continue
		case len(out) > 0 && string(out) != bom && out[len(out)-1] != '\n':
			out = append(out, newline...)
		}
		out = append(out, key+"="+word(key)+newline...)
	}
	if len(out) > SizeLimit {
		return nil, &durable.LimitError{Name: "the new " + name, Limit: SizeLimit}
	}
	return out, nil
}

// quote spells a value so that sh, systemd and dotenv all read it alike.
func quote(value string) string {
	if !strings.Contains(value, "'") {
		return report.Quote(value)
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
}
