package values

import (
	"io/fs"
	"slices"
	"strings"

	"holdfast/internal/report"
)

const siteKey = "SITE"

// spelledIn returns name as a directory has it, which may be in another letter case.
func spelledIn(files []fs.DirEntry, name string) (string, bool) {
	i := slices.IndexFunc(files, func(f fs.DirEntry) bool { return f.Name() == name })
	if i < 0 {
		i = slices.IndexFunc(files, func(f fs.DirEntry) bool { return strings.EqualFold(f.Name(), name) })
	}
	if i < 0 {
		return name, false
	}
	return files[i].Name(), true
}

// addSite finds the files of the host's site, and adds their values. They replace what the manifest has given so far.
func (s *Set) addSite() (err error) {
	name := s.all[siteKey].Text
	if name == "" {
		return nil
	}
	sites, err := ReadSites(s.release)
	if err != nil {
		return report.BlameRelease(err)
	}
	if s.site, err = sites.Find(name); err != nil {
		return err
	}
	if s.site.IsEmpty() && len(sites.All) > 0 {
		if err := s.siteFault("", sites.Misplaced(name)); err != nil {
			return err
		}
		s.Findings = append(s.Findings, report.Infof("no-site-file", "the release has no file in sites/ for this host's SITE"))
	}
	for _, file := range slices.Backward(s.site.Values) {
		tier, err := ReadSiteValues(s.release, file, file)
		if err := s.siteFault(file, err); err != nil {
			return err
		}
		delete(tier, siteKey)
		s.dropDeclared(tier)
		s.add(fromSite, tier)
	}
	return nil
}

// dropDeclared forgets the defaults and the probes' results for the keys of a tier.
func (s *Set) dropDeclared(tier map[string]string) {
	for key := range tier {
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
		s.Elsewhere, s.all[siteKey] = true, Value{Text: site, Source: fromSite}
	}
	return func() {
		for key, v := range own {
			if _, ok := s.all[key]; !ok {
				s.all[key] = v
			}
		}
	}
}
