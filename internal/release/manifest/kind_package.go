package manifest

import (
	"net/url"
	"strings"

	"holdfast/internal/release/debname"
)

// Package is the kind that installs and removes Debian packages.
const Package = "package"

// PackageLimit bounds the packages that the surfaces of one manifest name together.
const PackageLimit = 10_000

// PackageSpec holds the fields of a package surface.
type PackageSpec struct {
	// Packages holds NAME or NAME=VERSION, and Remove only names.
	Packages []string `yaml:"packages"`
	Remove   []string `yaml:"remove"`
	// Debs are clean paths in the release.
	Debs []string `yaml:"debs"`
}

var packageKind = Kind{
	Name:  Package,
	Spec:  func() any { return &PackageSpec{} },
	check: (*checker).packages,
	// apt decides on all of a surface's packages together, so they are one target. A slash would make it a path.
	Wants: func(s *Surface) []Want { return []Want{{Package, "packages:" + url.PathEscape(s.ID)}} },
}

// packageClaims is what the surfaces that have been checked say about packages.
type packageClaims struct {
	count int
	// always holds, for each package, the most exact want of a surface that has no condition.
	always map[string]packageClaim
}

type packageClaim struct {
	debname.Want
	line int
}

func (c *checker) packages(at place, s *Surface) {
	spec := s.Spec.(*PackageSpec)
	n := len(spec.Packages) + len(spec.Remove) + len(spec.Debs)
	if n == 0 {
		at.Key("packages").Errorf("package needs packages, remove or debs")
	}
	c.packaged.count += n
	if c.packaged.count > PackageLimit {
		at.Errorf("the manifest names more than the limit of %d packages", PackageLimit)
		return
	}
	claims := map[string]packageClaim{}
	if s.When == nil && s.IsWired() {
		if c.packaged.always == nil {
			c.packaged.always = claims
		}
		claims = c.packaged.always
	}
	for i := range spec.Packages {
		checkPackage(at.Key("packages").Index(i), &spec.Packages[i], false, claims)
	}
	for i := range spec.Remove {
		checkPackage(at.Key("remove").Index(i), &spec.Remove[i], true, claims)
	}
	for i, name := range spec.Debs {
		// apt takes any other name for that of a package.
		if !strings.HasSuffix(name, ".deb") {
			const format = "debs takes files of the release whose names end in .deb, and %q is not one"
			at.Key("debs").Index(i).Errorf(format, name)
		}
		spec.Debs[i] = releasePath(at, "debs", name)
	}
}

// checkPackage checks one entry of packages or remove, and takes the spaces off its ends.
func checkPackage(at place, text *string, absent bool, claims map[string]packageClaim) {
	*text = strings.TrimSpace(*text)
	w, err := debname.Parse(*text)
	w.Absent = absent
	first, twice := claims[w.Name]
	switch {
	case strings.HasSuffix(*text, ".deb"):
		at.Errorf("%q is a file, and not a package's name\nlist a file of the release under debs", *text)
	case err != nil:
		at.Errorf("%v", err)
	case absent && w.Version != "":
		at.Errorf("remove takes only names, and %q has a version", *text)
	case twice && w.Contradicts(first.Want):
		at.Errorf("%q contradicts what %s says of %s", *text, at.Mention(first.line), w.Name)
	case !twice || w.Version != "":
		claims[w.Name] = packageClaim{w, at.Line()}
	}
}
