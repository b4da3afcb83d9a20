package docs

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/release/manifest"
	"holdfast/internal/testkit"
)

func TestTheTableOfKindsGivesEachItsFields(t *testing.T) {
	_, table, _ := strings.Cut(read(t, "docs/manifest.md")[testkit.Source("docs/manifest.md")], "\n## Kinds\n")
	table, _, _ = strings.Cut(table, "\n## ")
	rows := regexp.MustCompile("(?m)^\\| `(\\w+)` \\|.*\\| (.*) \\|$").FindAllStringSubmatch(table, -1)
	if len(rows) != len(manifest.Kinds) {
		t.Errorf("the table has %d kinds, and the program %d", len(rows), len(manifest.Kinds))
	}
	for _, kind := range manifest.Kinds {
		var listed []string
		if i := slices.IndexFunc(rows, func(row []string) bool { return row[1] == kind.Name }); i >= 0 {
			listed = strings.Split(strings.ReplaceAll(rows[i][2], "`", ""), ", ")
		}
		if want := kind.OwnFields(); !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s: the manual lists %q, want %q", kind.Name, listed, want)
		}
	}
}
