package bench

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/testkit"
)

// tree is a directory of files of 10 kB, a hundred to a directory, that both holdfast and rsync keep a copy of.
type tree struct {
	t            *testing.T
	dir, program string
	random       *rand.ChaCha8
	// version counts the deliveries.
	version int
}

func newTree(t *testing.T, files int) *tree {
	w := &tree{t: t, dir: t.TempDir(), program: testkit.Build(t, "holdfast/supervisor"), random: rand.NewChaCha8([32]byte{})}
	const manifest = "manifest_version: 1\nsurfaces:\n  - {id: site, kind: sync_verified, source: site/, out: /srv/site/}\n"
	testkit.WriteTree(t, w.dir, map[string]string{"source/manifest.yaml": manifest})
	testkit.Check(t, os.Mkdir(w.dir+"/root", 0o755))
	for i := range files {
		w.write(i)
	}
	w.deliver()
	w.rsync()
	return w
}

// write gives a file of the source new bytes.
func (w *tree) write(number int) {
	content := make([]byte, 10_000)
	_, _ = w.random.Read(content) // it never fails
	path := fmt.Sprintf("%s/source/site/d%03d/f%02d", w.dir, number/100, number%100)
	testkit.Check(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
	testkit.Check(w.t, os.WriteFile(path, content, 0o644))
}

// run returns how many milliseconds a command has taken.
func (w *tree) run(args ...string) float64 {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = w.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOLDFAST_ROOT=" + w.dir + "/root"}
	began := time.Now()
	if printed, err := cmd.CombinedOutput(); err != nil {
		w.t.Fatalf("%q: %v\n%s", args, err, printed)
	}
	return time.Since(began).Seconds() * 1000
}

func (w *tree) rsync() float64    { return w.run("rsync", "-ac", "source/site/", "copy/") }
func (w *tree) converge() float64 { return w.run(w.program, "converge") }

// deliver also converges.
func (w *tree) deliver() float64 {
	w.version++
	delivery := w.run(w.program, "deliver", "source", "--version", strconv.Itoa(w.version), "--program", w.program)
	return delivery + w.converge()
}

// settle checks both copies, and leaves the disk nothing to write.
func (w *tree) settle() {
	testkit.Shell(w.t, `cd "$1"; diff -r source/site copy; diff -r source/site root/srv/site; sync -f .`, w.dir)
}

// added returns the bytes of the disk that the last version has, beside its program, and the one before it does not.
func (w *tree) added() (size int64) {
	seen := map[uint64]bool{}
	for _, version := range []int{w.version - 1, w.version} {
		size = 0
		dir := fmt.Sprint(w.dir, "/root/usr/lib/holdfast/versions/", version)
		testkit.Check(w.t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			st := info.Sys().(*syscall.Stat_t)
			if !seen[st.Ino] && path != dir+"/holdfast" {
				size += st.Blocks * 512
			}
			seen[st.Ino] = true
			return nil
		}))
	}
	return size
}

func TestAVersionWithOneChangedFileAddsLittle(t *testing.T) {
	testkit.Need(t, "rsync")
	w := newTree(t, 200)
	w.write(7)
	w.deliver()
	w.rsync()
	testkit.Shell(t, `cd "$1"; diff -r copy root/srv/site`, w.dir)
	if added := w.added(); added > 200<<10 {
		t.Errorf("one changed file of 10 kB in 2 MB adds %d bytes", added)
	}
}

func TestBenchTree(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	testkit.Need(t, "rsync")
	w := newTree(t, 10_000)
	row := func(what string, limit float64, ours, theirs []float64) {
		w.settle()
		a := median(ours)
		b := median(theirs)
		measured := fmt.Sprintf("%.0f / %.0f ms = %.2f, medians of %d", a, b, a/b, len(ours))
		testkit.Target(t, a/b <= limit, what+": holdfast / rsync", measured, atMost(limit).text)
	}
	w.settle()
	var ours, theirs []float64
	for range 15 {
		ours = append(ours, w.converge())
		theirs = append(theirs, w.rsync())
	}
	row("10,000 copied, no change", 1, ours, theirs)

	ours = nil
	theirs = nil
	for round := range 7 {
		w.write(round * 1111)
		ours = append(ours, w.deliver())
		theirs = append(theirs, w.rsync())
		w.settle()
	}
	row("10,000 copied, one changed", 3, ours, theirs)
	added := float64(w.added()) / (1 << 20)
	testkit.Target(t, added <= 5, "what that version adds, beside its program", fmt.Sprintf("%.1f MiB", added), "5 MiB or less")
}
