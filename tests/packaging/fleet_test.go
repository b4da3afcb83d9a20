package packaging

import (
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
