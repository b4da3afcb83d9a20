package reconcile_test

import (
	"fmt"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"holdfast/internal/testkit"
	"holdfast/reconcile"
)

// manyFiles declares enough files for the reading ahead to get in front of the plan.
func manyFiles() (surfaces string, templates, want map[string]string) {
	templates, want = map[string]string{}, map[string]string{}
	for i := range 200 {
		// Some share a template, and their lengths differ, as the buffers' do.
		name := fmt.Sprint("t", i%150)
		templates[name] = fmt.Sprintf("%*d", i%150, i%150)
		want[fmt.Sprint("etc/f", i)] = templates[name]
		syntax := ""
		if i%4 > 0 { // those are parsed ahead too
			syntax = ", syntax: jinja"
		}
		surfaces += fmt.Sprintf("- {id: f%d, kind: render_from_state, template: %s, out: /etc/f%[1]d%[3]s}\n", i, name, syntax)
	}
	return "surfaces:\n" + surfaces, templates, want
}

func TestReadingAheadMissesNoEditAndMixesUpNoTemplate(t *testing.T) {
	t.Parallel()
	surfaces, templates, want := manyFiles()
	root, release := t.TempDir(), source(t, surfaces, templates)
	apply(t, root, release)
	wantFiles(t, root, want)
	testkit.WriteTree(t, root, map[string]string{"etc/f0": "x", "etc/f199": "x"})
	testkit.WriteTree(t, release, map[string]string{"t20": "new"})
	want["etc/f20"], want["etc/f170"] = "new", "new"
	if changes := apply(t, root, release).Changes; len(changes) != 4 {
		t.Errorf("changed %v", changes)
	}
	wantFiles(t, root, want)
}

// The plan stops at a condition that waits for the last file to be opened, which only reading ahead can do.
func TestLiveFilesAndTemplatesAreReadAhead(t *testing.T) {
	if runtime.GOMAXPROCS(0) == 1 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	}
	root := t.TempDir()
	release := source(t, `surfaces:
- {id: a, kind: render_from_state, template: a, out: /a, when: {command: 'until test -e go; do sleep 0.01; done'}}
- {id: z, kind: render_from_state, template: z, out: /z}`, map[string]string{"a": "", "z": "", "go": ""})
	apply(t, root, release)
	testkit.Shell(t, `rm "$1/go"`, release)
	watches := []int{watchOpens(t, root+"/z"), watchOpens(t, release+"/z")}
	done := make(chan error, 1)
	go func() {
		_, err := reconcile.Apply(t.Context(), reconcile.Options{Root: root, Release: release})
		done <- err
	}()
	for _, watch := range watches {
		testkit.Eventually(t, "a file to be read ahead", func() bool { n, _ := unix.Read(watch, make([]byte, 4096)); return n > 0 })
	}
	testkit.WriteTree(t, release, map[string]string{"go": ""})
	if err := <-done; err != nil {
		t.Error(err)
	}
}

// watchOpens returns a descriptor that has something to read once path has been opened.
func watchOpens(t *testing.T, path string) int {
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Close(watch) })
	if _, err := unix.InotifyAddWatch(watch, path, unix.IN_OPEN); err != nil {
		t.Fatal(err)
	}
	return watch
}

func TestAFileThatBecomesUnmanagedIsNotOpened(t *testing.T) {
	t.Parallel()
	surfaces, templates, _ := manyFiles()
	own := "surfaces:\n- {id: own, kind: render_from_state, template: t1, out: /etc/own}" + surfaces[len("surfaces:"):]
	// Each case has a host of its own, because nobody waits for a read ahead: an earlier converge's could come late.
	opened := func(next string) bool {
		root, release := t.TempDir(), source(t, own, templates)
		apply(t, root, release)
		watch := watchOpens(t, root+"/etc/own")
		if next != "" {
			testkit.WriteTree(t, release, map[string]string{"manifest.yaml": next})
		}
		apply(t, root, release)
		n, _ := unix.Read(watch, make([]byte, 4096))
		return n > 0
	}
	if !opened("") {
		t.Fatal("a managed file was not read")
	}
	if opened("manifest_version: 1\nunmanaged: [{path: /etc/own}]\n" + surfaces) {
		t.Error("an unmanaged file was read")
	}
}
