package release

import (
	"bytes"
	"regexp"
	"slices"

	"holdfast/internal/base/textfile"
	"holdfast/internal/release/lockfile"
)

// A program that knows no locks would pass over them, and pass the trial with no package changed.
// So the sealed manifest of a release with locks gets a field, which such a program refuses.

// markLocked returns the manifest of the source with that field, if it is due.
func markLocked(source string, text []byte) []byte {
	if platforms, _ := lockfile.List(source); len(platforms) == 0 { // the walk reports an error
		return text
	}
	if m, _ := Load(source, text); m == nil || m.Locked {
		return text
	}
	for _, marked := range withLocked(text) {
		if m, _ := Load(source, marked); m != nil && m.Locked {
			return marked
		}
	}
	return text
}

// withLocked returns the ways to add the field to a manifest. The first leaves every line at its number.
func withLocked(text []byte) (ways [][]byte) {
	if bytes.HasSuffix(text, []byte("\n")) {
		ways = append(ways, slices.Concat(text, []byte("locked: true\n")))
	}
	const key = `["']?manifest_version["']?\s*:`
	inBlock := regexp.MustCompile(`(?m)^(` + textfile.BOM + `?)( *)(` + key + `)`)
	inFlow := regexp.MustCompile(`([{,]\s*)(` + key + `)`)
	return append(ways,
		inBlock.ReplaceAll(text, []byte("${1}${2}locked: true\n${2}${3}")),
		inFlow.ReplaceAll(text, []byte(`${1}"locked": true, ${2}`)))
}
