package reconcile_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// look returns all that is below /srv in a root, with modes: files, links and directories.
func look(t *testing.T, root string) map[string]string {
	t.Helper()
	found := testkit.ReadTree(t, root+"/srv")
	err := filepath.WalkDir(root+"/srv", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root+"/srv" {
			return err
		}
		info, err := entry.Info()
		if name := path[len(root+"/srv/"):]; err == nil {
			found[name] = fmt.Sprint(info.Mode(), " ", found[name])
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// pathRelease is a random release of files, links, directories, absences and blocks, on so few paths that they keep changing kind.
type pathRelease struct {
	surfaces string
	// want holds a test of each declared path, as look spells it.
	want map[string]func(string) bool
}

func randomPaths(r *rand.Rand) pathRelease {
	p := pathRelease{want: map[string]func(string) bool{}}
	var lines []string
	var declare func(name string, depth int)
	declare = func(name string, depth int) {
		add := func(fields string, want func(string) bool) {
			lines = append(lines, fmt.Sprintf("- {id: %s, out: /srv/%s, %s}\n", strings.ReplaceAll(name, "/", "-"), name, fields))
			p.want[name] = want
		}
		n := r.IntN(2)
		switch choice := r.IntN(9); {
		case choice == 0:
			add(fmt.Sprintf("kind: render_from_state, template: t%d, replace: true, mode: 0644", n), func(s string) bool { return s == fmt.Sprintf("-rw-r--r-- text %d\n", n) })
		case choice == 1:
			add(fmt.Sprintf("kind: link, target: /srv/elsewhere%d", n), func(s string) bool { return strings.HasSuffix(s, fmt.Sprint("-> /srv/elsewhere", n)) })
		case choice == 2:
			add("kind: absent, recursive: true", func(s string) bool { return s == "" })
		case choice == 3 || choice == 4:
			mode := []fs.FileMode{0o750, 0o711}[n]
			add(fmt.Sprintf("kind: directory, mode: %04o, exclusive: %t", mode, choice == 4), func(s string) bool { return s == fmt.Sprint(mode|fs.ModeDir, " ") })
			fallthrough
		case choice <= 6:
			if depth < 2 {
				declare(name+"/x", depth+1)
				declare(name+"/y", depth+1)
			}
		}
	}
	for _, name := range []string{"a", "b", "c"} {
		declare(name, 0)
	}
	for _, id := range []string{"one", "two"} {
		if n := r.IntN(3); n < 2 {
			lines = append(lines, fmt.Sprintf("- {id: %s, kind: block, out: /srv/hosts, template: t%d, at: %s}\n", id, n, []string{"end", "start"}[r.IntN(2)]))
			others := p.want["hosts"]
			p.want["hosts"] = func(s string) bool {
				return strings.Contains(s, fmt.Sprintf("# BEGIN holdfast %s\ntext %d\n# END holdfast %[1]s\n", id, n)) && strings.Contains(s, "the host's line\n") && (others == nil || others(s))
			}
		}
	}
	r.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	p.surfaces = "surfaces:\n" + strings.Join(lines, "")
	return p
}

// Each seed takes a host through random releases. A failed one changes nothing, a good one gives what
// it declares in one converge, and no byte of the host's own is ever lost. Where the host had nothing of
// its own on those paths, dropping everything leaves it as it began.
func TestRandomPathsAreMadeUndoneAndGivenBack(t *testing.T) {
	t.Parallel()
	templates := map[string]string{"t0": "text 0\n", "t1": "text 1\n"}
	const sick = "health: {timeout: 1ms, checks: [{id: never, command: 'false'}]}\n"
	for seed := range 600 {
		if !testkit.InShare(seed, 25) {
			continue
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r, root, furnished := rand.New(rand.NewPCG(uint64(seed), 1)), t.TempDir(), seed%2 == 1
			own := map[string]string{"srv/hosts": "the host's line\n", "srv/elsewhere0/x": "behind a link\n"}
			if furnished {
				maps.Copy(own, map[string]string{"srv/a/x": "own a/x\n", "srv/a/z": "own a/z\n", "srv/b": "own b\n"})
			}
			testkit.WriteTree(t, root, own)
			began, history := look(t, root), ""
			for range 6 {
				p, before := randomPaths(r), look(t, root)
				history += p.surfaces
				options := reconcile.Options{Root: root, Release: source(t, p.surfaces+sick, templates)}
				if _, err := reconcile.Apply(t.Context(), options); err != nil && !maps.Equal(look(t, root), before) {
					t.Fatalf("%s\nafter %v, the host has\n%q, and had\n%q", history, err, look(t, root), before)
				} else if err == nil { // there was nothing to change, so nothing to judge
					continue
				}
				options.Release = source(t, p.surfaces, templates)
				if _, err := reconcile.Apply(t.Context(), options); err != nil {
					// A release may meet the host's own file where it needs a directory, or the reverse.
					if refused := strings.Contains(err.Error(), "directory"); !furnished || !refused || !maps.Equal(look(t, root), before) {
						t.Fatalf("%s\n%v\nthe host has %q", history, err, look(t, root))
					}
					history += "(refused)\n"
					continue
				}
				now := look(t, root)
				for name, ok := range p.want {
					if !ok(now[name]) {
						t.Fatalf("%s\n%s is %q", history, name, now[name])
					}
				}
				state := testkit.ReadTree(t, root)
				if again := apply(t, root, options.Release); len(again.Changes) > 0 || !maps.Equal(testkit.ReadTree(t, root), state) {
					t.Fatalf("%s\na second converge changed %v, or the record:\n%s\n%s", history, again.Changes, state["var/lib/holdfast/record.json"], testkit.ReadTree(t, root)["var/lib/holdfast/record.json"])
				}
				everything := slices.Collect(maps.Values(state))
				for name, text := range own {
					if !slices.ContainsFunc(everything, func(s string) bool { return strings.Contains(s, text) }) {
						t.Fatalf("%s\n%s is lost", history, name)
					}
				}
			}
			apply(t, root, source(t, "", nil))
			if now := look(t, root); !furnished && !maps.Equal(now, began) || now["elsewhere0/x"] != began["elsewhere0/x"] || now["hosts"] != began["hosts"] {
				t.Fatalf("%s\nwith nothing managed, the host has\n%q, and began with\n%q", history, now, began)
			}
		})
	}
}

// A file that is in the way of a path goes in an early round, and is kept beside its place until the end.
func TestADirectoryGoesThoughAnEarlyRoundKeptAFileInIt(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"srv/other": ""})
	began := look(t, root)
	apply(t, root, source(t, "surfaces: [{id: it, kind: link, out: /srv/made/deep/it, target: elsewhere}]", nil))
	apply(t, root, source(t, "surfaces: [{id: below, kind: absent, out: /srv/made/deep/it/below}]", nil))
	if now := look(t, root); !maps.Equal(now, began) {
		t.Errorf("the host has %q, and began with %q", now, began)
	}
}

