package values

import (
	"io/fs"
	"slices"
	"strings"

	"holdfast/internal/base/report"
)

const siteKey = "SITE"

// spelledIn returns name as a directory has it, which may be in another letter case, or else as it is.
func spelledIn(files []fs.DirEntry, name string) string {
	if slices.ContainsFunc(files, func(f fs.DirEntry) bool { return f.Name() == name }) {
		return name
	}
	for _, f := range files {
		if strings.EqualFold(f.Name(), name) {
			return f.Name()
		}
	}
	return name
}

// addSite finds the files of the host's site, and adds their values. They replace what the manifest has given so far.
func (s *Set) addSite() error {
	name := s.all[siteKey].Text
	if name == "" {
		return nil
	}
	sites, err := ReadSites(s.release)
	if err != nil {
		return report.BlameRelease(err)
	}
	s.site, err = sites.Find(name)
	if err != nil {
		return err
	}
	if s.site.IsEmpty() && len(sites.All) > 0 {
		if err := s.siteFault("", sites.Misplaced(name)); err != nil {
			return err
		}
		finding := report.Infof("no-site-file", "the release has no file in sites/ for this host's SITE")
		s.Findings = append(s.Findings, finding)
	}
	for _, file := range slices.Backward(s.site.Values) {
		given, err := ReadSiteValues(s.release, file, file)
		if err := s.siteFault(file, err); err != nil {
			return err
		}
		delete(given, siteKey)
		s.dropDeclared(given)
		s.add(fromSite, given)
	}
	return nil
}

// dropDeclared forgets the defaults and the probes' results for the keys that are given.
func (s *Set) dropDeclared(given map[string]string) {
	for key := range given {
		source := s.all[key].Source
		if _, recorded := s.state.read[key]; source == fromProbe && !recorded {
			delete(s.state.values, key)
		}
		if source == fromProbe || source == fromDefault {
			delete(s.all, key)
		}
	}
}

// siteFault blames the release for a site's file that cannot be read. A release of the first format may
// keep other things in sites/, since it was sealed when only NAME.env, NAME.yaml and NAME.yml were read.
func (s *Set) siteFault(file string, err error) error {
	if err != nil && !IsPlainSiteFile(file) && s.release.IsFirstFormat() {
		s.warnOnce(report.FromError(report.Warning, "site", err))
		return nil
	}
	return report.BlameRelease(err)
}

// becomeSite makes the values those of another site. This host's own are taken
// out, and the function that is returned puts them back where nothing else has the key.
func (s *Set) becomeSite(site string) (fillGaps func()) {
	own := map[string]Value{}
	if site != "" && !strings.EqualFold(site, s.all[siteKey].Text) {
		for key, v := range s.all {
			if v.Source == fromSecret || v.Source == fromState {
				own[key] = v
				delete(s.all, key)
			}
		}
		s.Elsewhere = true
		s.all[siteKey] = Value{Text: site, Source: fromSite}
	}
	return func() {
		for key, v := range own {
			if _, ok := s.all[key]; !ok {
				s.all[key] = v
			}
		}
	}
}
