package snapshot

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/base/layout"
	"holdfast/internal/base/report"
	"holdfast/internal/testkit"
)

const out = "/srv/db"

type fixture struct {
	*testing.T
	host layout.Layout
	dir  string
}

func newFixture(t *testing.T, root string) fixture {
	f := fixture{t, layout.Layout{Root: root}, filepath.Join(root, out)}
	f.must(os.MkdirAll(f.dir, 0o755))
	return f
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) shell(script string, args ...string) {
	f.Helper()
	testkit.Shell(f, `cd "$1"; shift; `+script, append([]string{f.dir}, args...)...)
}

func (f fixture) open() *Data {
	f.Helper()
	records, _ := All(f.host)
	d, err := Finder{Host: f.host, Records: records}.Find(wanting(1))
	f.must(err)
	return d
}

func (f fixture) describe(dir string) string { return testkit.Describe(f, dir, notData...) }

func (f fixture) equal(dir, want string) {
	f.Helper()
	if got := f.describe(dir); got != want {
		f.Fatalf("%s holds\n%s\nwant\n%s", dir, got, want)
	}
}

func wanting(schema int) Want {
	return Want{Surface{ID: "db", Out: out, Keep: 3}, Schema{int64(schema), int64(schema)}}
}

func asking(schema int, at TrialState) Request {
	return Request{Want: wanting(schema), At: at, Covered: func(string, bool) bool { return false }}
}

func (f fixture) begin(schema int, at TrialState) *Migration {
	f.Helper()
	m, err := f.open().PrepareMigration(f.Context(), asking(schema, at))
	f.must(err)
	f.must(errors.Join(m.Snapshot(f.Context()), m.Begin()))
	return m
}

func (f fixture) migrate(schema int, at TrialState, script string) {
	f.Helper()
	m := f.begin(schema, at)
	f.shell(script)
	f.must(m.Record(f.Context()))
	f.tidy(true)
}

func (f fixture) tidy(stands bool) {
	f.Helper()
	_, err := At(f.host, out).Tidy(stands)
	f.must(err)
}

func (f fixture) undo() {
	f.Helper()
	for range 2 { // recovery may repeat it
		f.must(At(f.host, out).Undo(f.Context()))
		f.tidy(false)
	}
}

const fill = `for size in 64M 1M 4K; do while fallocate -l $size "fill$((n+=1))" 2>/dev/null; do :; done; done`

const someData = `mkdir -p base/1; echo rows >base/1/table; ln base/1/table twin; ln -s base link; chmod 2750 .; touch -d 2001-01-01 . base`

// thereAndBack undoes a migration, lets one stand, restores its snapshot, and undoes that too.
func (f fixture) thereAndBack() {
	f.migrate(1, TrialState{}, ":")
	old := f.describe(f.dir)
	const migration = `echo more >>twin; rm link; mkdir added; chmod 700 .`
	f.begin(2, TrialState{})
	f.shell(migration)
	failed := f.describe(f.dir)
	f.undo()
	f.equal(f.dir, old)
	d := f.open()
	if d.Number != 1 || len(d.Copies) != 2 || d.Copies[1].Why != Undone {
		f.Fatalf("after the undo, the state is %+v", d.State)
	}
	f.equal(f.host.Path(d.Copies[1].Path), failed)

	f.migrate(2, TrialState{}, migration)
	migrated := f.describe(f.dir)
	restore := func() {
		d := f.open()
		snapshot, _ := d.Snapshot()
		f.must(d.PrepareRestore(Want{Surface: d.Surface}, snapshot, ByHand))
		f.must(d.Restore(f.Context()))
		f.equal(f.dir, old)
	}
	restore()
	f.undo()
	f.equal(f.dir, migrated)
	restore()
	f.tidy(true)
	if d = f.open(); d.Number != 1 || len(d.Copies) != 2 {
		f.Fatalf("after the restore, the state is %+v", d.State)
	}
	f.equal(f.host.Path(d.Copies[1].Path), migrated)
	store := filepath.Dir(f.host.Path(d.Copies[0].Path))
	for _, c := range d.Copies {
		f.must(d.Remove(c))
	}
	if left, err := os.ReadDir(store); err == nil {
		f.Errorf("with no copies, %s is still there, and holds %v", store, left)
	}
}

func TestThereAndBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t, t.TempDir())
	f.shell(someData)
	f.thereAndBack()
}

func TestOnOtherFilesystems(t *testing.T) {
	testkit.Need(t, "mkfs.ext4", "mkfs.xfs", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	// onDisk puts a disk at the data directory, or above it, while holdfast's own files are elsewhere.
	onDisk := func(t *testing.T, filesystem, size, at string) fixture {
		disk, _ := testkit.Disk(t, filesystem, size)
		f := newFixture(t, t.TempDir())
		testkit.Shell(t, `mount --bind "$1" "$2"; mkdir -p "$3"`, disk, f.host.Path(at), f.dir)
		t.Cleanup(func() { testkit.Shell(t, `umount "$1"`, f.host.Path(at)) })
		f.shell(someData)
		return f
	}
	for _, filesystem := range []string{"ext4", "xfs"} {
		for _, at := range []string{out, "/srv"} {
			t.Run(filesystem+" at "+at, func(t *testing.T) { onDisk(t, filesystem, "300M", at).thereAndBack() })
		}
		t.Run(filesystem+" filled by the migration", func(t *testing.T) {
			disk, _ := testkit.Disk(t, filesystem, "300M")
			f := newFixture(t, disk)
			f.shell(someData + `; seq -f a-name-that-is-long-enough-to-need-room-%g 500 | xargs touch`)
			old := f.describe(f.dir)
			m := f.begin(1, TrialState{})
			f.shell(fill)
			if !m.DiskFull() {
				t.Fatal("the disk is not full")
			}
			f.undo()
			f.equal(f.dir, old)
			d := f.open()
			f.shell(`cat /dev/zero >../rest 2>/dev/null || :`)
			f.must(d.Remove(d.Copies[0]))
			f.shell(`fallocate -l 100M room`)
		})
		t.Run(filesystem+" filled during the trial", func(t *testing.T) {
			f := onDisk(t, filesystem, "300M", out)
			f.migrate(1, TrialState{}, ":") // making the directory of copies moves the mount point's time
			old := f.describe(f.dir)
			f.migrate(2, TrialState{LastTrial: "first", OnTrial: true}, `echo more >>twin`)
			f.shell(fill)
			d := f.open()
			snapshot, _ := d.Snapshot()
			f.must(d.PrepareRestore(Want{Surface: d.Surface}, snapshot, TrialFailed))
			f.must(d.Restore(t.Context()))
			f.tidy(true)
			f.equal(f.dir, old)
		})
		t.Run(filesystem+" more than half full", func(t *testing.T) {
			f := onDisk(t, filesystem, "300M", out)
			f.shell(`fallocate -l 160M large`)
			_, err := f.open().PrepareMigration(t.Context(), asking(1, TrialState{}))
			if filesystem == "xfs" {
				f.must(err) // a reflink takes no room
			} else if err == nil || !strings.Contains(err.Error(), "it takes 160.0 MiB, a snapshot and a way back need 178.0 MiB") || report.ReleaseAtFault(err) {
				t.Fatalf("got %v", err)
			}
			f.undo()
			f.shell(`[ ! -e .holdfast-data ] && [ -z "$(ls "$1" 2>/dev/null)" ]`, f.host.State("data"))
		})
	}
	t.Run("in the lower layer of an overlay", func(t *testing.T) {
		dir := t.TempDir()
		newFixture(t, filepath.Join(dir, "lower")).shell(`mkdir -p base/1; echo rows >base/1/table`)
		testkit.Shell(t, `cd "$1"; mkdir upper work root; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off overlay root`, dir)
		t.Cleanup(func() { testkit.Shell(t, `umount "$1/root"`, dir) })
		f := newFixture(t, filepath.Join(dir, "root"))
		old := f.describe(f.dir)
		f.begin(1, TrialState{})
		f.shell(`echo more >>base/1/table`)
		f.undo()
		f.equal(f.dir, old)
		f.shell(`grep -q more "$1/base/1/table"`, f.host.Path(f.open().Copies[0].Path))
	})
	t.Run("with a filesystem inside", func(t *testing.T) {
		f := newFixture(t, t.TempDir())
		f.shell(`mkdir wal; mount -t tmpfs tmpfs wal`)
		defer f.shell(`umount wal`)
		if _, err := f.open().PrepareMigration(t.Context(), asking(1, TrialState{})); err == nil || !strings.Contains(err.Error(), `"wal": another filesystem is mounted there`) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestTheKnownGoodReleaseKeepsItsSnapshotThroughTwoTrials(t *testing.T) {
	t.Parallel()
	f := newFixture(t, t.TempDir())
	f.migrate(1, TrialState{}, `echo 1 >schema`)
	trial := TrialState{LastTrial: "first", OnTrial: true, Later: true}
	f.migrate(2, trial, `echo 2 >schema`)
	f.migrate(3, trial, `echo 3 >schema`)
	d := f.open()
	if op, err := d.Decide(1, TrialState{LastTrial: "first"}); op != Restore || len(d.Copies) != 1 {
		t.Fatalf("got %q, %v, with the copies %v", op, err, d.Copies)
	}
	f.shell(`grep -qx 1 "$1"/*/schema; [ "$(ls "$1" | xargs)" = "3 reserve" ]`, filepath.Dir(f.host.Path(d.Copies[0].Path)))
}

func TestWritersAreFound(t *testing.T) {
	testkit.Need(t, "python3")
	for name, c := range map[string]struct {
		program string
		writes  bool
	}{
		"a reader":     {`f = open("table")`, false},
		"a writer":     {`f = open("table", "a")`, true},
		"a memory map": {`import mmap; f = open("table", "r+b"); m = mmap.mmap(f.fileno(), 0); f.close(); import os; os.closerange(3, 20)`, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, t.TempDir())
			f.shell(`echo rows >table`)
			holder := exec.CommandContext(t.Context(), "python3", "-c", c.program+`; print(flush=True); import time; time.sleep(600)`)
			holder.Dir = f.dir
			ready, err := holder.StdoutPipe()
			f.must(errors.Join(err, holder.Start()))
			t.Cleanup(func() { _ = holder.Wait() })
			_, err = ready.Read(make([]byte, 1))
			f.must(err)
			m, err := f.open().PrepareMigration(t.Context(), asking(1, TrialState{}))
			f.must(err)
			for _, err := range []error{m.Snapshot(t.Context()), f.open().CheckWriters(t.Context(), Copy{})} {
				if (err != nil) != c.writes || c.writes && !strings.Contains(err.Error(), `table": process `) {
					t.Errorf("got %v", err)
				}
			}
		})
	}
}

func TestTheRecord(t *testing.T) {
	t.Parallel()
	f := newFixture(t, t.TempDir())
	f.migrate(1, TrialState{}, `echo 1 >schema`)
	f.migrate(2, TrialState{}, `echo 2 >schema`)
	path := f.open().file(stateFile)

	f.shell(`sed -i 's/^{/{"from_a_later_holdfast":[1],/' "$1"`, path)
	f.migrate(3, TrialState{}, `echo 3 >schema`)
	f.shell(`grep -q '"from_a_later_holdfast":\[1\]' "$1"`, path)

	kept := f.host.Path(f.open().Copies[0].Path)
	for _, damage := range []string{"", "{}", "null", `{"out":"/srv/db","sch`} {
		f.must(os.WriteFile(path, []byte(damage), 0o600))
		if _, err := Open(f.host, out); err == nil || !strings.Contains(err.Error(), "is damaged") {
			t.Errorf("%q gives %v", damage, err)
		}
	}
	f.must(os.Remove(path))
	for schema := 3; schema < 7; schema++ {
		f.migrate(schema, TrialState{}, ":")
	}
	f.shell(`grep -qx 2 "$1/schema"`, kept)
}
