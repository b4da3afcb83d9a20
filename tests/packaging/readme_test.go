package packaging

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

// TestTheReadmesMakeCommands runs each as the page has it, with the results in temporary directories.
func TestTheReadmesMakeCommands(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "make")
	commands, _ := testkit.ReadmeCommands(t)
	for _, command := range commands {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			if command == "make test" { // it cannot run itself
				sh(t, `grep -Fx "$1" .ci/run`, command)
				return
			}
			tmp, dist := t.TempDir(), t.TempDir()
			out := sh(t, `export TMPDIR="$1" BIN="$2" DIST="$3"; `+command, tmp, t.TempDir(), dist)
			if left, _ := os.ReadDir(tmp); len(left) > 0 {
				t.Errorf("it left %v behind", left)
			}
			switch command {
			case "make demo":
				printsInOrder(t, out, append(testkit.ReadmeBlocks(t, "text"), "Every step happened as told."))
			case "make demo-fleet":
				printsInOrder(t, out, []string{"Watch it at http://127.0.0.1:", "Log in with the token hft_", "Every step happened as told"})
			case "make deb":
				for _, name := range []string{"holdfast", "holdfast-fleet"} {
					if debs, _ := filepath.Glob(dist + "/" + name + "_*_*.deb"); len(debs) != 1 {
						t.Errorf("want one package of %s, found %q", name, debs)
					}
				}
			}
		})
	}
}

// printsInOrder fails unless out has each of the texts after the one before, whatever the ports.
func printsInOrder(t *testing.T, out string, texts []string) {
	t.Helper()
	port := regexp.MustCompile(`127\.0\.0\.1:\d*`)
	rest := port.ReplaceAllString(out, "ADDRESS")
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, port.ReplaceAllString(text, "ADDRESS")); !found {
			t.Fatalf("it does not go on to say %q:\n%s", text, out)
		}
	}
}
