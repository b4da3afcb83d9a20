package footprint

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/testkit"
)

// Runs of dpkg and their services are tested on test hosts, by tests/integration. These tests change a directory's files.

type host struct {
	t     *testing.T
	etc   string
	store string
	rules *Rules
	saved []string
}

func newHost(t *testing.T) *host {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	h := &host{t: t, etc: root + "/etc", store: root + "/store/run.zip"}
	h.rules = &Rules{
		Trees: []string{h.etc}, Programs: root + "/usr", Local: root + "/usr/local", Ignored: []string{h.etc + "/passwd"},
		Links: func() []string { return nil }, Tables: map[string]func(string) []row{h.etc + "/table": linesBy(1)},
	}
	h.check(os.Mkdir(h.etc, 0o755))
	return h
}

func (h *host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) shell(script string) { testkit.Shell(h.t, `cd "$1"; `+script, h.etc) }

func (h *host) begin(undoing *Footprint) *Run {
	subject := Subject{Provided: func(string) bool { return false }, Undoing: undoing, Covered: true}
	run, err := Begin(h.t.Context(), h.rules, h.store, &Footprint{}, subject)
	h.check(err)
	h.t.Cleanup(run.Close)
	return run
}

// watch returns the footprint of some work.
func (h *host) watch(work func()) *Footprint {
	run := h.begin(nil)
	work()
	made, err := run.End(h.t.Context())
	h.check(err)
	return made
}

// putBack stores a footprint, reads it again and puts it back. scripts stands for what the old packages do meanwhile.
func (h *host) putBack(f *Footprint, scripts func()) (differing []string) {
	ctx := h.t.Context()
	h.check(f.Store(ctx, h.rules, h.store+".way"))
	f, err := Load(h.store + ".way")
	h.check(err)
	defer f.Close()
	never := func(string) bool { return false }
	u := h.begin(f).Undo(Choice{
		Chosen: func(string, bool) bool { return true }, Returns: never, Needed: never,
		Save: func(_ context.Context, path string) error {
			h.saved = append(h.saved, filepath.Base(path))
			return nil
		},
	})
	h.check(u.BeforeConfiguring(ctx))
	scripts()
	h.check(u.AtTheEnd(ctx, false))
	for _, d := range u.Differences(ctx) {
		differing = append(differing, strings.TrimPrefix(d.Path, h.etc+"/"))
	}
	return differing
}

func (h *host) listing() string {
	var text strings.Builder
	h.check(filepath.Walk(h.etc, func(path string, info fs.FileInfo, err error) error {
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		fmt.Fprintf(&text, "%q %v %q\n", strings.TrimPrefix(path, h.etc), info.Mode(), content)
		return err
	}))
	return text.String()
}

// scramble makes random changes. One that the tree does not allow is passed over.
func (h *host) scramble(random *rand.Rand) {
	somewhere := func() string {
		path := h.etc
		for range 1 + random.IntN(3) {
			path += "/" + []string{"a", "b", "c\xe9 \n"}[random.IntN(3)]
		}
		return path
	}
	for range 25 {
		switch path := somewhere(); random.IntN(7) {
		case 0, 1:
			_ = os.WriteFile(path, []byte(strings.Repeat("x", random.IntN(3))), 0o644)
		case 2:
			_ = os.MkdirAll(path, 0o755)
		case 3:
			_ = os.Symlink([]string{"a", "b", "nowhere"}[random.IntN(3)], path)
		case 4:
			_ = os.RemoveAll(path)
		case 5:
			_ = os.Rename(path, somewhere())
		case 6:
			_ = os.Chmod(path, 0o700|fs.FileMode(random.IntN(64)))
		}
	}
}

func TestAnySequenceOfRunsGoesBack(t *testing.T) {
	for seed := range uint64(25) {
		h := newHost(t)
		random := rand.New(rand.NewPCG(seed, 0))
		scramble := func() { h.scramble(random) }
		scramble()
		before := h.listing()
		all := &Footprint{}
		for range 1 + seed%3 {
			all = all.Then(h.watch(scramble))
		}
		differing := h.putBack(all, scramble)
		if got := h.listing(); got != before || len(differing) > 0 {
			t.Fatalf("seed %d: %q differ; got\n%swant\n%s", seed, differing, got, before)
		}
	}
}

