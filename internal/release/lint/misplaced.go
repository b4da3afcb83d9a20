package lint

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release/manifest"
	"holdfast/internal/release/values"
)

// siteName refuses a site whose name has taken in a part of a file's name, as sites/lisbon.vars.yml has.
func (l *linter) siteName(site values.Site) {
	endings := []string{".d", ".vars", ".values", ".env", ".yaml", ".yml", ".json"}
	meant := strings.TrimSpace(site.Name)
	if ending := path.Ext(meant); slices.Contains(endings, strings.ToLower(ending)) {
		meant = strings.TrimSuffix(meant, ending)
	}
	if meant == site.Name {
		return
	}
	file := slices.Concat(site.Values, site.Vars)[0]
	err := fmt.Errorf("%s is only for hosts whose SITE is %q", l.path(file), site.Name)
	l.refuse("site", report.Hint(err, "move it to sites/%s/%s", meant, path.Base(file)))
}

// sitesElsewhere refuses settings in a directory that seems to be meant for sites/, in a release that has none.
func (l *linter) sitesElsewhere() {
	entries, _ := os.ReadDir(l.Dir) // the walk of the whole release reports an error
	for _, entry := range entries {
		dir := entry.Name()
		similar := slices.Contains([]string{"site", "sites", "group_vars", "host_vars"}, strings.ToLower(dir))
		if !similar || dir == "sites" || !entry.IsDir() || l.usesDirectory(dir) {
			continue
		}
		files, _ := l.Files(dir)
		for _, file := range files {
			if looksMisnamed(file) && l.holdsSettings(file) {
				err := fmt.Errorf("%s is not read", l.path(file))
				l.refuse("site", report.Hint(err, "move it into sites/, or out of the release"))
			}
		}
	}
}

// usesDirectory reports whether a surface names something in a directory of the release.
func (l *linter) usesDirectory(dir string) bool {
	return slices.ContainsFunc(l.Manifest.Surfaces, func(s *manifest.Surface) bool {
		return strings.HasPrefix(s.Template, dir+"/") || strings.HasPrefix(s.Synced().Source, dir+"/")
	})
}
