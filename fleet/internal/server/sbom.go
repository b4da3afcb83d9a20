package server

import (
	"cmp"
	"strings"
	"time"

	"github.com/CycloneDX/cyclonedx-go"
	"github.com/google/uuid"
	"github.com/package-url/packageurl-go"

	"holdfast/fleet/internal/store"
	"holdfast/internal/feed/fleet"
)

// sbomOf describes a host in CycloneDX: the machine, its operating system, and its packages.
func sbomOf(host store.Installed, now time.Time) *cyclonedx.BOM {
	f := host.Facts
	var components []cyclonedx.Component
	if f.OSID != "" {
		// Scanners pick a distribution's advisories by this component.
		components = append(components, cyclonedx.Component{
			BOMRef:      "os",
			Type:        cyclonedx.ComponentTypeOS,
			Name:        f.OSID,
			Version:     f.OSVersion,
			Description: f.OS,
		})
	}
	for _, p := range host.Packages {
		address := packageURL(p, f)
		components = append(components, cyclonedx.Component{
			BOMRef:     address,
			Type:       cyclonedx.ComponentTypeLibrary,
			Name:       p.Name,
			Version:    p.Version,
			PackageURL: address,
		})
	}
	machine := cyclonedx.Component{
		BOMRef:      "host",
		Type:        cyclonedx.ComponentTypeDevice,
		Name:        host.Name,
		Description: f.Model,
	}
	if f.SerialNumber != "" {
		machine.Properties = &[]cyclonedx.Property{{Name: "cdx:device:serialNumber", Value: f.SerialNumber}}
	}
	// Version 1.6 has all that is needed here, and more tools read it than read the latest.
	return &cyclonedx.BOM{
		BOMFormat:    cyclonedx.BOMFormat,
		SpecVersion:  cyclonedx.SpecVersion1_6,
		SerialNumber: uuid.New().URN(),
		Version:      1,
		Metadata:     &cyclonedx.Metadata{Timestamp: now.UTC().Format(time.RFC3339), Component: &machine},
		Components:   &components,
	}
}

// packageURL names a package as scanners know it. Debian's advisories go by the source package, which is upstream.
func packageURL(p fleet.Package, f fleet.Facts) string {
	var qualifiers packageurl.Qualifiers
	add := func(key, value string) {
		if value != "" {
			qualifiers = append(qualifiers, packageurl.Qualifier{Key: key, Value: value})
		}
	}
	add("arch", p.Arch)
	add("distro", strings.Trim(f.OSID+"-"+f.OSVersion, "-"))
	add("upstream", strings.TrimSuffix(p.Source+"@"+p.SourceVersion, "@"))
	vendor := strings.ToLower(cmp.Or(f.OSID, "debian"))
	return packageurl.NewPackageURL(packageurl.TypeDebian, vendor, p.Name, p.Version, qualifiers, "").ToString()
}
