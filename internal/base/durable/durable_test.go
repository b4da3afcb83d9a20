package durable

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"holdfast/internal/testkit"
)

func TestReadFileReadsAllOfAKernelFile(t *testing.T) {
	for _, path := range []string{"/proc/sys/net/ipv4/ip_local_port_range", "/proc/version"} {
		want, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := ReadFile(path, 1<<20); err != nil || string(got) != string(want) {
			t.Errorf("%s: got %q, %v; want %q", path, got, err, want)
		}
	}
}

func TestReadFileRefusesWhatIsTooLargeOrWouldBlock(t *testing.T) {
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"full": strings.Repeat("x", 1024), "over": strings.Repeat("x", 1025)})
	if err := syscall.Mkfifo(dir+"/fifo", 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(dir+"/full", 1024); err != nil || len(data) != 1024 {
		t.Errorf("at the limit: %d bytes, %v", len(data), err)
	}
	for path, want := range map[string]string{dir + "/over": "limit of 1 KiB", "/proc/self/maps": "limit of 1 KiB", dir + "/fifo": "not a regular file", dir: "not a regular file"} {
		if _, err := ReadFile(path, 1024); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestAReplaceThatFailsLeavesOnlyTheOldFile(t *testing.T) {
	path, cut := filepath.Join(t.TempDir(), "file"), errors.New("cut short")
	if err := WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := Replace(path, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(cut)), 0o600)
	if files := testkit.ReadTree(t, filepath.Dir(path)); !errors.Is(err, cut) || len(files) != 1 || files["file"] != "old" {
		t.Errorf("%v, leaving %q", err, files)
	}
}
