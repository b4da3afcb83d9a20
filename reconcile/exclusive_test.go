package reconcile_test

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

const exclusiveTree = "surfaces:\n  - {id: app, kind: sync_verified, source: app/, out: /opt/app/, exclusive: true}\n"

// listing names all that is below /opt, with a slash after each directory, and the content of each file.
func listing(t *testing.T, root string) []string {
	t.Helper()
	var names []string
	err := filepath.WalkDir(root+"/opt", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path, root+"/opt")
		if entry.IsDir() {
			name += "/"
		} else if entry.Type().IsRegular() {
			name += "=" + testkit.ReadTree(t, filepath.Dir(path))[entry.Name()]
		}
		names = append(names, name)
		return nil
	})
	testkit.Check(t, err)
	return names
}

func wantListing(t *testing.T, root string, want []string) {
	t.Helper()
	if got := listing(t, root); !slices.Equal(got, want) {
		t.Fatalf("the host has\n%q, want\n%q", got, want)
	}
}

func wantSaved(t *testing.T, root string, contents ...string) {
	t.Helper()
	saved := slices.Collect(maps.Values(testkit.ReadTree(t, root+"/var/lib/holdfast/saved")))
	for _, content := range contents {
		if !slices.Contains(saved, content) {
			t.Fatalf("%q is lost", content)
		}
	}
}

func wantQuiet(t *testing.T, root, release string) {
	t.Helper()
	if changes := apply(t, root, release).Changes; len(changes) > 0 {
		t.Fatalf("a second converge changes %v", changes)
	}
}

func TestAnExclusiveTreeHoldsOnlyWhatIsDeclared(t *testing.T) {
	root := t.TempDir()
	testkit.WriteTree(t, root+"/opt", map[string]string{
		"app/top": "1", "app/lib/deep/stray": "2", "app/old/a/b": "3", "app/mixed/x": "4", "app/mixed/__pycache__/c": "c",
		"app/uploads/u": "u", "app/conf/skipped": "s", "app/conf/stray": "5", "disk/stray": "d", "beside": "b",
	})
	testkit.Check(t, os.Chmod(root+"/opt/app/old", 0o700))
	testkit.Check(t, os.Mkdir(root+"/opt/app/empty", 0o755))
	testkit.Check(t, os.Symlink("../disk", root+"/opt/app/media"))
	testkit.Check(t, os.Symlink("../disk", root+"/opt/app/link"))
	before := listing(t, root)
	none := source(t, "", nil)
	apply(t, root, none)

	text := exclusiveTree + `
  - {id: top, kind: directory, out: /opt/app}
  - {id: uploads, kind: directory, out: /opt/app/uploads}
  - {id: env, out: /opt/app/lib/env, content: e}
  - {id: skipped, out: /opt/app/conf/skipped, content: x, when: {exists: /nothing}}
unmanaged: [{files: [__pycache__]}]
`
	files := map[string]string{"app/lib/deep/code": "code", "app/media/logo": "logo"}
	result, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: source(t, text+neverSound, files)})
	if !result.Undone {
		t.Fatalf("not undone: %v", err)
	}
	wantListing(t, root, before)

	release := source(t, text, files)
	apply(t, root, release)
	want := strings.Fields(`/ /app/ /app/conf/ /app/conf/skipped=s /app/lib/ /app/lib/deep/ /app/lib/deep/code=code
		/app/lib/env=e /app/media /app/mixed/ /app/mixed/__pycache__/ /app/mixed/__pycache__/c=c /app/uploads/
		/app/uploads/u=u /beside=b /disk/ /disk/logo=logo /disk/stray=d`)
	wantListing(t, root, want)
	wantSaved(t, root, "1", "2", "3", "4", "5")
	wantQuiet(t, root, release)

	testkit.WriteTree(t, root+"/opt/app", map[string]string{"lib/deep/late": "6", "new/late": "7"})
	result = apply(t, root, release)
	if len(result.Changes) != 2 || !result.Changes[0].Drift || !result.Changes[1].Drift {
		t.Errorf("want two repairs, got %v", result.Changes)
	}
	if !slices.Contains(result.Paths, root+"/opt/app/lib/deep/*") {
		t.Errorf("a new file would go unnoticed: %q", result.Paths)
	}
	wantListing(t, root, want)
	wantSaved(t, root, "6", "7")

	if result = rollBack(t, reconcile.Options{Root: root, Release: none}); len(result.Differences) > 0 {
		t.Errorf("differences: %q", result.Differences)
	}
	wantListing(t, root, before)
	if info, _ := os.Stat(root + "/opt/app/old"); info.Mode().Perm() != 0o700 {
		t.Errorf("a directory came back with the mode %v", info.Mode())
	}
}

func TestAnExclusiveTreeReplacesWhatStandsInAFilesPlace(t *testing.T) {
	root := t.TempDir()
	release := source(t, exclusiveTree, map[string]string{"app/a": "a", "app/b": "b", "app/c/d/e": "e"})
	for _, content := range []string{"from before", "drift"} {
		testkit.Shell(t, `mkdir -p "$1"; cd "$1"; rm -rf a b c
			printf "$2 too" >c; mkdir a; printf "$2" >a/x; ln -s /nowhere b`, root+"/opt/app", content)
		apply(t, root, release)
		wantListing(t, root, strings.Fields("/ /app/ /app/a=a /app/b=b /app/c/ /app/c/d/ /app/c/d/e=e"))
		wantSaved(t, root, content, content+" too")
		wantQuiet(t, root, release)
	}
}

