package reconcile_test

import (
	"fmt"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

func TestDirectoriesMadeForSyncedFilesFollowTheirOwner(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "root")
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"srv/app/theirs/file": ""})
	release := func(fields string) string {
		return source(t, `surfaces:
- {id: early, kind: render_from_state, template: app/a, out: /srv/app/made/early}
- {id: app, kind: sync_verified, source: app/, out: /srv/app/, `+fields+`}
actions: {judge: {verify: 'test "$(stat -c %u "$HOLDFAST_ROOT/srv/app/a")" != 666'}}`,
			map[string]string{"app/a": "", "app/theirs/b": "", "app/made/deep/c": ""})
	}
	wantOwner := func(want string) {
		t.Helper()
		for dir, want := range map[string]string{"": "0:0", "theirs": "0:0", "made": want, "made/deep": want} {
			var st syscall.Stat_t
			if err := syscall.Stat(root+"/srv/app/"+dir, &st); err != nil || fmt.Sprint(st.Uid, ":", st.Gid) != want {
				t.Fatalf("/srv/app/%s belongs to %d:%d, want %s; %v", dir, st.Uid, st.Gid, want, err)
			}
		}
	}
	apply(t, root, release("owner: '100', group: '200'"))
	wantOwner("100:200")
	_ = refused(t, root, release("owner: '666', notify: [judge]"), "verify judge")
	wantOwner("100:200")
	later := release("owner: '101'")
	apply(t, root, later)
	wantOwner("101:200")

	testkit.Shell(t, `chown 5 "$1/srv/app/made/deep"`, root)
	if changes := apply(t, root, later).Changes; len(changes) != 1 || !changes[0].Drift {
		t.Errorf("want one repair, got %+v", changes)
	}
	wantOwner("101:200")
	if changes := apply(t, root, later).Changes; len(changes) > 0 {
		t.Errorf("the next converge changed %+v", changes)
	}
}
