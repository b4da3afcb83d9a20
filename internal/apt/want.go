package apt

import (
	"errors"
	"fmt"
	"strings"
)

// own is the name of holdfast's own package, which no release may touch.
const own = "holdfast"

// Want is what a release says about one package.
type Want struct {
	// Name may end in ":ARCH".
	Name string
	// Version is empty if any version will do.
	Version string
	Absent  bool
	// file is the release's own .deb, if it has one.
	file string
	// repair says that an earlier converge had already fulfilled the same want.
	repair bool
}

const (
	lowerOrDigit = "abcdefghijklmnopqrstuvwxyz0123456789"
	// nameLimit keeps the name of a .deb within what a filesystem allows.
	nameLimit = 200
)

// ParseWant reads NAME, NAME:ARCH, or either with =VERSION after it.
func ParseWant(text string) (Want, error) {
	name, version, pinned := strings.Cut(text, "=")
	base, arch, qualified := strings.Cut(name, ":")
	spelled := func(word, others string) bool {
		return word != "" && strings.Contains(lowerOrDigit, word[:1]) && strings.Trim(word, lowerOrDigit+others) == ""
	}
	switch {
	case len(text) > nameLimit:
		return Want{}, fmt.Errorf("%.40q is longer than the limit of %d characters", text, nameLimit)
	case len(base) < 2 || !spelled(base, "+-."):
		return Want{}, fmt.Errorf("%q is not a package's name, which has two or more lower-case letters, digits and + - . and starts with a letter or a digit", text)
	case qualified && (!spelled(arch, "-") || strings.HasSuffix(arch, "-") || arch == "any" || arch == "native"):
		return Want{}, fmt.Errorf("%q does not name an architecture, such as i386, after its colon", text)
	case pinned && (!spelled(version, "ABCDEFGHIJKLMNOPQRSTUVWXYZ+-.~:") || version[0] > '9' || strings.HasSuffix(version, "-")):
		return Want{}, fmt.Errorf("%q does not give an exact version, such as 1.2-3, after its =", text)
	case base == own:
		return Want{}, errors.New("holdfast's own package cannot be managed by a release; deliver a new program with the release instead")
	}
	return Want{Name: name, Version: plainVersion(version)}, nil
}

// String spells the want as the ledger stores it.
func (w Want) String() string {
	switch {
	case w.Absent:
		return "no " + w.Name
	case w.Version == "":
		return w.Name
	}
	return w.Name + "=" + w.Version
}

// nameIn returns the package in what String gave, and whether it is wanted absent.
func nameIn(text string) (name string, absent bool) {
	text, absent = strings.CutPrefix(text, "no ")
	name, _, _ = strings.Cut(text, "=")
	return name, absent
}

// allows reports whether a version of the package, or "" for none, fulfils the want.
func (w Want) allows(version string) bool {
	return (version == "") == w.Absent && (w.Version == "" || w.Version == version)
}

// Contradicts reports whether two wants of one package cannot both be fulfilled.
func (w Want) Contradicts(other Want) bool {
	return w.Absent != other.Absent || w.Version != "" && other.Version != "" && w.Version != other.Version
}
