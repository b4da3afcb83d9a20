package durable_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"holdfast/internal/base/durable"
	"holdfast/internal/testkit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMirror(t *testing.T, dir string) *durable.Mirror {
	m := &durable.Mirror{From: filepath.Join(dir, "from"), To: filepath.Join(dir, "to"), Progress: func() error { return nil }}
	must(t, errors.Join(os.MkdirAll(m.From, 0o755), os.Mkdir(m.To, 0o700)))
	return m
}

func finish(t *testing.T, m *durable.Mirror) {
	t.Helper()
	must(t, m.Finish(func(string, durable.Inode) error { return nil }))
	if from, to := testkit.Describe(t, m.From), testkit.Describe(t, m.To); from != to {
		t.Fatalf("the original is\n%s\nand the copy is\n%s", from, to)
	}
}

// rest waits until what was just written is old enough for its change time to be believed.
func rest(t *testing.T) {
	written := time.Now()
	testkit.Eventually(t, "the files come to rest", func() bool { return time.Since(written) > 2100*time.Millisecond })
}

func TestMirrorOnRealFilesystems(t *testing.T) {
	testkit.Need(t, "setfacl", "setfattr", "mkfs.ext4", "mkfs.xfs", "xfs_io")
	if !testkit.InOwnMounts(t) {
		return
	}
	for _, filesystem := range []string{"ext4", "xfs"} {
		for name, test := range map[string]func(*testing.T, string){"keeps everything": keepsEverything, "follows changes": followsChanges} {
			t.Run(filesystem+" "+name, func(t *testing.T) {
				t.Parallel()
				mount, _ := testkit.Disk(t, filesystem, "300M")
				test(t, mount)
			})
		}
	}
}

func keepsEverything(t *testing.T, dir string) {
	m := newMirror(t, dir)
	testkit.Shell(t, `cd "$1"
		mkdir -p deep/er empty 'odd name'; echo one >deep/er/file; ln deep/er/file twin; : >"$(printf 'caf\351\n.')"
		ln -s /etc/passwd outside; ln -s nowhere dangling; chown -h 7:8 dangling; setfattr -h -n trusted.link -v 1 dangling
		mkfifo fifo; mknod null c 1 3
		echo x >suid; chown 12:13 suid; chmod 6750 suid; setfattr -n user.note -v kept suid deep .; setfacl -m u:99:r twin
		setfacl -d -m u:98:rwx deep; chown 20:21 .; chmod 2710 .
		truncate -s 64M sparse; echo middle | dd of=sparse bs=1M seek=30 conv=notrunc status=none
		head -c 8M /dev/urandom >punched; head -c 8192 /dev/zero >mapped; echo idle >idle; head -c 3M /dev/urandom >shrinks
		touch -h -d 2001-02-03T04:05:06.7 dangling suid empty deep .`, m.From)
	f, err := os.OpenFile(filepath.Join(m.From, "mapped"), os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	mapped, err := unix.Mmap(int(f.Fd()), 0, 8192, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	defer func() { must(t, unix.Munmap(mapped)) }()
	mapped[0] = 1
	rest(t)
	must(t, m.Approach())

	var idle, after unix.Stat_t
	must(t, unix.Stat(filepath.Join(m.To, "idle"), &idle))
	mapped[0] = 2 // on a page that was dirty, so this alone would not move the file's times
	testkit.Shell(t, `cd "$1"; fallocate -p -o 1M -l 6M punched; truncate -s 5000 shrinks; setfattr -x user.note suid
		echo two >deep/er/file; echo new >deep/new; setfacl -b deep/new`, m.From)
	finish(t, m)
	if must(t, unix.Stat(filepath.Join(m.To, "idle"), &after)); after.Ctim != idle.Ctim {
		t.Error("the last pass copied a file that had not changed")
	}
	for _, name := range []string{"sparse", "punched"} {
		if must(t, unix.Stat(filepath.Join(m.To, name), &after)); after.Blocks*512 > 3<<20 {
			t.Errorf("the copy of %s takes %d bytes, so it has lost its holes", name, after.Blocks*512)
		}
	}
}

// scramble makes one random change among a few names, so that they often meet. Many fail, harmlessly.
func scramble(dir string, r *rand.Rand) {
	pick := func() string {
		path := dir
		for range 1 + r.IntN(3) {
			path = filepath.Join(path, string(rune('a'+r.IntN(3))))
		}
		return path
	}
	switch path := pick(); r.IntN(12) {
	case 0, 1:
		_ = os.MkdirAll(path, 0o755)
	case 2, 3, 4:
		if f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644); err == nil {
			_, _ = f.WriteAt(fmt.Append(nil, r.Int64()), r.Int64N(100_000))
			f.Close()
		}
	case 5:
		_ = os.RemoveAll(path)
	case 6:
		_ = unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, pick(), []uint{0, unix.RENAME_EXCHANGE}[r.IntN(2)])
	case 7, 8:
		_ = os.Link(path, pick())
	case 9:
		_ = os.Symlink("missing/target", path)
	case 10:
		_ = os.Truncate(path, r.Int64N(100_000))
	case 11:
		_ = os.Lchown(path, r.IntN(3), r.IntN(3))
	}
}

func followsChanges(t *testing.T, dir string) {
	var mirrors []*durable.Mirror
	for seed := range 40 {
		m := newMirror(t, filepath.Join(dir, fmt.Sprint(seed)))
		r := rand.New(rand.NewPCG(uint64(seed), 0))
		for range 80 {
			scramble(m.From, r)
		}
		mirrors = append(mirrors, m)
	}
	rest(t)
	for seed, m := range mirrors {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		quiet := m.Progress
		m.Progress = func() error { scramble(m.From, r); return nil }
		must(t, errors.Join(m.Approach(), m.Approach()))
		for range seed % 8 {
			scramble(m.From, r)
		}
		m.Progress = quiet
		finish(t, m)
	}
}

func TestMirrorRefusesAFileThatChangesInTheLastPass(t *testing.T) {
	m := newMirror(t, t.TempDir())
	path := filepath.Join(m.From, "busy")
	must(t, os.WriteFile(path, []byte("first"), 0o600))
	err := m.Finish(func(string, durable.Inode) error {
		before, _ := os.Stat(path)
		testkit.Eventually(t, "the file's time moves", func() bool {
			must(t, os.WriteFile(path, []byte("again"), 0o600))
			after, _ := os.Stat(path)
			return after.ModTime() != before.ModTime()
		})
		return nil
	})
	if !errors.Is(err, durable.ErrMoving) || !strings.Contains(err.Error(), `"busy"`) {
		t.Fatalf("got %v", err)
	}
}
