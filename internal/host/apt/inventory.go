package apt

import "strings"

// Listed is a package whose files are on the disk.
type Listed struct {
	Name, Version, Arch string
	// Source and SourceVersion are those of its source package, where they differ from its own.
	Source, SourceVersion string
}

// List returns the packages that a status file shows as installed, in no order. It starts no program.
func List(statusFile string) ([]Listed, error) {
	text, err := readText(statusFile)
	if err != nil {
		return nil, err
	}
	var list []Listed
	for _, r := range parseStatus(text).packages {
		if r.installed() == "" {
			continue
		}
		source, version, _ := strings.Cut(r.field("Source"), " ") // NAME (VERSION)
		list = append(list, Listed{
			Name:          r.field("Package"),
			Version:       r.version,
			Arch:          r.arch,
			Source:        source,
			SourceVersion: strings.Trim(version, " ()"),
		})
	}
	return list, nil
}

// CompareVersions orders two versions as dpkg does.
func CompareVersions(a, b string) int { return compareVersions(a, b) }
