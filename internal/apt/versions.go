package apt

import (
	"context"
	"strconv"
	"strings"
)

// plainVersion spells a version as dpkg's database does, which leaves out an epoch of 0.
// apt keeps the spelling that a repository or a .deb has, and takes no other on its command line.
func plainVersion(version string) string {
	text, rest, hasEpoch := strings.Cut(version, ":")
	epoch, err := strconv.ParseUint(text, 10, 31)
	switch {
	case !hasEpoch || err != nil:
		return version
	case epoch == 0 && !strings.Contains(rest, ":"):
		return rest
	}
	return strconv.FormatUint(epoch, 10) + ":" + rest
}

// spellings holds the versions that a repository spells in another way than dpkg, by NAME=VERSION as dpkg spells it.
type spellings map[string]string

// spellingsOf asks apt about the versions of some packages.
func spellingsOf(ctx context.Context, names []string) spellings {
	if len(names) == 0 {
		return nil
	}
	// What apt cannot tell keeps its spelling.
	out, _ := command(queryTimeout, append([]string{"apt-cache", "-o", "APT::Cmd::Pattern-Only=true", "madison", "--"}, names...)...).Output(ctx)
	found := spellings{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line) // NAME | VERSION | SOURCE
		if len(words) > 2 && plainVersion(words[2]) != words[2] {
			found[baseName(words[0])+"="+plainVersion(words[2])] = words[2]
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
