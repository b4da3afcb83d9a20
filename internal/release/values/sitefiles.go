package values

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/envfile"
	"holdfast/internal/base/report"
	"holdfast/internal/release"
	"holdfast/internal/release/manifest"
)

const sitesDir = "sites/"

// A Site is the files that a release has for one value of SITE. In each list, a later file wins.
type Site struct {
	Name         string
	Values, Vars []string
}

// IsEmpty reports whether the release has no file for the site.
func (s Site) IsEmpty() bool { return len(s.Values)+len(s.Vars) == 0 }

// Sites is what a release has in sites/. As in Ansible's group_vars, a site
// has a file of its name, with or without a suffix, or a directory of files.
type Sites struct {
	// All is sorted by name.
	All []Site
	// Unread lists the files that belong to no site, and that the manifest does not name either.
	Unread []string
}

// ReadSites sorts the files of sites/ by their names. It opens none of them.
func ReadSites(rel *release.Release) (Sites, error) {
	var sites Sites
	if _, err := os.Stat(rel.Dir + "/" + sitesDir); release.Absent(err) {
		return sites, nil
	}
	files, err := rel.Files(sitesDir)
	byName := map[string]*Site{}
	named := namedPaths(rel.Manifest)
	for _, file := range files {
		if isClutter(file) || (!IsPlainSiteFile(file) && named.covers(file)) {
			continue
		}
		name, suffix := siteOf(file)
		if suffix == otherSuffix {
			sites.Unread = append(sites.Unread, file)
			continue
		}
		if byName[name] == nil {
			byName[name] = &Site{Name: name}
		}
		if suffix == ".env" {
			byName[name].Values = append(byName[name].Values, file)
		} else {
			byName[name].Vars = append(byName[name].Vars, file)
		}
	}
	for _, site := range byName {
		slices.SortStableFunc(site.Values, directoryFirst)
		slices.SortStableFunc(site.Vars, directoryFirst)
		sites.All = append(sites.All, *site)
	}
	slices.SortFunc(sites.All, func(a, b Site) int { return strings.Compare(a.Name, b.Name) })
	return sites, err
}

// otherSuffix stands for a suffix that holdfast does not read.
const otherSuffix = "?"

// siteOf returns the site that a file is for, and its suffix in lower case.
func siteOf(file string) (name, suffix string) {
	suffix = strings.ToLower(path.Ext(file))
	name, _, inDirectory := strings.Cut(strings.TrimPrefix(file, sitesDir), "/")
	switch {
	case !slices.Contains([]string{"", ".env", ".yaml", ".yml", ".json"}, suffix):
		return name, otherSuffix
	case inDirectory:
		return name, suffix
	}
	return name[:len(name)-len(suffix)], suffix
}

// IsPlainSiteFile reports whether a file is sites/NAME.env, .yaml or .yml, which can have no other purpose.
func IsPlainSiteFile(file string) bool {
	_, suffix := siteOf(file)
	return path.Dir(file)+"/" == sitesDir && slices.Contains([]string{".env", ".yaml", ".yml"}, suffix)
}

// isClutter recognises hidden files, editors' backups and notes for people.
func isClutter(file string) bool {
	isNote := strings.HasPrefix(path.Base(file), "README")
	return isNote || strings.Contains(file, "/.") || strings.HasSuffix(file, "~")
}

// directoryFirst orders a site's files so that sites/NAME.yaml has the last word.
func directoryFirst(a, b string) int { return rank(a) - rank(b) }

func rank(file string) int {
	switch {
	case IsPlainSiteFile(file):
		return 2
	case path.Dir(file)+"/" == sitesDir:
		return 1
	}
	return 0
}

// A pathSet holds files of a release, and directories with their last slash.
type pathSet map[string]bool

// namedPaths returns what the manifest itself uses of sites/.
func namedPaths(m *manifest.Manifest) pathSet {
	named := pathSet{}
	for _, s := range m.Surfaces {
		for _, name := range []string{s.Template, s.Synced().Source, s.Synced().ChecksumSource} {
			if strings.HasPrefix(name, sitesDir) {
				named[name] = true
			}
		}
	}
	return named
}

func (p pathSet) covers(file string) bool {
	for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
		if p[dir+"/"] {
			return true
		}
	}
	return p[file]
}

// Find returns the files for a value of SITE. Their names may be in any letter case, and the same case wins.
func (s Sites) Find(name string) (Site, error) {
	if strings.ContainsAny(name, "/\x00") {
		err := errors.New("SITE must be a plain name, with no slash")
		return Site{}, report.Hint(err, "set it with: holdfast set SITE=NAME")
	}
	found := Site{Name: name}
	for _, exact := range []bool{false, true} {
		for _, site := range s.All {
			if strings.EqualFold(site.Name, name) && (site.Name == name) == exact {
				found.Values = append(found.Values, site.Values...)
				found.Vars = append(found.Vars, site.Vars...)
			}
		}
	}
	// The name of a file without a suffix may have a dot of its own, as a host's name has.
	for _, file := range s.Unread {
		if strings.EqualFold(file, sitesDir+name) {
			found.Vars = slices.Insert(found.Vars, 0, file)
		}
	}
	return found, found.Check()
}

// Misplaced refuses a file that is named after a site, and lies in the directory of another.
func (s Sites) Misplaced(name string) error {
	for _, site := range s.All {
		for _, file := range slices.Concat(site.Values, site.Vars) {
			if own, _ := siteOf(sitesDir + path.Base(file)); strings.EqualFold(own, name) {
				err := fmt.Errorf("%s is for hosts whose SITE is %s, and not for this one", file, site.Name)
				return report.Hint(err, "move it to %s", sitesDir+path.Base(file))
			}
		}
	}
	return nil
}

// Check refuses a site that has both spellings of YAML's suffix, since nobody could tell which wins.
func (s Site) Check() error {
	indexOf := func(suffix string) int {
		name := sitesDir + s.Name + suffix
		return slices.IndexFunc(s.Vars, func(file string) bool { return strings.EqualFold(file, name) })
	}
	long := indexOf(".yaml")
	short := indexOf(".yml")
	if long < 0 || short < 0 {
		return nil
	}
	err := fmt.Errorf("the release has both %s and %s", s.Vars[long], s.Vars[short])
	return report.BlameRelease(report.Hint(err, "keep one of them"))
}

// ReadSiteValues reads one of a site's files of values, which messages call label.
func ReadSiteValues(rel *release.Release, file, label string) (map[string]string, error) {
	data, err := rel.ReadFile(file, envfile.SizeLimit)
	if err != nil {
		return nil, err
	}
	return envfile.Parse(label, data)
}

// ReadSiteVars reads one of a site's files of variables, which messages call label.
func ReadSiteVars(rel *release.Release, file, label string) (manifest.VarsFile, error) {
	data, err := rel.ReadFile(file, manifest.SizeLimit)
	if err != nil {
		return manifest.VarsFile{}, err
	}
	return manifest.ParseVars(label, data)
}
