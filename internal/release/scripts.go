package release

import (
	"path"
	"strings"

	"holdfast/internal/base/durable"
)

// scriptLimit bounds a file that WithScripts reads.
const scriptLimit = 1 << 20

// WithScripts returns a command, followed by the text of each file that a word of it names by a relative path.
// It follows cd, with which a component's commands begin.
func (r *Release) WithScripts(command string) string {
	text := command
	dir := r.Dir
	previous := ""
	endsWord := func(c rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"=", c) }
	for word := range strings.FieldsFuncSeq(command, endsWord) {
		switch {
		case previous == "cd" && path.IsAbs(word):
			dir = word
		case previous == "cd":
			dir = path.Join(dir, word)
		case !path.IsAbs(word):
			if script, err := durable.ReadFile(path.Join(dir, word), scriptLimit); err == nil {
				text += "\x00" + string(script)
			}
		}
		previous = word
	}
	return text
}
