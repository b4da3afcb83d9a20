package reconcile_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

const syncedDir = "surfaces:\n- {id: d, kind: sync_verified, source: d/, checksum_source: SHA256SUMS, out: /srv/d/}\n"

func wantMode(t *testing.T, path string, want os.FileMode) {
	t.Helper()
	if info, err := os.Lstat(path); err != nil || info.Mode().Perm() != want {
		t.Errorf("%s: want the mode %o, got %v, %v", path, want, info.Mode(), err)
	}
}

// refused converges, and wants an error that says all these things.
func refused(t *testing.T, root, release string, says ...string) error {
	t.Helper()
	_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release})
	for _, text := range says {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("want an error with %q, got %v", text, err)
		}
	}
	return err
}

func TestANameThatIsNotUTF8IsManagedLikeAnyOther(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"srv/d/\xe8re": "theirs"})
	first := source(t, syncedDir, map[string]string{"d/keep": "", "d/caf\xe9/x": "1", "d/\xe8re": "ours"})
	apply(t, root, first)
	if again := apply(t, root, first); len(again.Changes) > 0 {
		t.Errorf("the second converge changed %v", again.Changes)
	}
	apply(t, root, source(t, syncedDir, map[string]string{"d/keep": ""}))
	wantFiles(t, root, map[string]string{"srv/d/keep": "", "srv/d/\xe8re": "theirs"})
	if _, err := os.Lstat(root + "/srv/d/caf\xe9"); err == nil {
		t.Error("the directory was not removed")
	}
}

func TestAFileKeepsItsSourcesExecutableBit(t *testing.T) {
	t.Parallel()
	const script = "#!/bin/sh\n"
	const surfaces = syncedDir + `- {id: a, kind: render_from_state, template: d/run, out: /a}
- {id: b, kind: render_from_state, template: d/run, out: /b, secret_surface: true}
- {id: c, kind: render_from_state, template: d/run, out: /c, mode: 640}`
	root := t.TempDir()
	apply(t, root, source(t, surfaces, map[string]string{"d/run": script, "d/later": "", "d/plain": ""}))
	apply(t, root, source(t, surfaces, map[string]string{"d/run": script, "d/later": script, "d/plain": ""}))
	for path, mode := range map[string]os.FileMode{"/srv/d/run": 0o755, "/srv/d/later": 0o755, "/srv/d/plain": 0o644, "/a": 0o755, "/b": 0o700, "/c": 0o640} {
		wantMode(t, root+path, mode)
	}
}

func TestAValidatorCanHaveTheFilesOwnName(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	validate := `, validate: 'test "${HOLDFAST_NAMED_CANDIDATE##*/}" = f && ! test -e "$HOLDFAST_ROOT/etc/f" && grep -q good "$HOLDFAST_NAMED_CANDIDATE"'`
	_ = refused(t, root, oneFile(t, "bad", validate, ""), "validate refused")
	apply(t, root, oneFile(t, "good", validate, ""))
	wantFiles(t, root, map[string]string{"etc/f": "good"})
}

func TestHoldfastsOwnProgramIsRefusedUnderAnyName(t *testing.T) {
	t.Parallel()
	for _, out := range []string{"/bin/holdfast", "/opt/bin/holdfast"} {
		root := t.TempDir()
		testkit.WriteTree(t, root, map[string]string{"usr/bin/holdfast": "the program"})
		testkit.Shell(t, `cd "$1"; ln -s usr/bin bin; ln -s usr opt`, root)
		_ = refused(t, root, source(t, "surfaces: [{id: a, kind: render_from_state, template: t, out: "+out+"}]", map[string]string{"t": ""}), "holdfast's own")
		wantFiles(t, root, map[string]string{"usr/bin/holdfast": "the program", "bin": "-> usr/bin", "opt": "-> usr"})
	}
}

func TestOwnersComeFromTheRootAndFromAnEarlierPrepare(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "root")
	root := t.TempDir()
	testkit.WriteTree(t, root, map[string]string{"etc/passwd": "daemon:x:4321:1::/:/bin/sh\n", "etc/group": ""})
	apply(t, root, source(t, `surfaces:
- {id: a, kind: render_from_state, template: t, out: /a, prepare: 'echo svc:x:765: >"$HOLDFAST_ROOT/etc/group"'}
- {id: b, kind: render_from_state, template: t, out: /b, owner: daemon, group: svc}`, map[string]string{"t": ""}))
	var st syscall.Stat_t
	if err := syscall.Stat(root+"/b", &st); err != nil || st.Uid != 4321 || st.Gid != 765 {
		t.Errorf("the owner is %d:%d, %v", st.Uid, st.Gid, err)
	}
}