func TestAFileDoesNotComeBackIntoAnExclusiveDirectory(t *testing.T) {
	t.Parallel()
	const exclusive = "surfaces:\n- {id: conf, kind: directory, out: /srv/conf, exclusive: true}\n"
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"srv/conf/it": "the host's\n"})
	began := look(t, root)
	apply(t, root, source(t, "surfaces: [{id: it, kind: absent, out: /srv/conf/it}]", nil))
	apply(t, root, source(t, "surfaces: [{id: it, kind: directory, out: /srv/conf/it}]", nil))
	if apply(t, root, source(t, exclusive, nil)); look(t, root)["conf/it"] != "" {
		t.Errorf("the host has %q", look(t, root))
	}
	if apply(t, root, source(t, "", nil)); !maps.Equal(look(t, root), began) {
		t.Errorf("the host has %q, and began with %q", look(t, root), began)
	}
}

func TestATreeOnAnotherFilesystemIsSavedAndComesBack(t *testing.T) {
	if !testkit.InOwnMounts(t) {
		return
	}
	root := t.TempDir()
	testkit.Shell(t, `mkdir "$1/srv" && mount -t tmpfs none "$1/srv" && cd "$1/srv" && mkdir -p old/deep old/mounted &&
		echo kept >old/deep/file && chown 12:34 old/deep/file && chmod 2750 old && ln -s deep/file old/link && mount -t tmpfs none old/mounted`, root)
	t.Cleanup(func() { testkit.Shell(t, `umount -R "$1/srv"`, root) })
	gone := source(t, "surfaces: [{id: old, kind: absent, out: /srv/old, recursive: true}]", nil)
	before := look(t, root)
	if _, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: gone}); err == nil || !strings.Contains(err.Error(), "/srv/old/mounted is a mount point") {
		t.Fatalf("got %v", err)
	}
	testkit.Shell(t, `umount "$1/srv/old/mounted"`, root)
	before["old/mounted"] = look(t, root)["old/mounted"]
	if apply(t, root, gone); len(look(t, root)) > 0 {
		t.Fatalf("the host has %q", look(t, root))
	}
	apply(t, root, source(t, "", nil))
	if info, err := os.Stat(root + "/srv/old/deep/file"); !maps.Equal(look(t, root), before) || err != nil || info.Sys().(*syscall.Stat_t).Uid != 12 {
		t.Fatalf("the host has %q, and had %q", look(t, root), before)
	}
}

