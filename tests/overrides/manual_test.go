package overrides_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// TestManualKeepsALocalChangeThroughAnUpgrade runs the page's transcripts. Each
// line that the page shows must be printed, in that order.
func TestManualKeepsALocalChangeThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "git")
	page, err := os.ReadFile(testkit.Source("docs", "overrides.md"))
	must(t, err)
	home, program := t.TempDir(), testkit.Build(t, "holdfast/supervisor")
	run := func(command string) []string {
		// The host is under a root, where no nginx runs.
		command = strings.Replace(command, "holdfast converge", "holdfast converge --no-actions", 1)
		if !strings.Contains(command, "holdfast") {
			command = strings.ReplaceAll(command, " /etc/", " root/etc/")
		}
		out := sh(t, home, `unset VISUAL; export PATH="$1:$PATH" HOLDFAST_ROOT="$PWD/root"; echo .; `+command, filepath.Dir(program))
		return strings.Split(out, "\n")
	}
	sh(t, home, `cp -r "$1" site`, testkit.Source("examples", "nginx"))
	run(`holdfast deliver site --version 1 --program "$1/holdfast"; holdfast converge`)

	blocks := strings.Split(string(page), "```console\n")[1:]
	if len(blocks) == 0 {
		t.Fatal("the page has no transcript")
	}
	for _, block := range blocks {
		block, _, _ = strings.Cut(block, "\n```")
		var printed []string
		for line := range strings.SplitSeq(block, "\n") {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				printed = run(command)
			} else if at := slices.Index(printed, line); at >= 0 {
				printed = printed[at+1:]
			} else {
				t.Fatalf("the page shows %q, but what was left of the output is:\n%s", line, strings.Join(printed, "\n"))
			}
		}
	}
}
