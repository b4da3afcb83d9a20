package apt

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode"

	"holdfast/internal/release/debname"
)

// spellings holds the versions that a repository spells in another way than dpkg, by NAME=VERSION as dpkg spells it.
type spellings map[string]string

// spellingsOf asks apt about the versions of some packages.
func spellingsOf(ctx context.Context, names []string) spellings {
	if len(names) == 0 {
		return nil
	}
	args := append([]string{"apt-cache", "-o", "APT::Cmd::Pattern-Only=true", "madison", "--"}, names...)
	out, _ := command(queryTimeout, args...).Output(ctx) // what apt cannot tell keeps its spelling
	found := spellings{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line) // NAME | VERSION | SOURCE
		if len(words) > 2 && debname.PlainVersion(words[2]) != words[2] {
			found[baseName(words[0])+"="+debname.PlainVersion(words[2])] = words[2]
		}
	}
	return found
}

// forApt returns a version of a package as apt spells it.
func (s spellings) forApt(name, version string) string {
	if other := s[baseName(name)+"="+version]; other != "" {
		return other
	}
	return version
}

// accepts reports whether a version fulfils the relation's condition.
func (r relation) accepts(version string) bool {
	order := compareVersions(version, r.version)
	switch r.operator {
	case "<<":
		return order < 0
	case "<=", "<":
		return order <= 0
	case "=":
		return order == 0
	case ">=", ">":
		return order >= 0
	case ">>":
		return order > 0
	}
	return r.version == ""
}

// compareVersions orders two versions as deb-version(7) says.
func compareVersions(a, b string) int {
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
