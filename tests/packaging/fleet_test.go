package packaging

import (
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func TestFleetPackageIsCleanUnderLintian(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "make", "dpkg-deb", "lintian")
	deb := testkit.FleetDeb(t, version)
	if out := sh(t, `lintian --allow-root --fail-on error,warning "$1"`, deb); strings.Contains(out, "holdfast-fleet:") {
		t.Error(out)
	}
	if got := sh(t, `test -s "$1/usr/share/man/man1/holdfast-fleet-serve.1.gz"; "$1/usr/bin/holdfast-fleet" --version`, unpack(t, deb)); got != "holdfast-fleet version "+version {
		t.Errorf("the program calls itself %q", got)
	}
}

func TestFleetDemo(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "make")
	tmp := t.TempDir()
	out := sh(t, `TMPDIR="$2" make -s demo-fleet BIN="$1"`, t.TempDir(), tmp)
	for _, want := range []string{"Every step happened as told", "Watch it at http://127.0.0.1:", "Log in with the token hft_"} {
		if !strings.Contains(out, want) {
			t.Fatalf("it does not say %q:\n%s", want, out)
		}
	}
	if left, _ := os.ReadDir(tmp); len(left) > 0 {
		t.Errorf("the demo left %v behind", left)
	}
}
