package lint

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
)

// sites reads the files in sites/, and refuses settings there that no host would use.
func (l *linter) sites() {
	sites, _ := values.ReadSites(l.Release) // the walk of the whole release reports an error
	for _, site := range sites.All {
		l.declared["SITE"] = true
		for _, file := range site.Values {
			keys, err := values.ReadSiteValues(l.Release, file, l.path(file))
			l.siteFault(file, err)
			for key := range keys {
				l.declared[key] = true
			}
		}
	}
	for _, site := range sites.All {
		l.siteVariables(site)
		l.siteName(site)
		if site.Name == "all" {
			file := slices.Concat(site.Values, site.Vars)[0]
			err := fmt.Errorf("%s is only for hosts whose SITE is all", l.path(file))
			l.refuse("site", report.Hint(err, "put what is for every site under the manifest's vars and values"))
		}
	}
	if len(sites.All) == 0 {
		l.sitesElsewhere()
	}
	for _, file := range sites.Unread {
		if looksMisnamed(file) && l.holdsSettings(file) {
			err := fmt.Errorf("%s has a suffix that holdfast does not read", l.path(file))
			const next = "end its name in .env for values or .yaml for variables, or move it out of sites/"
			l.refuse("site", report.Hint(err, next))
		}
	}
}

// looksMisnamed leaves out what is plainly something else, such as a site's key or a template to include.
func looksMisnamed(file string) bool {
	other := []string{".age", ".j2", ".jinja", ".tpl", ".md", ".sh", ".example", ".sample", ".bak", ".orig"}
	return !slices.Contains(other, strings.ToLower(path.Ext(file)))
}

// holdsSettings reports whether a file sets a value or a variable that the manifest has too.
func (l *linter) holdsSettings(file string) bool {
	keys, _ := values.ReadSiteValues(l.Release, file, file)
	read, _ := values.ReadSiteVars(l.Release, file, file)
	names := slices.AppendSeq(slices.Collect(maps.Keys(keys)), maps.Keys(read.Vars))
	return slices.ContainsFunc(names, func(name string) bool {
		return l.declared[name] || l.Manifest.Vars[name].Value != nil
	})
}

func (l *linter) siteVariables(site values.Site) {
	// A release that has no use for variables may keep YAML in sites/ for another purpose.
	if !l.Manifest.UsesVariables() {
		for _, file := range site.Vars {
			if l.holdsSettings(file) {
				const format = "%s is not read, since only Jinja templates and for_each use variables"
				err := fmt.Errorf(format, l.path(file))
				l.refuse("site", report.Hint(err, "write values as KEY=VALUE lines in sites/%s.env", site.Name))
			}
		}
		return
	}
	l.add(nil, report.Error, "site", site.Check())
	all := manifest.Vars{}
	for _, file := range site.Vars {
		read, err := values.ReadSiteVars(l.Release, file, l.path(file))
		l.siteFault(file, err)
		l.respelled = append(l.respelled, read.Respelled...)
		for _, name := range slices.Sorted(maps.Keys(read.Vars)) {
			l.siteVariable(site, file, read.Vars[name], name, all[name])
		}
		maps.Copy(all, read.Vars)
	}
	l.siteVars = append(l.siteVars, all)
}

// siteVariable refuses a variable that something else always hides.
func (l *linter) siteVariable(site values.Site, file string, v manifest.Var, name string, earlier manifest.Var) {
	if value := l.Manifest.Values[name]; value.Default != nil || value.Probe != "" {
		err := fmt.Errorf("%s: the variable %s is never used, since the value of that name comes first", v.Where, name)
		l.refuse("site", report.Hint(err, "set the value in sites/%s.env", site.Name))
	}
	// In a directory, a later file may replace a variable, as in Ansible.
	if earlier.Value != nil && path.Dir(file) == "sites" {
		err := fmt.Errorf("%s: the variable %s is never used, since %s has it too", earlier.Where, name, v.Where)
		l.refuse("site", report.Hint(err, "keep one of them"))
	}
}

func (l *linter) siteFault(file string, err error) {
	if values.IsPlainSiteFile(file) {
		l.add(nil, report.Error, "site", err)
	} else {
		l.refuse("site", err)
	}
}
