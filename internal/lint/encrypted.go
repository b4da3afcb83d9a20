package lint

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/report"
	"holdfast/internal/secret"
)

// encrypted checks the files of the encrypted values, as far as that can be done without an identity.
func (l *linter) encrypted(files []string) {
	for _, key := range slices.Sorted(maps.Keys(l.Manifest.Values)) {
		v := l.Manifest.Values[key]
		if v.Encrypted == "" {
			continue
		}
		l.field(nil, v.Line, strings.NewReplacer("{{SITE}}", "", "{{ SITE }}", "").Replace(v.Encrypted)) // SITE needs no declaring
		names := matching(files, path.Clean(v.Encrypted))
		for _, name := range names {
			data, err := l.ReadFile(name, secret.FileLimit)
			if err == nil {
				err = secret.Check(l.path(name), data)
			}
			l.add(nil, report.Error, "encrypted", err)
		}
		if severity := report.Error; len(names) == 0 {
			if strings.Contains(v.Encrypted, "{{") {
				severity = report.Warning
			}
			l.add(nil, severity, "file", report.Hint(l.errorAt(v.Line, "%s: %s is not in the release", key, v.Encrypted), "write it with: holdfast secret set %s", report.Quote(l.path(v.Encrypted))))
		}
	}
	l.stale(files)
}

// matching returns those of the sorted files that a path with placeholders can stand for.
func matching(files []string, name string) []string {
	if i, found := slices.BinarySearch(files, name); found {
		return files[i : i+1]
	}
	pattern, err := regexp.Compile("^" + regexp.MustCompile(`\\\{\\\{.*?\\\}\\\}`).ReplaceAllLiteralString(regexp.QuoteMeta(name), `[^/]*`) + "$")
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool { return err != nil || !pattern.MatchString(file) })
}

// stale finds the files that a host which was removed can still open, and one that was added cannot.
func (l *linter) stale(files []string) {
	for _, name := range files {
		if path.Ext(name) != ".age" {
			continue
		}
		if data, err := l.ReadFile(name, secret.FileLimit); err == nil && secret.IsStale(l.path(name), data) {
			err := fmt.Errorf("%s is encrypted to other recipients than its %s now lists", l.path(name), secret.RecipientsName)
			l.refuse("stale-recipients", report.Hint(err, "run: holdfast secret rekey %s --identity FILE", report.Quote(l.dir)))
		}
	}
}