// clearWay removes what keeps a file from being written.
func clearWay(t *testing.T, root, name string) {
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if info, err := os.Lstat(filepath.Join(root, dir)); err == nil && !info.IsDir() {
			testkit.Check(t, os.Remove(filepath.Join(root, dir)))
		}
	}
	testkit.Check(t, os.RemoveAll(filepath.Join(root, name)))
}

// Whatever the host had and has gained since, each release leaves what it would on a fresh host.
func TestRandomExclusiveTrees(t *testing.T) {
	seeds := uint64(12)
	if os.Getenv("HOLDFAST_LONG") != "" {
		seeds = 60
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { randomExclusiveTrees(t, seed) })
	}
}

func randomExclusiveTrees(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	count := 0
	tree := func(prefix string) map[string]string {
		files := map[string]string{}
		for range 1 + random.IntN(4) {
			path := prefix
			for range random.IntN(3) {
				path += []string{"a/", "b/"}[random.IntN(2)]
			}
			count++
			path += []string{"x", "a", "b"}[random.IntN(3)]
			maps.DeleteFunc(files, func(other, _ string) bool {
				return strings.HasPrefix(other, path+"/") || strings.HasPrefix(path, other+"/")
			})
			files[path] = strings.Repeat("#", count)
		}
		return files
	}
	root := t.TempDir()
	for round := range 5 {
		var strays []string
		if round == 0 || random.IntN(2) == 0 {
			written := tree("opt/app/")
			for name := range written {
				clearWay(t, root, name)
			}
			testkit.WriteTree(t, root, written)
			strays = slices.Collect(maps.Values(written))
		}
		files := tree("app/")
		release := source(t, exclusiveTree, files)
		t.Log(listing(t, root), "gets", files)
		apply(t, root, release)
		fresh := t.TempDir()
		apply(t, fresh, release)
		wantListing(t, root, listing(t, fresh))
		if strays != nil {
			wantSaved(t, root, strays...)
		}
		wantQuiet(t, root, release)
	}
}

func TestWhatASkippedSurfaceMadeStaysInAnExclusiveDirectory(t *testing.T) {
	const items = `
  - {id: site, for_each: names, out: "/opt/app/{{ item }}.conf", content: x, when: {exists: /on}}
  - {id: uploads, kind: directory, for_each: names, out: "/opt/app/{{ item }}", when: {exists: /on}}
vars: {names: [shop]}`
	for name, holder := range map[string]string{
		"directory": "surfaces:\n  - {id: app, kind: directory, out: /opt/app, exclusive: true}",
		"tree":      strings.TrimSpace(exclusiveTree),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			testkit.WriteTree(t, root, map[string]string{"on": ""})
			release := source(t, holder+items, map[string]string{"app/a": "a"})
			apply(t, root, release)
			testkit.WriteTree(t, root, map[string]string{"opt/app/shop/photo": "theirs"})
			before := listing(t, root)
			testkit.Check(t, os.Remove(root+"/on"))
			apply(t, root, release)
			wantListing(t, root, before)
		})
	}
}

func TestAnExclusiveTreeLeavesDataThatALinkLeadsIntoIt(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testkit.Shell(t, `cd "$1"; mkdir -p opt/app/data var/lib; echo row >opt/app/data/rows; ln -s ../../opt/app/data var/lib/shop`, root)
	before := listing(t, root)
	release := source(t, exclusiveTree+"  - {id: db, kind: data, out: /var/lib/shop, schema: 1}", map[string]string{"app/a": "a"})
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release})
	if err == nil || !strings.Contains(err.Error(), "overlaps /opt/app/data") {
		t.Fatalf("the converge has ended with %v", err)
	}
	wantListing(t, root, before)
}

func TestDroppedDataStaysInAnExclusiveTree(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testkit.Shell(t, `cd "$1"; mkdir -p opt/app/var/db srv; ln -s ../opt/app/var/db srv/db`, root)
	apply(t, root, source(t, "surfaces: [{id: db, kind: data, out: /srv/db, also: [/opt/app/wal], schema: 1}]", nil))
	testkit.WriteTree(t, root+"/opt/app", map[string]string{"a": "a", "var/db/rows": "row", "wal/1": "another"})
	before := listing(t, root)
	testkit.WriteTree(t, root+"/opt/app", map[string]string{"var/stray": "stray"})
	dropping := source(t, exclusiveTree, map[string]string{"app/a": "a"})
	apply(t, root, dropping)
	wantListing(t, root, before)
	wantQuiet(t, root, dropping)

	testkit.Shell(t, `for state in "$1"/var/lib/holdfast/data/*/state.json; do echo damaged >"$state"; done`, root)
	apply(t, root, dropping)
	wantListing(t, root, before)
}
