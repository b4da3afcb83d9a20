package render

import (
	"bytes"
	"regexp"
	"strings"
)

// LacksImage reports whether the template of a Compose file surely has no image of a repository.
// It reads the template as text, since a template need not be YAML until it is filled in.
func LacksImage(template []byte, repository string) bool {
	if bytes.Contains(template, []byte("{%")) {
		return false
	}
	// imageLine finds the text after each image key, also in a comment.
	imageLine := regexp.MustCompile(`\bimage["']?[ \t]*:[ \t]*["']?([^\s"',]*)`)
	// plainRepository is one in which nothing is filled in, or refers to another place.
	plainRepository := regexp.MustCompile(`^[a-zA-Z0-9][\w./:-]*$`)
	lines := imageLine.FindAllSubmatch(template, -1)
	for _, line := range lines {
		written, _ := splitImage(strings.TrimRight(string(line[1]), "}]"))
		if !plainRepository.MatchString(written) || shortName(written) == shortName(repository) {
			return false
		}
	}
	return len(lines) > 0
}
