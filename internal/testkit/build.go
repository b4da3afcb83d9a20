package testkit

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// startDir is read before any test can leave it.
var startDir, _ = os.Getwd()

// Source returns the absolute path of a file of the repository.
func Source(elem ...string) string {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, filepath.Join(elem...))
		}
	}
	panic("no go.mod above " + startDir)
}

var built sync.Map

// Arch is the processor that Build builds for. It is this machine's, except under tests/arm/emulate.
func Arch() string { return cmp.Or(os.Getenv("HOLDFAST_TEST_ARCH"), runtime.GOARCH) }

// Build returns a static program built from pkg, such as "holdfast/supervisor".
// All tests share the file, so copy it before changing it.
func Build(t testing.TB, pkg string, tags ...string) string {
	t.Helper()
	return buildFor(t, Arch(), pkg, tags)
}

// BuildNative is Build for this machine's own processor.
func BuildNative(t testing.TB, pkg string) string {
	t.Helper()
	return buildFor(t, runtime.GOARCH, pkg, nil)
}

func buildFor(t testing.TB, arch, pkg string, tags []string) string {
	t.Helper()
	name := path.Base(pkg)
	if name == "supervisor" {
		name = "holdfast"
	}
	out := Source("bin", strings.Join(append([]string{"test", arch}, tags...), "-"), name)
	once, _ := built.LoadOrStore(out, sync.OnceValue(func() error {
		return locked(out, "env", "GOARCH="+arch, "GOARM=7",
			"go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w",
			"-tags="+strings.Join(tags, ","), "-o", out, pkg)
	}))
	Check(t, once.(func() error)())
	return out
}

// Deb returns the hosts' package, built for this machine with the given version.
func Deb(t testing.TB, version string) string { return deb(t, "deb-host", version) }

// FleetDeb returns the fleet server's package.
func FleetDeb(t testing.TB, version string) string { return deb(t, "deb-fleet", version) }

func deb(t testing.TB, target, version string) string {
	t.Helper()
	dir := Source("bin", "test", target+"-"+strings.ReplaceAll(version, ":", "-"))
	once, _ := built.LoadOrStore(dir, sync.OnceValue(func() error {
		return locked(dir, "make", target, "VERSION="+version, "DIST="+dir)
	}))
	Check(t, once.(func() error)())
	debs, _ := filepath.Glob(filepath.Join(dir, "*.deb"))
	if len(debs) != 1 {
		t.Fatalf("want one package in %s, found %q", dir, debs)
	}
	return debs[0]
}

// locked runs a build of out, one at a time among all the packages under test.
func locked(out string, args ...string) error {
	if err := os.MkdirAll(filepath.Dir(out), 0o755); err != nil {
		return err
	}
	lock, err := os.Create(out + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = Source()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "MAKEFLAGS=")
	if printed, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, printed)
	}
	// go test reuses a result until something that the test itself read has changed.
	skipped := []string{Source(".git"), Source("bin"), Source("dist")}
	return filepath.WalkDir(Source(), func(dir string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains(skipped, dir) {
			return fs.SkipDir
		}
		return nil
	})
}
