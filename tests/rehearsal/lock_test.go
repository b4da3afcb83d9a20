//go:build linux

package rehearsal

import (
	"os"
	"testing"

	"holdfast/internal/testkit"
)

// Debian has none of these packages, so a rehearsal that turned to its mirrors would fail.
func TestALockedReleaseIsRehearsedWithNoMirror(t *testing.T) {
	const manifest = "surfaces: [{id: p, kind: package, packages: [locked-app]}]\n"
	checks := func(version string) string {
		return "health: {checks: [{id: v" + version + ", command: 'grep -qx " + version + " /usr/share/locked-lib/version'}]}\n"
	}
	v := newVendor(t, map[string]string{"old/manifest.yaml": manifest + checks("1"), "new/manifest.yaml": manifest + checks("2")})
	repository := testkit.NewRepository(t)
	lock := func(name string) {
		v.shell(`export XDG_CACHE_HOME=$PWD/cache
			holdfast lock ` + name + ` --for "bookworm/$(dpkg --print-architecture)" --source '` + repository.Source("bookworm") + `'`)
	}
	repository.Add("bookworm", "locked-lib", "1")
	repository.Add("bookworm", "locked-app", "1", "Depends: locked-lib")
	lock("old")
	repository.Add("bookworm", "locked-lib", "2")
	lock("new")
	// The earlier release comes as a bundle that carries its packages. For the other, the lists are gone.
	v.shell(`export XDG_CACHE_HOME=$PWD/cache; holdfast release keygen --no-password
		holdfast release build old --version 1 --key release.key --offline`)
	testkit.Check(t, os.RemoveAll(repository.Dir+"/dists"))
	v.rehearse(nil, "new", "--from", "1.tar.gz", "--base", "bookworm")
}
