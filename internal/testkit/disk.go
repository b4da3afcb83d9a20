package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// InOwnMounts reports whether the test is in a mount namespace of its own. If
// it is not, it is run again in one, so that no mount can outlive it.
func InOwnMounts(t *testing.T) bool {
	const variable = "HOLDFAST_TEST_OWN_MOUNTS"
	Need(t, "root", "unshare", "mount", "mountpoint")
	if os.Getenv(variable) == t.Name() {
		return true
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "--propagation", "private",
		os.Args[0], "-test.v", "-test.parallel=4", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+t.Name())
	printed, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(printed), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("%v\n%s", err, printed)
	}
	for line := range strings.Lines(string(printed)) {
		if strings.Contains(line, "_test.go:") {
			t.Log(strings.TrimSpace(line))
		}
	}
	return false
}

// Shell runs text by sh, with args as "$@", and fails the test if it fails.
func Shell(t testing.TB, text string, args ...string) {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", text, "sh"}, args...)...)
	if printed, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", text, err, printed)
	}
}

// Ext4 mounts a fresh loop device, inside InOwnMounts, and returns a function that
// cuts its power and boots it again. A late cut comes just after a journal
// commit, when names have reached the disk and unsynced bytes have not.
func Ext4(t testing.TB) (mount string, cut func(late bool)) { return Disk(t, "ext4", "32M") }

// Disk is Ext4 for a filesystem, "ext4", "xfs" or "btrfs", and a size such as "300M", which is the least for XFS.
func Disk(t testing.TB, filesystem, size string) (mount string, cut func(late bool)) {
	Need(t, "mkfs."+filesystem, "xfs_io")
	dir := t.TempDir()
	// The image is in memory, or each sync would wait for the machine's own disk.
	Shell(t, `mount -t tmpfs -o mode=755 tmpfs "$1"`, dir)
	t.Cleanup(func() { Shell(t, `umount --lazy "$1"`, dir) })
	image := filepath.Join(dir, "image")
	mount = filepath.Join(dir, "mount")
	options := "loop"
	if filesystem == "ext4" {
		// By default ext4 flushes a file that is renamed over another, which would hide a missing sync.
		options += ",noauto_da_alloc"
	}
	boot := `mount -o ` + options + ` "$1" "$2"`
	Shell(t, `truncate -s "$4" "$1"; "mkfs.$3" -q "$1"; mkdir "$2"; `+boot, image, mount, filesystem, size)
	// Another test's child, between fork and exec, may hold a file of the disk open for a moment.
	const unmount = `n=0; until umount "$2"; do [ $((n += 1)) -lt 100 ] || exit 1; sleep 0.1; done; `
	// A command that runs under another test's root has its own copy of the mount, until it ends.
	const released = `n=0; while losetup -j "$1" | grep -q .; do [ $((n += 1)) -lt 1800 ] || exit 1; sleep 0.1; done; `
	t.Cleanup(func() { Shell(t, unmount, image, mount) })
	return mount, func(late bool) {
		command := "shutdown"
		if late {
			command += " -f"
		}
		// Without the guard, a failed mount would have this stop the machine's own disk.
		Shell(t, `mountpoint -q "$2" || exit 1; xfs_io -x -c "$3" "$2"; `+unmount+released+boot, image, mount, command)
	}
}
