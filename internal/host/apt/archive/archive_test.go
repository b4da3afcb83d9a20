package archive

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

func open(t *testing.T, c Config) *Apt {
	t.Helper()
	c.Dir = t.TempDir()
	a, err := Open(t.Context(), c)
	testkit.Check(t, err)
	t.Cleanup(a.Close)
	return a
}

func listed(packages []Package) string {
	var names []string
	for _, p := range packages {
		names = append(names, p.Name+"="+p.Version)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestPackagesAreResolvedForAnotherMachine(t *testing.T) {
	r := testkit.NewRepository(t)
	r.Add("old", "lib", "1", "Architecture: arm64", "Priority: required")
	r.Add("old", "app", "1", "Architecture: arm64", "Depends: lib (= 1)", "Recommends: extra")
	r.Add("old", "extra", "0:1")
	r.Add("old", "g++", "1")
	r.Add("old-security", "lib", "2", "Architecture: arm64")
	r.Add("old-security", "app", "2", "Architecture: arm64", "Depends: lib (>= 1)")
	own := testkit.NewRepository(t).Add("any", "own", "1", "Depends: extra")
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{
		"status": "Package: lib\nStatus: install ok installed\nArchitecture: arm64\nVersion: 1\n",
	})
	files := map[string][]byte{"/etc/apt/sources.list.d/more.list": []byte(r.Source("old-security"))}
	a := open(t, Config{Arch: "arm64", Sources: []string{r.Source("old")}, Files: files})
	for want, request := range map[string]Request{
		"app=2 g++=1 lib=2": {Install: []string{"app", "g++"}, Remove: []string{"extra", "unknown"}},
		"app=1 lib=1":       {Install: []string{"app=1"}},
		"app=2":             {Install: []string{"app"}, Status: filepath.Join(dir, "status")},
		"extra=0:1":         {Install: []string{own, "extra=1"}},
	} {
		if got, err := a.Resolve(t.Context(), request); listed(got) != want || err != nil {
			t.Errorf("%v gave %q and %v, not %q", request, listed(got), err, want)
		}
	}
	for _, missing := range []string{"unknown", "app=3", "ap."} {
		if _, err := a.Resolve(t.Context(), Request{Install: []string{missing}}); !errors.Is(err, ErrUnresolved) {
			t.Errorf("%s gave %v", missing, err)
		}
	}
	if got := a.Base(); !slices.Equal(got, []string{"lib"}) {
		t.Errorf("the base system is %q", got)
	}
}

func TestOnlyAPackageWithTheRightHashReachesTheCache(t *testing.T) {
	r := testkit.NewRepository(t)
	r.Add("stable", "sound", "1:1+b1~x")
	swapped := r.Add("stable", "swapped", "1")
	gone := r.Add("stable", "gone", "1")
	a := open(t, Config{Arch: "amd64", Sources: []string{r.Source("stable")}})
	packages := testkit.Must(a.Resolve(t.Context(), Request{Install: []string{"sound", "swapped", "gone"}}))
	content := testkit.Must(os.ReadFile(swapped))
	content[len(content)-5]++
	testkit.Check(t, os.WriteFile(swapped, content, 0o644))
	testkit.Check(t, os.Remove(gone))

	cache := Cache(t.TempDir())
	testkit.WantError(t, cache.Fetch(t.Context(), packages), "no source gives gone 1, swapped 1 with the right hash")
	sound := a.Versions("sound")
	if entries := testkit.Must(os.ReadDir(string(cache))); len(entries) != 1 || !entries[0].Type().IsRegular() {
		t.Fatalf("the cache holds %v", entries)
	}
	testkit.Check(t, os.WriteFile(cache.Path(sound[0].SHA256), []byte("damaged"), 0o644))
	testkit.Check(t, cache.Fetch(t.Context(), sound))
	testkit.Check(t, os.RemoveAll(r.Dir))
	testkit.Check(t, cache.Fetch(t.Context(), sound))
}

func TestThisMachinesMirrorsAreFoundAndItsHooksAreNotRun(t *testing.T) {
	r := testkit.NewRepository(t)
	for _, suite := range []string{"old", "old-security", "old-backports"} {
		r.Add(suite, "app", "1")
	}
	root := t.TempDir()
	settings := "Dir \"" + root + "\";\nAcquire::AllowInsecureRepositories \"true\";\n" +
		"APT::Update::Pre-Invoke { \"touch " + root + "/hook\"; };\n"
	testkit.WriteTree(t, root, map[string]string{
		"apt.conf":             settings,
		"etc/apt/sources.list": r.Source("old") + "\n" + r.Source("old-security") + "\n" + r.Source("old-backports"),
	})
	t.Setenv("APT_CONFIG", filepath.Join(root, "apt.conf"))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	before := testkit.Describe(t, root)
	got, err := Mirrors(t.Context(), "new")
	want := []string{"deb file:" + r.Dir + "/ new main", "deb file:" + r.Dir + "/ new-security main"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v", got, err)
	}
	if after := testkit.Describe(t, root); after != before {
		t.Errorf("this machine's apt was\n%s\nand is\n%s", before, after)
	}
	_, err = Open(t.Context(), Config{Dir: t.TempDir(), Arch: "amd64", Sources: got})
	testkit.WantError(t, err, "apt cannot read the lists")
}
