//go:build integration

package integration

import (
	"testing"

	"holdfast/internal/testkit"
)

// bootReleased installs the released package, and leaves release A known-good.
func bootReleased(t *testing.T) nginxSite {
	t.Helper()
	s := nginxSite{Boot(t)}
	s.Settle(0)
	s.Copy(testkit.ReleasedDeb(t), "/root/released.deb")
	s.Must(`dpkg --force-unsafe-io -i /root/released.deb`)
	s.Wait(`test -s /var/lib/holdfast/known-good`)
	s.upgrade("A")
	return s
}

func TestAReleasedHostUpgradesRollsBackAndComesForward(t *testing.T) {
	t.Parallel()
	s := bootReleased(t)
	load := s.load()
	repairs := func() {
		t.Helper()
		s.Must(`echo >>/etc/nginx/conf.d/site.conf '# by hand'`)
		s.Wait(`! grep 'by hand' /etc/nginx/conf.d/site.conf`)
	}
	s.Dpkg(PackageVersion)
	upgraded := s.runsProgram(PackageVersion)
	repairs()

	wantText(t, s.Must(`holdfast-rollback`), "A serves")
	if back := s.runsProgram(testkit.ReleasedVersion); back != "A" {
		t.Fatalf("the host went back to %s", back)
	}
	repairs()

	s.Must(`holdfast retry "$1"`, upgraded)
	s.runsProgram(PackageVersion)
	s.upgrade("B")

	// The package itself can go back too, with the launcher and the script.
	s.Must(`dpkg --force-unsafe-io -i /root/released.deb`)
	s.runsProgram(testkit.ReleasedVersion)
	s.serves("B")
	s.Dpkg(PackageVersion)
	s.runsProgram(PackageVersion)
	repairs()
	s.Must(`holdfast check; test -z "$(ls /var/lib/holdfast/failed)"`)
	if requests, failures := load.take(t); len(failures) > 0 {
		t.Errorf("of %d requests, these failed: %v", requests, failures)
	}
}
