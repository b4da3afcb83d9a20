package release

import (
	"os"
	"strings"
)

// scriptLimit bounds a file that WithScripts reads.
const scriptLimit = 1 << 20

// WithScripts returns a command, followed by the text of each file of the release that a word of it names.
func (r *Release) WithScripts(command string) string {
	text := command
	endsWord := func(c rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"=", c) }
	for word := range strings.FieldsFuncSeq(command, endsWord) {
		if info, err := os.Stat(r.Path(word)); err == nil && info.Mode().IsRegular() {
			script, _ := r.ReadFile(word, scriptLimit) // one that is too large is no script
			text += "\x00" + string(script)
		}
	}
	return text
}
