package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/release/lockfile"
	"holdfast/internal/testkit"
)

// vendor is a machine on which releases are locked and published, with a repository that stands for Debian's.
type vendor struct {
	*testing.T
	dir, program string
	repository   *testkit.Repository
}

func newVendor(t *testing.T, surfaces string) vendor {
	t.Parallel()
	v := vendor{t, t.TempDir(), testkit.Build(t, "holdfast/supervisor"), testkit.NewRepository(t)}
	v.repository.Add("bookworm", "base-files", "12.4", "Essential: yes")
	v.repository.Add("bookworm", "libssl", "3.0.1")
	v.repository.Add("bookworm", "web", "1.0", "Depends: libssl (>= 3), mta-a | mta-b", "Recommends: unused")
	v.repository.Add("bookworm", "mta-a", "1", "Conflicts: mta-b")
	v.repository.Add("bookworm", "mta-b", "1")
	v.repository.Add("bookworm", "unused", "1")
	v.repository.Add("bookworm-security", "unused", "2")
	v.write("site/manifest.yaml", "manifest_version: 1\nsurfaces:\n"+surfaces)
	return v
}

func (v vendor) write(name, text string) { testkit.WriteTree(v, v.dir, map[string]string{name: text}) }

// run runs holdfast, which must exit with a status and say some things.
func (v vendor) run(status int, args []string, says ...string) string {
	v.Helper()
	cmd := exec.Command(v.program, args...)
	cmd.Dir = v.dir
	cmd.Env = append(os.Environ(), "HOLDFAST_ROOT="+v.dir+"/root", "XDG_CACHE_HOME="+v.dir+"/cache")
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		v.Fatal(err)
	}
	if cmd.ProcessState.ExitCode() != status {
		v.Fatalf("%q: %v, not %d\n%s", args, err, status, out)
	}
	for _, text := range says {
		if !strings.Contains(string(out), text) {
			v.Fatalf("%q does not say %q:\n%s", args, text, out)
		}
	}
	return string(out)
}

// firstLock returns the arguments that make the lock from the repository.
func (v vendor) firstLock(more ...string) []string {
	args := []string{"lock", "site", "--for", "bookworm/arm64"}
	args = append(args, "--source", v.repository.Source("bookworm"), "--source", v.repository.Source("bookworm-security"))
	return append(args, more...)
}

func (v vendor) locks(want string) {
	v.Helper()
	l := testkit.Must(lockfile.Read(v.dir+"/site", lockfile.Platform{Suite: "bookworm", Arch: "arm64"}))
	var got []string
	for _, p := range lockfile.Files(l) {
		got = append(got, p.Name+"="+p.Version)
	}
	if strings.Join(got, " ") != want {
		v.Fatalf("the lock has %q, not %q", got, want)
	}
}

func TestALockIsMadeCheckedAndRenewed(t *testing.T) {
	v := newVendor(t, "- {id: web, kind: package, packages: [web]}\n")
	v.run(1, strings.Fields("lock site"), "has no lock to renew", "--for bookworm/amd64")
	v.write("fleet.txt", "\ufeff# the fleet\r\nmta-a\tinstall\r\nMTA-B:arm64 1.0\r\n\r\nunused deinstall\r\nlong-gone\r\nholdfast\r\n")
	v.run(3, v.firstLock("--check"), "site/locks/bookworm-arm64.lock is missing")
	v.run(0, v.firstLock("--installed", "fleet.txt"), "wrote site/locks/bookworm-arm64.lock: 5 packages", "not locked: long-gone")
	v.locks("base-files=12.4 libssl=3.0.1 mta-a=1 mta-b=1 web=1.0")
	v.run(0, strings.Fields("lint site --strict"))

	// Saved on Windows, it is the same lock.
	const file = "site/locks/bookworm-arm64.lock"
	text := string(testkit.Must(os.ReadFile(filepath.Join(v.dir, file))))
	v.write(file, "\ufeff"+strings.ReplaceAll(text, "\n", " \r\n\r\n"))
	v.run(0, strings.Fields("lock site --check"), "is up to date")

	// A point release has followed the fix of libssl.
	v.repository.Add("bookworm-security", "libssl", "3.0.2")
	v.repository.Add("bookworm", "libssl", "3.0.10")
	v.repository.Add("bookworm", "web", "1.1", "Depends: libssl, libnew")
	v.repository.Add("bookworm", "libnew", "1")
	before := testkit.Describe(t, v.dir+"/site")
	const changes = "add libnew 1\nupdate libssl 3.0.1 -> 3.0.10 (security)\nupdate web 1.0 -> 1.1\n"
	v.run(3, strings.Fields("lock site --check"), changes, "is out of date: 3 changes, with 1 security update")
	if testkit.Describe(t, v.dir+"/site") != before {
		t.Fatal("--check has changed the release")
	}
	v.run(0, strings.Fields("lock site --json"), `"security": true`, `"differs": true`)
	v.locks("base-files=12.4 libnew=1 libssl=3.0.10 mta-a=1 mta-b=1 web=1.1")

	v.write("site/manifest.yaml", "manifest_version: 1\nsurfaces: [{id: a, kind: package, packages: [web=1.0, nothing]}]")
	v.run(0, strings.Fields("lint site"), "lacks web=1.0, nothing")
	before = testkit.Describe(t, v.dir+"/site")
	v.run(1, strings.Fields("lock site"), "the release's packages", "nothing")
	v.write("empty.txt", "\n")
	v.run(1, strings.Fields("lock site --installed empty.txt"), "names no installed package")
	v.run(2, strings.Fields("lock site --for stable/amd64"), "codename")
	v.run(2, strings.Fields("lock site --for bookworm/x86_64"), "not one of Debian's architectures")
	if out := v.run(2, []string{"lock", "site", "--source", "deb http://me:secret@127.0.0.1/ a b"}, "auth.conf"); strings.Contains(out, "secret") {
		t.Errorf("the password is shown: %s", out)
	}
	if testkit.Describe(t, v.dir+"/site") != before {
		t.Fatal("a refusal has changed the release")
	}
	v.write("site/manifest.yaml", "manifest_version: 1\nsurfaces: []")
	v.run(0, []string{"lock", "site", "--source", v.repository.Source("bookworm")}, "add bookworm-security")
	v.run(0, strings.Fields("lock site --check"), "add bookworm-security")
	v.run(1, []string{"lock", "site", "--for", "trixie/arm64", "--source", v.repository.Source("bookworm")}, "base system of bookworm")
}

