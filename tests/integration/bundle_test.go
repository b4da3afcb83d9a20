//go:build integration

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/testkit"
)

// These need no test host. They are here because they are too slow, or too
// large, under the race detector.

// bundleShell runs a script in dir, with holdfast under a root there, and returns its peak memory in MiB.
func bundleShell(t *testing.T, dir, script string) float64 {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "HOLDFAST_ROOT="+dir+"/root", "PATH="+filepath.Dir(testkit.Build(t, "holdfast/supervisor"))+":"+os.Getenv("PATH"))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, strings.TrimSpace(string(out)))
	}
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

func TestMinisignAndWeShareKeysWithPasswords(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "minisign")
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"site/manifest.yaml": "manifest_version: 1\n"})
	bundleShell(t, dir, `export HOLDFAST_KEY_PASSWORD='two wörds'
		password() { echo "$HOLDFAST_KEY_PASSWORD"; echo "$HOLDFAST_KEY_PASSWORD"; }
		password | minisign -G -s theirs.key -p theirs.pub
		holdfast release build site --version 1 --key theirs.key --program "$(command -v holdfast)"
		minisign -V -p theirs.pub -m 1.tar.gz
		holdfast release keygen ours
		password | minisign -S -s ours.key -m 1.tar.gz
		install -D ours.pub root/etc/holdfast/keys/ours.pub
		holdfast deliver 1.tar.gz
		HOLDFAST_KEY_PASSWORD=other holdfast release build site --version 2 --key ours.key 2>&1 | grep 'wrong password'
		unset HOLDFAST_KEY_PASSWORD
		setsid -w holdfast release build site --version 2 --key ours.key 2>&1 | grep 'set HOLDFAST_KEY_PASSWORD'`)
}

func TestABundleStreams(t *testing.T) {
	t.Parallel()
	deliverLargeBundle(t, "64M")
}

func TestBenchBundleMemory(t *testing.T) {
	testkit.Long(t, "HOLDFAST_BENCH")
	deliverLargeBundle(t, "1G")
}

func deliverLargeBundle(t *testing.T, size string) {
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{"site/manifest.yaml": `manifest_version: 1
surfaces: [{id: data, kind: sync_verified, source: data, out: /srv/data}]
`})
	bundleShell(t, dir, `head -c `+size+` /dev/urandom >site/data
		holdfast release keygen --no-password; install -D release.pub root/etc/holdfast/keys/release.pub`)
	for _, command := range []string{
		`holdfast release build site --version 1 --key release.key --program "$(command -v holdfast)"`,
		`holdfast deliver 1.tar.gz`,
	} {
		// A child's peak starts at its parent's, so this can only overstate it.
		peak := bundleShell(t, dir, command)
		if t.Logf("%s of random bytes: %s: at most %.1f MiB", size, command, peak); peak >= 40 {
			t.Error("that is not under 40 MiB")
		}
	}
	bundleShell(t, dir, `cmp site/data root/usr/lib/holdfast/versions/1/release/data`)
}
