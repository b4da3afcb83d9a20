package apt

import (
	"context"
	"strings"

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
	case "<=":
		return order <= 0
	case "=":
		return order == 0
	case ">=":
		return order >= 0
	case ">>":
		return order > 0
	}
	return r.version == ""
}

func compareVersions(a, b string) int { return debname.Compare(a, b) }
