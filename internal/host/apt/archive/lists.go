package archive

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/release/debname"
)

// listLimit bounds one repository's list of packages.
const listLimit = 1 << 30

// Package is one .deb in a repository.
type Package struct {
	// Version is spelled as the repository spells it. Arch may be "all".
	Name, Version, Arch string
	SHA256              string
	Size                int64
	// Repository is an address that ends in a slash, and Path leads from there to the file.
	Repository, Path string
	// Security says that the repository is a suite of security updates.
	Security bool
	// Codename is the suite of a repository that is Debian's own, such as "bookworm-updates".
	Codename string
	// Control is the package's whole entry in the repository's list.
	Control string
}

// Field returns a field of the package's entry, on one line.
func (p Package) Field(name string) string {
	return strings.Join(strings.Fields(debname.Stanza(p.Control).Field(name)), " ")
}

// URL returns the address of the package's file.
func (p Package) URL() string {
	return p.Repository + strings.NewReplacer("%", "%25", "+", "%2b", "~", "%7e", " ", "%20").Replace(p.Path)
}

func (a *Apt) readLists(ctx context.Context) error {
	all, err := a.targets(ctx)
	if err != nil {
		return err
	}
	a.versions = map[string][]Package{}
	for _, t := range all {
		list, err := durable.ReadFile(t.file, listLimit)
		if err != nil {
			return err
		}
		a.hasDebian = a.hasDebian || t.origin == "Debian"
		a.hasSecurity = a.hasSecurity || t.isSecurity()
		for entry := range strings.SplitSeq(string(list), "\n\n") {
			p := parseEntry(entry)
			p.Repository = t.uri
			p.Security = t.isSecurity()
			if t.origin == "Debian" {
				p.Codename = t.codename
			}
			if p.Name != "" {
				a.versions[p.Name] = append(a.versions[p.Name], p)
			}
		}
	}
	return nil
}

func parseEntry(entry string) Package {
	p := Package{Control: entry}
	for line := range strings.Lines(entry) {
		name, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch name {
		case "Package":
			p.Name = value
		case "Version":
			p.Version = value
		case "Architecture":
			p.Arch = value
		case "SHA256":
			p.SHA256 = strings.ToLower(value)
		case "Size":
			p.Size, _ = strconv.ParseInt(value, 10, 64) // a wrong size fails the download
		case "Filename":
			p.Path = strings.TrimPrefix(value, "./")
		}
	}
	return p
}

// LacksSecurity reports whether the sources have Debian's own packages, and none of its security updates.
func (a *Apt) LacksSecurity() bool { return a.hasDebian && !a.hasSecurity }

// Versions returns all that the sources have of a package, which is NAME or NAME:ARCH.
// A version that several of them have is there several times.
func (a *Apt) Versions(name string) []Package {
	base, arch, qualified := strings.Cut(name, ":")
	if !qualified {
		arch = a.config.Arch
	}
	return slices.DeleteFunc(slices.Clone(a.versions[base]), func(p Package) bool {
		return p.Arch != arch && p.Arch != "all"
	})
}

// find returns one version of a package. Of several sources it prefers one that is not for security updates,
// since those drop a version first.
func (a *Apt) find(name, version string) (found Package, ok bool) {
	for _, p := range a.Versions(name) {
		isBetter := !ok || (found.Security && !p.Security)
		if debname.PlainVersion(p.Version) == debname.PlainVersion(version) && isBetter {
			found = p
			ok = true
		}
	}
	return found, ok
}

// Base names the packages of Debian's base system, which are those that are essential, required or important.
func (a *Apt) Base() (names []string) {
	isBase := func(p Package) bool {
		return p.Field("Essential") == "yes" || slices.Contains([]string{"required", "important"}, p.Field("Priority"))
	}
	for name := range a.versions {
		if slices.ContainsFunc(a.Versions(name), isBase) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
