package release

import (
	"path/filepath"
	"slices"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/manifest"
)

// formatName marks a sealed release of the second format, whose variables are templates, and which
// is held to stricter rules than the first. Only a release to which that matters has the file. No
// checksum list names it, so that a source has the same SHA256SUMS in either format.
const (
	formatName = ".holdfast-format"
	formatText = "2\n"
)

// IsFormatMark reports whether a path in a release is that of the file which says no more than its format.
func IsFormatMark(name string) bool { return name == formatName }

// needsFormatMark holds for a release that can differ among hosts. It errs on the side of yes for a
// manifest that this program cannot read.
func needsFormatMark(source string, m *manifest.Manifest) bool {
	if m == nil || m.UsesVariables() || len(m.Vars)+len(m.Values) > 0 {
		return true
	}
	hasCondition := slices.ContainsFunc(m.Commands(), func(c manifest.Command) bool { return c.Decides })
	return hasCondition || durable.Present(filepath.Join(source, "sites"))
}

// IsFirstFormat reports whether the release is sealed, and has no mark of a later format. A host may be running
// it, and nobody can change it, so what a later format refuses is only a warning in it.
func (r *Release) IsFirstFormat() bool {
	if r.firstFormat == nil {
		r.firstFormat = new(isSealed(r.Dir) && !durable.Present(filepath.Join(r.Dir, formatName)))
	}
	return *r.firstFormat
}

func isSealed(dir string) bool {
	sums, _ := sourceSums(dir) // a release without a list is a source
	return sums[manifest.FileName] != "" && sums[RevisionName] != ""
}
