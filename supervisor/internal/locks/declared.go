package locks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/base/proc"
	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/release"
	"holdfast/internal/release/debname"
	"holdfast/internal/release/lockfile"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
)

// declared is what a release says about packages, for all its sites together.
type declared struct {
	// always is what every host is to have. sometimes holds the surfaces that only some hosts have.
	always    archive.Request
	sometimes []optional
	// own names the packages whose .deb files the release carries.
	own []string
	// files holds the release's sources, keys and pins, by their paths on a host.
	files    map[string][]byte
	findings []report.Finding
}

// optional is the packages of one surface.
type optional struct {
	archive.Request
	id string
}

func (d *declared) warn(code, format string, args ...any) {
	if f := report.Warnf(code, format, args...); !slices.Contains(d.findings, f) {
		d.findings = append(d.findings, f)
	}
}

// declaredBy reads the release as a host of the lock's platform would, once for each site.
func declaredBy(ctx context.Context, rel *release.Release, lock *lockfile.Lock) (*declared, error) {
	sets, err := valuesOfSites(rel, lock.Platform)
	if err != nil {
		return nil, err
	}
	d := &declared{files: map[string][]byte{}}
	// surfaces holds each distinct surface in the order of the manifest, and sites counts who has it for certain.
	var surfaces []optional
	sites := map[string]int{}
	for _, set := range sets {
		expanded, err := set.Expand(ctx)
		if err != nil {
			return nil, err
		}
		for _, s := range expanded.Manifest.Surfaces {
			if err := d.addSources(ctx, expanded, set, s, lock); err != nil {
				return nil, err
			}
			one, err := d.packagesOf(ctx, expanded, s, lock.Platform)
			if err != nil {
				return nil, err
			}
			key := fmt.Sprint(one)
			if _, seen := sites[key]; !seen && len(one.Install)+len(one.Remove) > 0 {
				surfaces = append(surfaces, one)
				sites[key] = 0
			}
			if s.When == nil && !s.FailSoft {
				sites[key]++
			}
		}
	}
	for _, one := range surfaces {
		if sites[fmt.Sprint(one)] == len(sets) {
			d.always = together(d.always, one.Request)
		} else {
			d.sometimes = append(d.sometimes, one)
		}
	}
	return d, nil
}

// valuesOfSites returns the values of a host with no site, and of one at each site that has variables.
func valuesOfSites(rel *release.Release, p lockfile.Platform) ([]*values.Set, error) {
	base := values.OnPlatform(rel, p.Suite, p.Arch)
	sets := []*values.Set{base}
	sites, err := values.ReadSites(rel)
	if err != nil || !rel.Manifest.UsesVariables() {
		return sets, err
	}
	for _, site := range sites.All {
		vars := manifest.Vars{}
		for _, file := range site.Vars {
			read, err := values.ReadSiteVars(rel, file, file)
			if err != nil {
				return nil, err
			}
			maps.Copy(vars, read.Vars)
		}
		if len(vars) > 0 {
			sets = append(sets, base.With(vars))
		}
	}
	return sets, nil
}

// packagesOf returns what a surface asks of apt, which is nothing for most kinds.
func (d *declared) packagesOf(
	ctx context.Context, rel *release.Release, s *manifest.Surface, p lockfile.Platform,
) (optional, error) {
	one := optional{id: s.ID}
	if s.Kind != manifest.Package || !s.IsWired() {
		return one, nil
	}
	if s.Fault != nil {
		f := report.Warnf("not-locked", "%s names packages that only a host knows: %v", s.Whole().ID, s.Fault)
		f = f.Then("list them in the file for --installed")
		if !slices.Contains(d.findings, f) {
			d.findings = append(d.findings, f)
		}
		return one, nil
	}
	spec := s.Spec.(*manifest.PackageSpec)
	one.Install = slices.Clone(spec.Packages)
	one.Remove = spec.Remove
	for _, name := range spec.Debs {
		file := rel.Path(name)
		out, err := proc.Command{Args: []string{"dpkg-deb", "--field", file, "Package", "Architecture"}}.Output(ctx)
		if err != nil {
			return one, fmt.Errorf("%s: %w", name, err)
		}
		fields := debname.Stanza(out)
		if arch := fields.Field("Architecture"); arch != p.Arch && arch != "all" {
			return optional{id: s.ID}, nil // the surface is for other hosts
		}
		one.Install = append(one.Install, file)
		d.own = append(d.own, fields.Field("Package"))
	}
	return one, nil
}

// foreign returns the other architectures that the names have.
func (d *declared) foreign(lock *lockfile.Lock) (architectures []string) {
	names := slices.Concat(d.always.Install, lock.Installed)
	for _, one := range d.sometimes {
		names = append(names, one.Install...)
	}
	for _, text := range names {
		w, _ := debname.Parse(text) // the path of a .deb has no name
		if _, arch, isForeign := strings.Cut(canonical(w.Name, lock.Platform), ":"); isForeign {
			architectures = append(architectures, arch)
		}
	}
	slices.Sort(architectures)
	return slices.Compact(architectures)
}
