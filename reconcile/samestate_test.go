package reconcile_test

import (
	"fmt"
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

var paths = []string{"etc/a", "etc/b", "etc/app/c", "etc/app/deep/d", "srv/sync/e", "srv/sync/sub/f"}

// randomRelease manages some of the paths, each by whichever kind, and may fail its action.
func randomRelease(t *testing.T, r *rand.Rand, broken bool) string {
	manifest, files := "surfaces:\n", map[string]string{"always": "{{V}}\n"}
	synced := false
	wholeDirectory := r.IntN(2) == 0
	for i, path := range paths {
		name, content := fmt.Sprint("f", i), fmt.Sprintf("%s %d\n", path, r.IntN(3))
		below, inDirectory := strings.CutPrefix(path, "srv/sync/")
		switch kind := r.IntN(4); {
		case kind == 0:
		case inDirectory && wholeDirectory:
			files["dir/"+below], synced = content, true
		case kind == 1:
			files[name] = content
			manifest += fmt.Sprintf("  - {id: %s, kind: sync_verified, source: %[1]s, out: /%s, checksum_source: SHA256SUMS}\n", name, path)
		default:
			files[name] = content + "{{V}}\n"
			manifest += fmt.Sprintf("  - {id: %s, kind: render_from_state, template: %[1]s, out: /%s, in_place: %t}\n", name, path, kind == 2)
		}
	}
	if synced {
		manifest += "  - {id: dir, kind: sync_verified, source: dir/, out: /srv/sync/, checksum_source: SHA256SUMS}\n"
	}
	manifest += "  - {id: always, kind: render_from_state, template: always, out: /etc/always"
	if broken {
		files["always"] = "broken\n"
		manifest += ", notify: [fail]}\nactions: {fail: {run: 'false'}"
	}
	return source(t, manifest+fmt.Sprintf("}\nvalues: {V: {default: v%d}}\n", r.IntN(2)), files)
}

// TestAnOldHostEndsLikeAFreshOne keeps its own account of what may be left
// over: an original that came back, or a file that was edited when it was dropped.
func TestAnOldHostEndsLikeAFreshOne(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r, root := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
			var releases, written []string
			// theirs is what is at each path when no release manages it.
			theirs, installed := map[string]string{}, map[string]string{}
			for step := range 14 {
				if path := paths[r.IntN(len(paths))]; r.IntN(2) == 0 {
					edit := fmt.Sprintf("edit %d\n", step)
					testkit.WriteTree(t, root, map[string]string{path: edit})
					written = append(written, edit)
					continue
				} else if r.IntN(8) == 0 {
					written = slices.DeleteFunc(written, func(edit string) bool { return edit == managed(t, root)[path] })
					if err := os.RemoveAll(filepath.Join(root, path)); err != nil {
						t.Fatal(err)
					}
				}
				before := managed(t, root)
				if r.IntN(4) == 0 {
					if result, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: randomRelease(t, r, true)}); err == nil || !result.Undone {
						t.Fatalf("a broken release was not undone: %v", err)
					}
					wantFiles(t, root, before)
				}
				if len(releases) == 0 || r.IntN(3) > 0 {
					releases = append(releases, randomRelease(t, r, false))
				}
				release, fresh := releases[max(0, len(releases)-1-r.IntN(2))], t.TempDir()
				apply(t, fresh, release)
				apply(t, root, release)

				next := managed(t, fresh)
				want := maps.Clone(next)
				for _, path := range paths {
					_, stillManaged := next[path]
					// An edit is repaired while a release manages the path, and otherwise stands.
					if wrote, wasManaged := installed[path]; !wasManaged || !stillManaged && before[path] != wrote {
						theirs[path] = before[path]
					}
					if !stillManaged && theirs[path] != "" {
						want[path] = theirs[path]
					}
				}
				wantFiles(t, root, want)
				installed = next
				if again := apply(t, root, release); len(again.Changes) > 0 {
					t.Fatalf("a second converge changed %v", again.Changes)
				}
				everything := slices.Collect(maps.Values(testkit.ReadTree(t, root)))
				for _, content := range before {
					if slices.Contains(written, content) && !slices.Contains(everything, content) {
						t.Fatalf("%q was lost", content)
					}
				}
			}
		})
	}
}