func TestAPathChangesKindWithoutShowingItsSecret(t *testing.T) {
	t.Parallel()
	const (
		secretBlock = "kind: block, template: s, secret_surface: true"
		secretFile  = "kind: render_from_state, template: s, secret_surface: true"
		plainFile   = "kind: render_from_state, template: t"
		link        = "kind: link, target: elsewhere"
	)
	for _, kinds := range [][]string{
		{secretBlock, plainFile, ""}, {secretBlock, link, secretBlock}, {secretBlock, "kind: absent", secretBlock},
		{secretFile, "kind: absent", ""}, {secretFile, link, plainFile, ""},
	} {
		root := t.TempDir()
		testkit.WriteTree(t, root, map[string]string{"srv/other": ""})
		for i, fields := range kinds {
			if fields != "" {
				fields = "surfaces: [{id: it, out: /srv/it, " + fields + "}]"
			}
			dir := source(t, fields, map[string]string{"s": "hunter2\n", "t": "plain\n"})
			if shown, err := reconcile.Plan(t.Context(), reconcile.Options{Root: root, Release: dir}); err != nil || strings.Contains(fmt.Sprint(shown), "hunter2") {
				t.Fatalf("%q: %v, %v", kinds[:i+1], shown.Changes, err)
			}
			apply(t, root, dir)
		}
		if now := look(t, root)["it"]; kinds[2] == secretBlock && now != "-rw------- # BEGIN holdfast it\nhunter2\n# END holdfast it\n" {
			t.Errorf("%q: the file is %q", kinds, now)
		}
	}
}

// A block comes back where it stood if a release declares it again, and otherwise not at all.
func TestAFileThatWasManagedWholeComesBackWithoutItsOldBlock(t *testing.T) {
	t.Parallel()
	const (
		block = "kind: block, template: t"
		whole = "kind: render_from_state, template: t"
		gone  = "kind: absent"
	)
	for _, kinds := range [][]string{
		{block, whole, ""}, {block, whole, gone, ""}, {block, "kind: link, target: elsewhere", ""}, {block, gone, "kind: directory", ""},
		{block, whole, block}, {block, whole, block, ""},
	} {
		for _, first := range []string{"", "no line end", "first\n"} {
			root, withBlock := t.TempDir(), ""
			testkit.WriteTree(t, root, map[string]string{"srv/other": "other\n"})
			if first != "" {
				testkit.WriteTree(t, root, map[string]string{"srv/it": first})
			}
			want := managed(t, root)
			for i, fields := range kinds {
				if fields != "" {
					fields = "surfaces: [{id: it, out: /srv/it, " + fields + "}]"
				}
				dir := source(t, fields, map[string]string{"t": "ours\n"})
				if changes := apply(t, root, dir).Changes; slices.ContainsFunc(changes, func(c reconcile.Change) bool { return c.Drift }) {
					t.Errorf("%q: a new release counts as drift: %v", kinds[:i+1], changes)
				}
				if i == 0 {
					if withBlock = managed(t, root)["srv/it"]; first == "first\n" {
						withBlock, want["srv/it"] = withBlock+"last\n", "first\nlast\n"
						testkit.WriteTree(t, root, map[string]string{"srv/it": withBlock})
					}
				}
				if state := testkit.ReadTree(t, root); len(apply(t, root, dir).Changes) > 0 || !maps.Equal(testkit.ReadTree(t, root), state) {
					t.Errorf("%q: a second converge changed the host or the record", kinds[:i+1])
				}
			}
			if kinds[len(kinds)-1] == block {
				want["srv/it"] = withBlock
			}
			if got := managed(t, root); !maps.Equal(got, want) {
				t.Errorf("%q: the host has %q, want %q", kinds, got, want)
			}
		}
	}
}

// What one release has removed inside a directory belongs to the copy that a later one saves of the whole directory.
func TestNestedRemovalsAreAllGivenBack(t *testing.T) {
	t.Parallel()
	for _, outs := range []string{
		"junk junk/deep junk", "junk/deep junk", "junk/deep/file junk", "junk/deep/file junk/deep junk",
		"junk junk/deep/file", "junk/link junk",
	} {
		for _, other := range []string{"", "srv/junk/other"} {
			t.Run(outs+" "+other, func(t *testing.T) {
				t.Parallel()
				root := t.TempDir()
				testkit.WriteTree(t, root, map[string]string{"srv/junk/deep/file": "own\n", cmp.Or(other, "srv/other"): "other\n"})
				if strings.Contains(outs, "link") {
					testkit.Check(t, os.Symlink("deep", root+"/srv/junk/link"))
				}
				began := look(t, root)
				for out := range strings.FieldsSeq(outs) {
					apply(t, root, source(t, "surfaces:\n- {id: gone, kind: absent, recursive: true, out: /srv/"+out+"}\n", nil))
				}
				apply(t, root, source(t, "", nil))
				if now := look(t, root); !maps.Equal(now, began) {
					t.Errorf("the host has\n%q, and began with\n%q", now, began)
				}
			})
		}
	}
}