func TestFailSoftCoversADirectoryThatCannotBeMade(t *testing.T) {
	testkit.Need(t, "root")
	if !testkit.InOwnMounts(t) {
		return
	}
	root := t.TempDir()
	testkit.Shell(t, `mkdir "$1/ro"; mount -t tmpfs -o ro none "$1/ro"`, root)
	t.Cleanup(func() { testkit.Shell(t, `umount "$1/ro"`, root) })
	apply(t, root, oneFile(t, "x", "", "  - {id: soft, kind: render_from_state, template: t, out: /ro/new/f, fail_soft: true}"))
	wantFiles(t, root, map[string]string{"etc/f": "x"})
}

func TestAnImmutableFileIsNamed(t *testing.T) {
	testkit.Need(t, "root", "chattr", "mkfs.ext4")
	if !testkit.InOwnMounts(t) {
		return
	}
	root, _ := testkit.Ext4(t)
	testkit.WriteTree(t, root, map[string]string{"etc/f": "old"})
	for _, path := range []string{"/etc/f", "/etc"} {
		testkit.Shell(t, `chattr +i "$1"`, root+path)
		_ = refused(t, root, oneFile(t, "new", "", ""), root+path+" is immutable")
		testkit.Shell(t, `chattr -i "$1"`, root+path)
		wantFiles(t, root, map[string]string{"etc/f": "old"})
	}
}

func TestAnInPlaceFileGoesBackOnAFullDisk(t *testing.T) {
	testkit.Need(t, "root")
	if !testkit.InOwnMounts(t) {
		return
	}
	old := strings.Repeat("old\n", 60_000)
	for _, mount := range []string{`--bind small etc`, `--bind small/f etc/f`} {
		root := t.TempDir()
		testkit.Shell(t, `cd "$1"; mkdir small etc; mount -t tmpfs -o size=1m none small; touch small/f etc/f; mount `+mount, root)
		t.Cleanup(func() { testkit.Shell(t, `cd "$1"; umount "${2##* }" small`, root, mount) })
		const fill = `actions: {a: {run: 'cd "$HOLDFAST_ROOT"; grep -q new etc/f || exit 0; cat /dev/zero >small/fill; false'}}`
		apply(t, root, oneFile(t, old, ", in_place: true, notify: [a]", fill))
		_ = refused(t, root, oneFile(t, "new", ", in_place: true, notify: [a]", fill), "run a failed")
		if got, _ := os.ReadFile(root + "/etc/f"); string(got) != old {
			t.Errorf("%s: the file has %d bytes, want %d", mount, len(got), len(old))
		}
		// Once a smaller file stands, it takes only its own room.
		testkit.Shell(t, `rm "$1/small/fill"`, root)
		apply(t, root, oneFile(t, "small", ", in_place: true", ""))
		testkit.Shell(t, `test "$(du -sk "$1/small" | cut -f1)" -lt 20`, root)
	}
}

// bytesRead returns how much this process has read. A test that uses it must not be parallel.
func bytesRead(t *testing.T) (n int64) {
	text, _ := os.ReadFile("/proc/self/io")
	if _, err := fmt.Sscanf(string(text), "rchar: %d", &n); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestALargeFileIsReadAgainOnlyWhenItChanges(t *testing.T) {
	large := strings.Repeat("x", 8<<20)
	root, release := t.TempDir(), source(t, syncedDir, map[string]string{"d/large": large})
	testkit.Eventually(t, "a converge that reads neither copy", func() bool {
		before := bytesRead(t)
		apply(t, root, release)
		return bytesRead(t)-before < 100<<10
	})
	// An edit that keeps the size and the modification time is still found.
	testkit.Shell(t, `touch -r "$1" "$2"; printf y | dd of="$1" conv=notrunc status=none; touch -r "$2" "$1"`, root+"/srv/d/large", t.TempDir()+"/time")
	apply(t, root, release)
	wantFiles(t, root, map[string]string{"srv/d/large": large})
}

func TestSavedEditsAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	root, release := t.TempDir(), oneFile(t, "ours", "", "")
	apply(t, root, release)
	testkit.Shell(t, `mkdir -p "$1"; cd "$1"; truncate -s 40M 1.edit 2.edit`, root+"/var/lib/holdfast/saved/etc/f")
	testkit.WriteTree(t, root, map[string]string{"etc/f": "the last edit"})
	apply(t, root, release)
	testkit.Shell(t, `cd "$1"; test "$(echo *)" = "2.edit 3.edit"`, root+"/var/lib/holdfast/saved/etc/f")
}
