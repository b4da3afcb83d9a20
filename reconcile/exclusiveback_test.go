package reconcile_test

import (
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

func TestADirectoryThatAFailedReleaseUsedComesBackWhenItsTreeIsDropped(t *testing.T) {
	for _, name := range []string{"theirs/ours", "theirs/one"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const tree = "surfaces: [{id: only, kind: sync_verified, source: only/, out: /opt/x/, exclusive: true}]"
			root := t.TempDir()
			hosts := map[string]string{"opt/x/theirs/one": "1", "opt/x/theirs/two": "2"}
			testkit.WriteTree(t, root, hosts)
			good := source(t, tree, map[string]string{"only/a": "a"})
			apply(t, root, good)
			apply(t, root, source(t, tree, map[string]string{"only/" + name: "bad"}))
			rollBack(t, reconcile.Options{Root: root, Release: good})
			apply(t, root, good)
			apply(t, root, source(t, "surfaces: []", nil))
			wantFiles(t, root, hosts)
		})
	}
}

// While packages change, a guard keeps such a file beside each managed one that a package ships.
func TestASavedDirectoryComesBackWithoutHoldfastsHiddenFiles(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"opt/x/one": "1", "opt/x/.holdfast-0123456789abcdef-guard~": "kept"})
	apply(t, root, source(t, "surfaces: [{id: gone, kind: absent, out: /opt/x, recursive: true}]", nil))
	apply(t, root, source(t, "surfaces: []", nil))
	wantFiles(t, root, map[string]string{"opt/x/one": "1"})
}