func TestALockHasWhatAnyHostOfTheReleaseNeeds(t *testing.T) {
	v := newVendor(t, `- {id: source, kind: render_from_state, template: vendor.list, syntax: jinja, out: /etc/apt/sources.list.d/vendor.list}
- {id: other, kind: render_from_state, content: "deb file:/nowhere trixie main", out: /etc/apt/sources.list.d/t.list, when: {exists: /t}}
- {id: app, kind: package, packages: [app], debs: [own.deb]}
- {id: tools, kind: package, for_each: tools, packages: ["{{ item }}"]}
- {id: old, kind: package, packages: [unused=1], when: {exists: /old}}
- {id: exotic, kind: package, packages: [only-elsewhere], when: {exists: /exotic}}
vars: {tools: []}
`)
	own := testkit.NewRepository(t)
	own.Add("bookworm-arm64", "app", "7")
	v.write("site/own.deb", string(testkit.Must(os.ReadFile(own.Add("none", "own", "1", "Depends: libssl")))))
	v.write("site/vendor.list", own.Source("{{ facts.os.codename }}-{{ facts.deb_arch }}"))
	v.write("site/sites/lisbon.yaml", "tools: [mta-b]\n")
	v.write("status", "Package: dpkg\nStatus: install ok installed\nArchitecture: amd64\n\n"+
		"Package: unused\nStatus: hold ok installed\nArchitecture: amd64\n\nPackage: own\nStatus: install ok installed\nArchitecture: all\n\n"+
		"Package: web\nStatus: deinstall ok config-files\nArchitecture: all\n")
	v.run(0, v.firstLock("--installed", "status"), "exotic is not locked", "not locked: dpkg\n")
	v.locks("app=7 base-files=12.4 libssl=3.0.1 mta-b=1 unused=2 unused=1")
}

func TestAFeedHoldsEachLockedPackageForAsLongAsAReleaseNamesIt(t *testing.T) {
	v := newVendor(t, "- {id: web, kind: package, packages: [libssl]}\n")
	release := func(status int, text string, says ...string) {
		t.Helper()
		v.run(status, strings.Fields("release "+text+" --key release.key"), says...)
	}
	holds := func(want int) []string {
		t.Helper()
		debs := testkit.Must(filepath.Glob(v.dir + "/feed/debs/*.deb"))
		if len(debs) != want {
			t.Fatalf("the feed holds %q, not %d packages", debs, want)
		}
		return debs
	}
	v.run(0, strings.Fields("release keygen --no-password"))
	release(1, "build site --version 0 --offline", "site has none")
	v.run(0, v.firstLock())
	release(0, "build site --version 1")
	release(0, "publish 1.tar.gz --feed feed", "locks 2 packages, of which 2 are new")
	release(0, "promote 1 --from stable --to kept --feed feed")

	fix := v.repository.Add("bookworm-security", "libssl", "3.0.2")
	v.run(0, strings.Fields("lock site"))
	release(0, "build site --version 2")
	testkit.Check(t, os.Rename(fix, fix+".away"))
	before := testkit.Describe(t, v.dir+"/feed")
	release(1, "publish 2.tar.gz --feed feed", "no source gives libssl 3.0.2", "renew the lock")
	if testkit.Describe(t, v.dir+"/feed") != before {
		t.Fatal("a publication that failed has changed the feed")
	}
	testkit.Check(t, os.Rename(fix+".away", fix))
	release(0, "publish 2.tar.gz --feed feed", "of which 1 are new")
	holds(3)

	// A bundle that carries its packages adds none to the feed.
	release(0, "build site --version 3 --offline")
	testkit.Shell(t, `cd "$1"; [ "$(tar -tf 3.tar.gz | grep -c '^release/locks/debs/.*deb$')" = 2 ]`, v.dir)
	release(0, "publish 3.tar.gz --feed feed --channel usb")

	// What the feed has needs no source and no cache.
	testkit.Check(t, os.RemoveAll(v.repository.Dir))
	testkit.Check(t, os.RemoveAll(v.dir+"/cache"))
	release(0, "prune --keep 1 --feed feed", "dropped 1")
	holds(3)
	release(0, "publish 2.tar.gz --feed feed --channel kept", "of which 0 are new")

	testkit.Shell(t, `for list in "$1"/feed/debs/*.list; do : >"$list"; done`, v.dir)
	release(0, "prune --keep 1 --feed feed", "no package is deleted")
	holds(3)
	release(0, "publish 2.tar.gz --feed feed")
	release(0, "prune --keep 1 --feed feed", "deleted debs/")
	testkit.Check(t, os.Remove(holds(2)[0]))
	release(1, "promote 2 --from stable --to late --feed feed", ".deb, of release 2, is missing")
}
