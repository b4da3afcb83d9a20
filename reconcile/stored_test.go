package reconcile_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// The texts here are what released programs wrote, and must keep working as they stand.
const (
	storedRecord = `{"format":1,"release":"/gone","entries":[
		{"surface":"old","target":"/etc/old","sha256":"6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b",
		 "actions":[{"op":"run","name":"a","command":"touch $ROOT/ran"}]}LATER]}`
	storedJournal = `{"format":1,"release":"/gone","changes":[
		{"driver":"file","target":"/etc/old","old":{"exists":true,"sha256":"6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b","mode":420},
		 "new":{"exists":true,"sha256":"d4735e3a265e16eee03f59718b9b5d03019c07d8b6c51f90da3a666eec13ab35","mode":420}}LATER]}`
	keptName = "etc/.holdfast-cba06b5736faf67e-old~"
)

func TestStoredFormatsOpenWhoeverWroteThem(t *testing.T) {
	for name, later := range map[string]string{
		"this program": "",
		"a later one":  `,{"driver":"route","target":"10.0.0.0/8","metric":3}],"newer":[{"a":1}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			stored := strings.NewReplacer("LATER", later, "$ROOT", root, `"format":1`, fmt.Sprintf(`"format":%d`, 1+min(len(later), 1)))
			testkit.WriteTree(t, root, map[string]string{
				"var/lib/holdfast/record.json":             stored.Replace(storedRecord),
				"var/lib/holdfast/journal/committing.json": stored.Replace(storedJournal),
				"etc/old": "2", keptName: "1",
			})
			// The journal puts "1" back, which the record then knows as holdfast's own, and removes.
			apply(t, root, oneFile(t, "new", "", ""))
			wantFiles(t, root, map[string]string{"etc/f": "new", "ran": ""})
			for _, text := range []string{"10.0.0.0/8", `"metric":3`, `"newer":[{"a":1}]`} {
				if kept := strings.Contains(testkit.ReadTree(t, root)["var/lib/holdfast/record.json"], text); kept != (later != "") {
					t.Errorf("the later program's %s is kept: %t", text, kept)
				}
			}
		})
	}
}

func TestDamagedStateDoesNotStrandTheHost(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"var/lib/holdfast/record.json": "{\x00", "var/lib/holdfast/journal/committing.json": "", "etc/f": "whose?"})
	result := apply(t, root, oneFile(t, "new", "", ""))
	wantFiles(t, root, map[string]string{"etc/f": "new"})
	if got := fmt.Sprint(result.Findings); !strings.Contains(got, "record.json is damaged") || !strings.Contains(got, "journal of an unfinished converge is damaged") {
		t.Errorf("findings: %s", got)
	}
	if saved := testkit.ReadTree(t, root)["var/lib/holdfast/saved/etc/f/1.original"]; saved != "whose?" {
		t.Errorf("saved %q", saved)
	}
}

func TestSavedEditsAreBounded(t *testing.T) {
	t.Parallel()
	root, release := t.TempDir(), oneFile(t, "ours", "", "")
	const saved = "var/lib/holdfast/saved/etc/f/"
	files := map[string]string{"etc/f": "first"}
	for n := 2; n <= 101; n++ {
		files[fmt.Sprint(saved, n, ".edit")] = fmt.Sprint(n)
	}
	testkit.WriteTree(t, root, files)
	apply(t, root, release)
	testkit.WriteTree(t, root, map[string]string{"etc/f": "last"})
	apply(t, root, release)
	got := testkit.ReadTree(t, root+"/"+saved)
	if _, oldest := got["2.edit"]; len(got) != 101 || oldest || got["102.original"] != "first" || got["103.edit"] != "last" {
		t.Errorf("saved: %q", got)
	}
}

func TestAnotherUsersLinkIsNotFollowed(t *testing.T) {
	testkit.Need(t, "root")
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"victim/keep": ""})
	if err := os.Symlink("victim", root+"/etc"); err != nil {
		t.Fatal(err)
	}
	if err := os.Lchown(root+"/etc", 65534, 65534); err != nil {
		t.Fatal(err)
	}
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: oneFile(t, "x", "", "")})
	if err == nil || !strings.Contains(err.Error(), "/etc is a symbolic link owned by user 65534") {
		t.Errorf("got %v", err)
	}
	wantFiles(t, root, map[string]string{"etc": "-> victim", "victim/keep": ""})
}
