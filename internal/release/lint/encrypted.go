package lint

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/base/report"
	"holdfast/internal/release/secret"
)

// encrypted checks the files of the encrypted values, as far as that can be done without an identity.
func (l *linter) encrypted(files []string) {
	withoutSite := strings.NewReplacer("{{SITE}}", "", "{{ SITE }}", "") // SITE needs no declaring
	for _, key := range slices.Sorted(maps.Keys(l.Manifest.Values)) {
		v := l.Manifest.Values[key]
		if v.Encrypted == "" {
			continue
		}
		l.field(nil, v.Line, withoutSite.Replace(v.Encrypted))
		names := matching(files, path.Clean(v.Encrypted))
		for _, name := range names {
			data, err := l.ReadFile(name, secret.FileLimit)
			if err == nil {
				err = secret.Check(l.path(name), data)
			}
			l.add(nil, report.Error, "encrypted", err)
		}
		if len(names) > 0 {
			continue
		}
		severity := report.Error
		if strings.Contains(v.Encrypted, "{{") {
			severity = report.Warning
		}
		err := l.errorAt(v.Line, "%s: %s is not in the release", key, v.Encrypted)
		err = report.Hint(err, "write it with: holdfast secret set %s", report.Quote(l.path(v.Encrypted)))
		l.add(nil, severity, "file", err)
	}
	l.stale(files)
}

// matching returns those of the sorted files that a path with placeholders can stand for.
func matching(files []string, name string) []string {
	if _, found := slices.BinarySearch(files, name); found {
		return []string{name}
	}
	quotedPlaceholder := regexp.MustCompile(`\\\{\\\{.*?\\\}\\\}`)
	expression := quotedPlaceholder.ReplaceAllLiteralString(regexp.QuoteMeta(name), `[^/]*`)
	pattern, err := regexp.Compile("^" + expression + "$")
	if err != nil {
		return nil
	}
	var matches []string
	for _, file := range files {
		if pattern.MatchString(file) {
			matches = append(matches, file)
		}
	}
	return matches
}

// stale finds the files that a host which was removed can still open, and one that was added cannot.
func (l *linter) stale(files []string) {
	for _, name := range files {
		if path.Ext(name) != ".age" {
			continue
		}
		data, err := l.ReadFile(name, secret.FileLimit)
		if err != nil || !secret.IsStale(l.path(name), data) {
			continue
		}
		const format = "%s is encrypted to other recipients than its %s now lists"
		err = fmt.Errorf(format, l.path(name), secret.RecipientsName)
		err = report.Hint(err, "run: holdfast secret rekey %s --identity FILE", report.Quote(l.dir))
		l.refuse("stale-recipients", err)
	}
}
