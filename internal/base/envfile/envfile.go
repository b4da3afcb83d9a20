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

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
	"holdfast/internal/base/textfile"
)

// SizeLimit bounds a file.
const SizeLimit = 16 << 20

// ValidKey reports whether key can be a placeholder's name: [A-Z][A-Z0-9_]*.
func ValidKey(key string) bool {
	if key == "" || !isUpper(rune(key[0])) {
		return false
	}
	return !strings.ContainsFunc(key, func(r rune) bool { return isLower(r) || !isNameChar(r) })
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
			out = append(out, data[done:e.start]...)
			out = append(out, word(e.key)...)
			done = e.end
		}
	}
	out = append(out, data[done:]...)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := checkStorable(name, key, values[key]); err != nil {
			return nil, err
		}
		if _, there := last[key]; there {
			continue
		}
		inMidLine := len(out) > 0 && string(out) != textfile.BOM && out[len(out)-1] != '\n'
		if inMidLine {
			out = append(out, newline...)
		}
		out = append(out, key+"="+word(key)+newline...)
	}
	if len(out) > SizeLimit {
		return nil, &durable.LimitError{Name: "the new " + name, Limit: SizeLimit}
	}
	return out, nil
}

// checkStorable refuses a key or a value that would not be read back as it is.
func checkStorable(name, key, value string) error {
	if !ValidKey(key) {
		return report.Hint(errors.New("not a valid key"), "a key is a capital letter, then capitals, digits and _")
	}
	if strings.ContainsAny(value, "\r\x00") {
		return fmt.Errorf("%s cannot hold the value of %s: it has a carriage return or a NUL byte", name, key)
	}
	return nil
}

// quote spells a value so that sh, systemd and dotenv all read it alike.
func quote(value string) string {
	if !strings.Contains(value, "'") {
		return report.Quote(value)
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
}
