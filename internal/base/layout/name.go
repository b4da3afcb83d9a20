package layout

import (
	"fmt"
	"strings"

	"holdfast/internal/base/report"
)

const nameLimit = 128

// ValidName reports whether name matches [A-Za-z0-9][A-Za-z0-9._+~-]{0,127}.
// Versions and channels have such names, which become the names of files.
func ValidName(name string) bool {
	for i, c := range []byte(name) {
		isLetter := ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
		isDigit := '0' <= c && c <= '9'
		isInnerMark := i > 0 && strings.IndexByte("._+~-", c) >= 0
		if !isLetter && !isDigit && !isInnerMark {
			return false
		}
	}
	return name != "" && len(name) <= nameLimit
}

// CheckName is ValidName as an error that gives the rule.
func CheckName(name string) error {
	if ValidName(name) {
		return nil
	}
	return report.Hint(fmt.Errorf("%q is not a version name", name),
		"use up to %d letters, digits and . _ + ~ -, starting with a letter or digit", nameLimit)
}
