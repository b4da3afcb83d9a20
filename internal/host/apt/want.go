package apt

import (
	"strings"

	"holdfast/internal/release/debname"
)

// own is the name of holdfast's own package, which no release may touch.
const own = debname.Own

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
	// raises says that the lock asks for the version, and only of a package that is installed at an older one.
	raises bool
}

// ParseWant reads NAME, NAME:ARCH, or either with =VERSION after it.
func ParseWant(text string) (Want, error) {
	w, err := debname.Parse(text)
	return Want{Name: w.Name, Version: w.Version}, err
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

func (w Want) needsMirror() bool { return !w.Absent && w.file == "" }

// allows reports whether a version of the package, or "" for none, fulfils the want.
func (w Want) allows(version string) bool {
	return (version == "") == w.Absent && (w.Version == "" || w.Version == version)
}

// Contradicts reports whether two wants of one package cannot both be fulfilled.
func (w Want) Contradicts(other Want) bool {
	mine := debname.Want{Version: w.Version, Absent: w.Absent}
	return mine.Contradicts(debname.Want{Version: other.Version, Absent: other.Absent})
}
