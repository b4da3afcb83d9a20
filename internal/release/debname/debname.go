// Package debname knows how Debian's packages and their versions are spelled.
// The manifest checks a release with it, and the client of apt reads the same words.
package debname

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Own is the name of holdfast's own package, which no release may touch.
const Own = "holdfast"

// BaseFiles is the package whose version begins with the number of Debian's release.
const BaseFiles = "base-files"

// textLimit keeps the name of a .deb within what a filesystem allows.
const textLimit = 200

// Want is what a release says about one package.
type Want struct {
	// Name may end in ":ARCH".
	Name string
	// Version is empty if any version will do.
	Version string
	Absent  bool
}

// Parse reads NAME, NAME:ARCH, or either with =VERSION after it.
func Parse(text string) (Want, error) {
	name, version, pinned := strings.Cut(text, "=")
	base, arch, qualified := strings.Cut(name, ":")
	switch {
	case len(text) > textLimit:
		return Want{}, fmt.Errorf("%.40q is longer than the limit of %d characters", text, textLimit)
	case len(base) < 2 || !isWord(base, "+-."):
		return Want{}, fmt.Errorf("%q is not a package's name, which has two or more lower-case letters, "+
			"digits and + - . and starts with a letter or a digit", text)
	case qualified && !isArchitecture(arch):
		return Want{}, fmt.Errorf("%q does not name an architecture, such as i386, after its colon", text)
	case pinned && !isVersion(version):
		return Want{}, fmt.Errorf("%q does not give an exact version, such as 1.2-3, after its =", text)
	case base == Own:
		return Want{}, errors.New("holdfast's own package cannot be managed by a release; " +
			"deliver a new program with the release instead")
	}
	return Want{Name: name, Version: PlainVersion(version)}, nil
}

// isWord reports whether text starts with a lower-case letter or a digit, and goes on with those or the others.
func isWord(text, others string) bool {
	for i := range len(text) {
		c := text[i]
		isLowerOrDigit := (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')
		if !isLowerOrDigit && (i == 0 || strings.IndexByte(others, c) < 0) {
			return false
		}
	}
	return text != ""
}

func isArchitecture(text string) bool {
	isWildcard := text == "any" || text == "native"
	return isWord(text, "-") && !strings.HasSuffix(text, "-") && !isWildcard
}

func isVersion(text string) bool {
	if !isWord(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ+-.~:") {
		return false
	}
	startsWithDigit := text[0] <= '9'
	return startsWithDigit && !strings.HasSuffix(text, "-")
}

// Contradicts reports whether two wants of one package cannot both be fulfilled.
func (w Want) Contradicts(other Want) bool {
	if w.Absent != other.Absent {
		return true
	}
	return w.Version != "" && other.Version != "" && w.Version != other.Version
}

// PlainVersion spells a version as dpkg's database does, which leaves out an epoch of 0.
// apt keeps the spelling that a repository or a .deb has, and takes no other on its command line.
func PlainVersion(version string) string {
	text, rest, hasEpoch := strings.Cut(version, ":")
	if !hasEpoch {
		return version
	}
	epoch, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return version
	}
	if epoch == 0 && !strings.Contains(rest, ":") {
		return rest
	}
	return strconv.FormatUint(epoch, 10) + ":" + rest
}