func TestWhatOthersHaveChangedStaysAndIsNamed(t *testing.T) {
	h := newHost(t)
	h.shell(`echo old | tee edited between passwd; printf '1 kept\n1 changed\n1 gone\n' >table`)
	first := h.watch(func() {
		h.shell(`echo run | tee edited between made passwd; mkdir dir; printf '1 kept\n2 changed\n2 added\n' >table`)
	})
	h.shell(`echo mine >between`)
	second := h.watch(func() { h.shell(`echo run >between`) })
	h.shell(`echo mine | tee edited dir/file unrelated; echo '3 others' >>table`)

	differing := h.putBack(first.Then(second), func() { h.shell(`rm edited`) })
	if got := fmt.Sprint(differing, h.saved); got != "[between dir edited] [made between table]" {
		t.Errorf("named and saved: %s", got)
	}
	h.shell(`test ! -e made; [ "$(cat edited between dir/file unrelated passwd | xargs)" = "mine mine mine mine run" ]
		[ "$(sort table | xargs)" = "1 changed 1 gone 1 kept 3 others" ]`)
}

func TestAKilledRunEndsAtItsLastSignOfLife(t *testing.T) {
	h := newHost(t)
	h.shell(`mkdir dir; echo old | tee dir/file removed`)
	run := h.begin(nil)
	h.shell(`mv dir renamed; rm removed; mkdir made; echo run >made/file`)
	run.Close()
	killed := time.Now()
	testkit.Eventually(t, "the time for later changes", func() bool { return time.Since(killed) > 1100*time.Millisecond })
	h.shell(`echo mine | tee later made/later`)

	made, err := Recover(t.Context(), h.rules, h.store, func(string) time.Time { return time.Time{} })
	h.check(err)
	defer made.Close()
	if differing := h.putBack(made, func() {}); fmt.Sprint(differing) != "[made]" {
		t.Errorf("%q differ", differing)
	}
	h.shell(`[ "$(find . -type f | sort | xargs)" = "./dir/file ./later ./made/later ./removed" ]`)
}

func TestWhatFollowsARunWhoseEndWasNotStoredIsNotItsWork(t *testing.T) {
	h := newHost(t)
	h.shell(`mkdir its ours; echo old | tee its/changed its/removed ours/changed ours/removed`)
	run := h.begin(nil)
	h.shell(`echo run >its/changed; rm its/removed`)
	wrote := time.Now()
	testkit.Eventually(t, "a tick of the filesystem's clock", func() bool { return time.Since(wrote) > 50*time.Millisecond })
	var usual unix.Rlimit
	h.check(unix.Getrlimit(unix.RLIMIT_FSIZE, &usual))
	h.check(unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Max: usual.Max}))
	_, err := run.End(t.Context())
	h.check(unix.Setrlimit(unix.RLIMIT_FSIZE, &usual))
	if err == nil {
		t.Fatal("the end was stored")
	}
	run.Close()
	h.shell(`echo undone >ours/changed; rm ours/removed`)

	made, err := Recover(t.Context(), h.rules, h.store, func(string) time.Time { return time.Time{} })
	h.check(err)
	defer made.Close()
	h.putBack(made, func() {})
	h.shell(`[ "$(cat its/changed its/removed ours/* | xargs)" = "old old undone" ]`)
}

func TestAFileThatIsTooLargeToCopyIsNamed(t *testing.T) {
	h := newHost(t)
	h.shell(fmt.Sprintf(`truncate -s %d large`, fileLimit+1))
	made := h.watch(func() { h.shell(`echo small >large`) })
	if differing := h.putBack(made, func() {}); fmt.Sprint(differing) != "[large]" {
		t.Errorf("%q differ", differing)
	}
}

func TestTheRulesLeaveAccountsAndHoldfastsOwnFilesAlone(t *testing.T) {
	for _, pattern := range slices.Concat(Debian.Ignored, Debian.Caches) {
		if _, err := path.Match(pattern, ""); err != nil {
			t.Errorf("%s: %v", pattern, err)
		}
	}
	for file, want := range map[string]bool{
		"/etc/shadow": true, "/etc/shadow-": true, "/etc/group.lock": true, "/etc/subgid-": true, "/etc/holdfast": true,
		"/etc/app/.holdfast-0a-old~": true, "/etc/passwdqc.conf": false, "/etc/groff": false,
	} {
		if Debian.ignores(file) != want {
			t.Errorf("%s is ignored: %v", file, !want)
		}
	}
}
