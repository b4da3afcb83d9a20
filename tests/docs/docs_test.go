// Package docs holds the manual to the repository.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/release/manifest"
	"holdfast/internal/testkit"
)

// read returns the files that match any of the patterns, by path.
func read(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(testkit.Source(pattern))
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			files[path] = string(data)
		}
	}
	return files
}

// each visits the first group of every match in the manual.
func each(t *testing.T, pattern string, visit func(page, text string)) {
	found := 0
	for page, text := range read(t, "*.md", "docs/*.md") {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found++
			visit(page, match[1])
		}
	}
	if found == 0 {
		t.Errorf("nothing matches %s", pattern)
	}
}

func TestEveryLinkLeadsSomewhereAndEveryPageIsInTheReadme(t *testing.T) {
	pages := read(t, "*.md", "docs/*.md")
	listed := []string{testkit.Source("README.md")}
	each(t, `\]\(([^):]+)\)`, func(page, link string) {
		name, anchor, _ := strings.Cut(link, "#")
		target := page
		if name != "" {
			target = filepath.Join(filepath.Dir(page), name)
		}
		heading := regexp.MustCompile(`(?mi)^#+ ` + strings.ReplaceAll(regexp.QuoteMeta(anchor), "-", ",?[ -]") + `$`)
		if _, err := os.Stat(target); err != nil || anchor != "" && !heading.MatchString(pages[target]) {
			t.Errorf("%s: %s leads nowhere", page, link)
		}
		if page == listed[0] {
			listed = append(listed, target)
		}
	})
	for page := range pages {
		if !slices.Contains(listed, page) {
			t.Errorf("the README does not link to %s", page)
		}
	}
}

func TestEveryTestThatIsNamedExists(t *testing.T) {
	var source strings.Builder
	for _, text := range read(t, "*/*_test.go", "*/*/*_test.go", "*/*/*/*_test.go") {
		source.WriteString(text)
	}
	each(t, "`(Test[A-Z]\\w+)`", func(page, name string) {
		if !strings.Contains(source.String(), "\nfunc "+name+"(") {
			t.Errorf("%s: there is no %s", page, name)
		}
	})
}

func TestEveryManifestShownIsSound(t *testing.T) {
	check := func(page, text string) {
		if _, findings := manifest.Parse(page, []byte(text)); len(findings) > 0 {
			t.Error(findings)
		}
	}
	each(t, "(?s)```yaml\n(manifest_version:.*?)```", check)
	each(t, "(?s)```yaml\n(values:.*?)```", func(page, text string) { check(page, "manifest_version: 1\n"+text) })
	each(t, "(?s)```yaml\n( *- \\{id:.*?) *```", func(page, text string) { check(page, "manifest_version: 1\nsurfaces:\n"+text) })
}
