package debname

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// Compare orders two versions as deb-version(7) says.
func Compare(a, b string) int {
	return slices.CompareFunc(versionParts(a), versionParts(b), compareVersionParts)
}

// versionParts returns the epoch, the upstream version and the revision.
func versionParts(version string) []string {
	epoch, rest, hasEpoch := strings.Cut(version, ":")
	if !hasEpoch {
		epoch, rest = "", version
	}
	if i := strings.LastIndexByte(rest, '-'); i >= 0 {
		return []string{epoch, rest[:i], rest[i+1:]}
	}
	return []string{epoch, rest, ""}
}

// compareVersionParts compares runs of digits as numbers, and all else character by character.
func compareVersionParts(a, b string) int {
	for a != "" || b != "" {
		if order := cmp.Compare(weightOfFirst(a), weightOfFirst(b)); order != 0 {
			return order
		}
		if weightOfFirst(a) != 0 {
			a, b = a[1:], b[1:]
			continue
		}
		var numberA, numberB string
		numberA, a = cutNumber(a)
		numberB, b = cutNumber(b)
		if order := cmp.Or(cmp.Compare(len(numberA), len(numberB)), cmp.Compare(numberA, numberB)); order != 0 {
			return order
		}
	}
	return 0
}

// weightOfFirst puts a tilde before a digit or the end, those before letters, and letters before all else.
func weightOfFirst(text string) int {
	switch {
	case text == "", unicode.IsDigit(rune(text[0])):
		return 0
	case text[0] == '~':
		return -1
	case unicode.IsLetter(rune(text[0])):
		return int(text[0])
	}
	return 256 + int(text[0])
}

// cutNumber returns the digits at the start of a text, without leading zeros, and the rest.
func cutNumber(text string) (number, rest string) {
	rest = strings.TrimLeft(text, "0123456789")
	return strings.TrimLeft(strings.TrimSuffix(text, rest), "0"), rest
}
