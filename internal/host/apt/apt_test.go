package apt

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/base/report"
	"holdfast/internal/host/apt/archive"
	"holdfast/internal/testkit"
)

// Packages are installed only on test hosts, by tests/integration. These tests cover what is read and decided.

func entry(name, status string, fields ...string) string {
	return fmt.Sprintf("Package: %s\nStatus: %s\n%sVersion: 1.0\n", name, status, strings.Join(append(fields, ""), "\n"))
}

func installed(name string, fields ...string) string {
	return entry(name, "install ok installed", append(fields, "Architecture: amd64")...)
}

func TestTheDatabaseIncludesTheLogOfAKilledDpkg(t *testing.T) {
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{
		"status": strings.Join([]string{
			installed("dpkg"), installed("torn"), entry("gone", "deinstall ok config-files", "Architecture: all"),
			installed("libx", "Description: a\n Version: 9"), entry("libx", "hold ok installed", "Architecture: i386"),
		}, "\n"),
		"updates/0000":  entry("torn", "install reinstreq half-installed", "Architecture: amd64"),
		"updates/tmp.i": "#padding\n",
	})
	s, err := readStatus(dir)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%v %v %q %q %q", s.interrupted, s.broken(), s.version("gone"), s.version(s.canonical("libx:amd64")), s.packages["libx:i386"].selection)
	if want := `true [torn] "" "1.0" "hold"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if _, err := readStatus(t.TempDir()); err == nil || report.ReleaseAtFault(err) {
		t.Errorf("a host without dpkg gave %v", err)
	}
}

func TestOnlyWhatNothingElseNeedsIsUnneeded(t *testing.T) {
	g := parseStatus(strings.Join([]string{
		installed("dpkg"), installed("app", "Depends: own (>= 1), shared, ring-a, mailer"), installed("own"), installed("shared", "Pre-Depends: deep"), installed("deep"),
		installed("ring-a", "Depends: ring-b"), installed("ring-b", "Depends: ring-a"), installed("mailer", "Provides: mta"),
		installed("hosts", "Depends: shared:any, own | dpkg, absent | mta"),
	}, "\n")).graph()
	if got, want := g.unneeded(g.below("app")), []string{"app", "own", "ring-a", "ring-b"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnAlternativeIsNeededOnlyIfNoOtherHasTheVersion(t *testing.T) {
	g := parseStatus(strings.Join([]string{
		installed("dpkg"), installed("info"), installed("newer"), installed("shim"), installed("mailer", "Provides: mta (= 2)"),
		installed("hosts", "Depends: dpkg (>= 0.9) | info, dpkg (>> 1.0) | newer, mta (>= 2) | shim"),
	}, "\n")).graph()
	if got := g.unneeded(map[string]bool{"info": true, "newer": true, "shim": true}); !slices.Equal(got, []string{"info", "shim"}) {
		t.Errorf("got %q", got)
	}
}

func TestVersionsAreOrderedAsDpkgOrdersThem(t *testing.T) {
	testkit.Need(t, "dpkg")
	versions := strings.Fields("1 1.0 0:1.00 1.0-0 1.0~rc1 1.0~~ 1.0a 1.0+b1 1.0-1 1.0-1~deb12u1 1.0-1-2 1.10 1.9 1:0.1 1.0.")
	for _, a := range versions {
		for _, b := range versions {
			want := exec.Command("dpkg", "--compare-versions", a, "<<", b).Run() == nil
			if got := (relation{operator: "<<", version: b}).accepts(a); got != want {
				t.Errorf("%s << %s is %v", a, b, got)
			}
		}
	}
}

func TestAptsPlanIsRead(t *testing.T) {
	s := parseStatus(installed("dpkg"))
	plan, err := archive.ParsePlan(`Reading package lists...
Remv telnet [0.17] [other:amd64 ]
Inst nginx [1.22.0-1] (1.22.1-9 Debian:12.5/stable, Debian-Security:12/stable-security [amd64]) [nginx-light:amd64 ]
Inst libc6:i386 (1:2.36-9 local-deb [i386])
Conf nginx (1.22.1-9 Debian:12.5/stable [amd64])
`)
	got := s.movesOf(plan)
	want := []Move{{Name: "telnet"}, {Name: "nginx", New: State{Version: "1.22.1-9", Arch: "amd64"}}, {Name: "libc6:i386", New: State{Version: "1:2.36-9", Arch: "i386"}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestADebIsIdentifiedByItsControlFileAndMustBeWhole(t *testing.T) {
	testkit.Need(t, "dpkg-deb")
	dir := t.TempDir()
	ids := map[string]bool{}
	for _, version := range []string{"1.0", "1.1"} {
		testkit.WriteTree(t, dir, map[string]string{"tree/DEBIAN/control": "Package: demo\nArchitecture: all\nVersion: " + version + "\n", "tree/file": "text"})
		testkit.Shell(t, `cd "$1"; chmod -R 755 tree; dpkg-deb -Zgzip --build tree a.deb`, dir)
		id, err := Identify(filepath.Join(dir, "a.deb"))
		if err != nil || ids[id] {
			t.Fatalf("version %s: %q, %v", version, id, err)
		}
		ids[id] = true
	}
	whole, _ := os.ReadFile(filepath.Join(dir, "a.deb"))
	for size := range len(whole) - 1 { // the last byte may be padding
		testkit.WriteTree(t, dir, map[string]string{"cut.deb": string(whole[:size])})
		if _, err := Identify(filepath.Join(dir, "cut.deb")); !report.ReleaseAtFault(err) {
			t.Fatalf("cut to %d of %d bytes: %v", size, len(whole), err)
		}
	}
}

func FuzzAWantIsNeverAnOptionOrAPath(f *testing.F) {
	for _, seed := range []string{"g++", "libc6:i386=1:2.36-9+deb12u1~x", "--purge", "a/b", "nginx-", "nginx=", "ab=1 -y"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		w, err := ParseWant(text)
		if name, absent := nameIn(text); err == nil && (w.String() != text || name != w.Name || absent || text[0] == '-' || strings.ContainsAny(text, "/ \n\x00*?")) {
			t.Errorf("%q was taken for %+v", text, w)
		}
	})
}
