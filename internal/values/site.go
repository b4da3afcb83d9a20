package values

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/durable"
	"holdfast/internal/envfile"
	"holdfast/internal/report"
)

const siteKey = "SITE"

// SiteFiles returns the release paths of a site's values and of its variables. Either is empty if the release has none.
func SiteFiles(releaseDir, site string) (values, vars string, err error) {
	if strings.ContainsAny(site, "/\x00") {
		return "", "", report.Hint(errors.New("SITE must be a plain name, with no slash"), "set it with: holdfast set SITE=NAME")
	}
	files, _ := os.ReadDir(filepath.Join(releaseDir, "sites")) // most releases have none
	find := func(suffix string) string {
		if name, ok := spelledIn(files, site+suffix); ok {
			return "sites/" + name
		}
		return ""
	}
	values, vars = find(".env"), find(".yaml")
	if short := find(".yml"); vars == "" {
		vars = short
	} else if short != "" {
		err = report.BlameRelease(report.Hint(fmt.Errorf("the release has both %s and %s", vars, short), "keep one of them"))
	}
	return values, vars, err
}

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

func (s *Set) addSite() (err error) {
	site, name := s.all[siteKey].Text, ""
	if site == "" {
		return nil
	}
	if name, s.siteVars, err = SiteFiles(s.release.Dir, site); err != nil {
		return err
	} else if name == "" {
		if others, _ := os.ReadDir(filepath.Join(s.release.Dir, "sites")); len(others) > 0 && s.siteVars == "" {
			s.Findings = append(s.Findings, report.Infof("no-site-file", "the release has no file in sites/ for this host's SITE"))
		}
		return nil
	}
	data, err := durable.ReadFile(filepath.Join(s.release.Dir, name), envfile.SizeLimit)
	if err != nil {
		return report.BlameRelease(err)
	}
	tier, err := envfile.Parse(name, data)
	s.add(fromSite, tier)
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
