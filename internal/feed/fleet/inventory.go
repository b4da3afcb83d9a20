package fleet

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// PackagesPath is where a host sends its list of packages, when an answer has asked for that.
const PackagesPath = "/api/v1/packages"

// The limits of what a host says of itself. PackageListLimit is in bytes.
const (
	AddressLimit     = 32
	PackageLimit     = 10_000
	PackageListLimit = 2 << 20
)

// Facts say which machine a host is. Each is empty if the host cannot tell.
type Facts struct {
	MachineID    string   `json:"machine_id,omitempty"`
	SerialNumber string   `json:"serial_number,omitempty"`
	Model        string   `json:"model,omitempty"`
	Addresses    []string `json:"addresses,omitempty"`
	// OS, OSID and OSVersion are PRETTY_NAME, ID and VERSION_ID of os-release.
	OS        string `json:"os,omitempty"`
	OSID      string `json:"os_id,omitempty"`
	OSVersion string `json:"os_version,omitempty"`
	Kernel    string `json:"kernel,omitempty"`
	// Packages is the Hash of the host's PackageList. If it has none to send, NoPackages says why.
	Packages   string `json:"packages,omitempty"`
	NoPackages string `json:"no_packages,omitempty"`
}

// clip cuts every text to its limit.
func (f *Facts) clip() {
	texts := []*string{
		&f.MachineID, &f.SerialNumber, &f.Model, &f.OS, &f.OSID, &f.OSVersion, &f.Kernel, &f.Packages, &f.NoPackages,
	}
	for i := range f.Addresses {
		texts = append(texts, &f.Addresses[i])
	}
	for _, text := range texts {
		*text = Clip(*text, NameLimit)
	}
}

// Package is one that dpkg has installed.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Arch    string `json:"arch"`
	// Source and SourceVersion are those of its source package, where they differ from its own.
	Source        string `json:"source,omitempty"`
	SourceVersion string `json:"source_version,omitempty"`
}

// Entry spells the package as its five fields, with a space between each two.
func (p Package) Entry() string {
	return p.Name + " " + p.Version + " " + p.Arch + " " + p.Source + " " + p.SourceVersion
}

// ParseEntry reads what Entry has spelt.
func ParseEntry(entry string) (p Package) {
	for _, field := range []*string{&p.Name, &p.Version, &p.Arch, &p.Source, &p.SourceVersion} {
		*field, entry, _ = strings.Cut(entry, " ")
	}
	return p
}

// ValidPackageName also allows the capitals and underscores that some vendors' packages have.
func ValidPackageName(name string) bool { return isWord(name, "+-._") }

// ValidPackageVersion reports whether a version has only the characters that dpkg allows.
func ValidPackageVersion(version string) bool { return isWord(version, "+-._~:") }

// isWord reports whether a short text begins with a letter or a digit, and goes on with those and the marks.
func isWord(text, marks string) bool {
	for i, c := range []byte(text) {
		isLetter := ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
		isDigit := '0' <= c && c <= '9'
		isInnerMark := i > 0 && strings.IndexByte(marks, c) >= 0
		if !isLetter && !isDigit && !isInnerMark {
			return false
		}
	}
	return text != "" && len(text) <= NameLimit
}

func (p Package) valid() bool {
	validArch := p.Arch == "" || ValidPackageName(p.Arch)
	validSource := p.Source == "" || ValidPackageName(p.Source)
	validSourceVersion := p.SourceVersion == "" || ValidPackageVersion(p.SourceVersion)
	validBinary := ValidPackageName(p.Name) && ValidPackageVersion(p.Version) && validArch
	return validBinary && validSource && validSourceVersion
}

// PackageList is all that a host has installed.
type PackageList struct {
	Packages []Package `json:"packages"`
}

// Check refuses a list that is empty or too long, or holds what dpkg would not.
func (l PackageList) Check() error {
	if len(l.Packages) == 0 || len(l.Packages) > PackageLimit {
		return fmt.Errorf("a list must have from 1 to %d packages, and this has %d", PackageLimit, len(l.Packages))
	}
	for _, p := range l.Packages {
		if !p.valid() {
			const message = "the package %.60q has a name, version or architecture that is not Debian's, " +
				"or is longer than %d bytes"
			return fmt.Errorf(message, p.Name, NameLimit)
		}
	}
	return nil
}

// Entries returns the Entry of each package, in order and once.
func (l PackageList) Entries() []string {
	entries := make([]string, len(l.Packages))
	for i, p := range l.Packages {
		entries[i] = p.Entry()
	}
	slices.Sort(entries)
	return slices.Compact(entries)
}

// Hash is the same for all lists of the same packages. The server works it out itself,
// so no host can pass its own list off as that of others.
func (l PackageList) Hash() string { return Hash(strings.Join(l.Entries(), "\n")) }

// SendPackages gives the server the host's list.
func (c *Client) SendPackages(ctx context.Context, l PackageList) error {
	return c.Call(ctx, http.MethodPost, PackagesPath, l, &struct{}{}, answerLimit)
}
