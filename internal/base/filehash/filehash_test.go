package filehash

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/testkit"
)

func sum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestEachFileOfAPairGetsItsOwnHash(t *testing.T) {
	piece := strings.Repeat("x", pieceSize)
	texts := []string{"", "a", "b", "ab", piece, piece + "a", piece + "b", "a" + piece, piece + piece}
	dir := t.TempDir()
	var paths []Pair[string]
	var want []Pair[string]
	for i, source := range texts {
		for j, copied := range texts {
			names := Pair[string]{fmt.Sprintf("source/%d/%d", i, j), fmt.Sprintf("copy/%d/%d", j, i)}
			testkit.WriteTree(t, dir, map[string]string{names.Source: source, names.Copy: copied})
			paths = append(paths, Pair[string]{filepath.Join(dir, names.Source), filepath.Join(dir, names.Copy)})
			want = append(want, Pair[string]{sum(source), sum(copied)})
		}
	}
	for i, got := range Pairs(t.Context(), paths, 1<<20) {
		if got.Source.SHA256 != want[i].Source || got.Copy.SHA256 != want[i].Copy {
			t.Errorf("%v is read as %+v", paths[i], got)
		}
	}
}

func TestOnlyARegularFileWithinTheLimitGetsAHash(t *testing.T) {
	t.Chdir(t.TempDir())
	testkit.WriteTree(t, ".", map[string]string{"file": "a", "dir/large": "abc"})
	testkit.Check(t, os.Symlink("file", "link"))
	testkit.Check(t, unix.Mkfifo("fifo", 0o600))
	paths := []string{"file", "link", "fifo", "dir", "dir/", "dir/large", "missing", "missing/file", "file/file", ""}
	for i, got := range All(t.Context(), paths, 2) {
		if read := got != (File{}); read != (paths[i] == "file") {
			t.Errorf("%q is read as %+v", paths[i], got)
		}
	}
}

func TestAnEditThatKeepsTheSizeAndTheTimeIsFound(t *testing.T) {
	RememberSmallFiles()
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"source": "a", "copy": "a"})
	paths := []Pair[string]{{dir + "/source", dir + "/copy"}}
	was := testkit.Must(os.Stat(paths[0].Copy)).ModTime()
	testkit.Eventually(t, "the stamps to settle", func() bool { return time.Since(was) > 50*time.Millisecond })
	Pairs(t.Context(), paths, 1)
	// The second edit follows the reading of the first one within a tick of the clock.
	for _, edit := range []string{"b", "c"} {
		testkit.Check(t, os.WriteFile(paths[0].Copy, []byte(edit), 0o644))
		testkit.Check(t, os.Chtimes(paths[0].Copy, was, was))
		if got := Pairs(t.Context(), paths, 1)[0]; got.Source.SHA256 != sum("a") || got.Copy.SHA256 != sum(edit) {
			t.Errorf("after the edit %q, the pair is read as %+v", edit, got)
		}
	}
}
