package yamlfile

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// nameLimit and choiceLimit bound the work spent on one suggestion.
	nameLimit   = 64
	choiceLimit = 64
)

// Suggest returns a next step for a name that is not among the known ones:
// the nearest of them or, if none is near, all of them.
func Suggest(name string, known []string) string {
	other, isAnsibles := fromAnsible[strings.TrimPrefix(name, "ansible.builtin.")]
	if isAnsibles && slices.Contains(known, other.beside) {
		return other.advice
	}
	known = known[:min(len(known), choiceLimit)]
	name = strings.ToLower(name[:min(len(name), nameLimit)])
	best, least := "", len(name)/2+1
	for _, k := range known {
		d := distance(name, k[:min(len(k), nameLimit)])
		if holdsTheOther(name, k) {
			d = min(d, 2)
		}
		if d < least {
			best, least = k, d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "known here: " + strings.Join(slices.Sorted(slices.Values(known)), ", ")
}

// holdsTheOther reports whether one name is part of the other, and is too long for that to be chance.
func holdsTheOther(a, b string) bool {
	if len(a) <= 3 || len(b) <= 3 {
		return false
	}
	return strings.Contains(a, b) || strings.Contains(b, a)
}

// distance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	var d [nameLimit*2 + 1][nameLimit + 1]uint8 // lowering a name's case can lengthen it
	a = a[:min(len(a), len(d)-1)]
	for i := 0; i <= len(a); i++ {
		for j := 0; j <= len(b); j++ {
			switch {
			case i == 0 || j == 0:
				d[i][j] = uint8(i + j)
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return int(d[len(a)][len(b)])
}

// Misspells reports whether name is known but for its letter case and up to two slips.
func Misspells(name, known string) bool {
	return max(len(name), len(known)) <= nameLimit && distance(strings.ToLower(name), known) <= 2
}
