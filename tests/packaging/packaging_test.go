// Package packaging tests what the Makefile ships, without installing it.
package packaging

import (
	"bytes"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testkit"
)

const version = "1.0.0"

// sh runs a script in the repository, with args as "$@".
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = testkit.Source(), append(os.Environ(), "MAKEFLAGS=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// deb builds the package only where Debian's tools are there to judge it.
func deb(t *testing.T, tools ...string) string {
	t.Helper()
	testkit.Need(t, append(tools, "make", "dpkg-deb", "lintian")...)
	return testkit.Deb(t, version)
}

func unpack(t *testing.T, deb string) string {
	t.Helper()
	dir := t.TempDir()
	sh(t, `dpkg-deb -x "$1" "$2"`, deb, dir)
	return dir
}

func TestPackageIsCleanUnderLintian(t *testing.T) {
	t.Parallel()
	if out := sh(t, `lintian --allow-root --fail-on error,warning "$1"`, deb(t)); strings.Contains(out, "holdfast:") {
		t.Error(out)
	}
}

func TestUnitIsCleanUnderSystemdAnalyze(t *testing.T) {
	t.Parallel()
	root := unpack(t, deb(t, "systemd-analyze"))
	// The unit is judged among the package's own files, with the least of a system around them.
	testkit.WriteTree(t, root, map[string]string{"bin/sh": "#!", "lib/systemd/system/sysinit.target": "[Unit]\n"})
	if out := sh(t, `systemd-analyze verify --man=no --root="$1" "$1/lib/systemd/system/holdfast.service"`, root); out != "" {
		t.Error(out)
	}
}

func TestPackageIsReproducible(t *testing.T) {
	t.Parallel()
	first, elsewhere := deb(t), t.TempDir()
	// Another directory, umask, time zone and set of file times.
	sh(t, `epoch=$(make -s --eval='epoch: ; @echo $(SOURCE_DATE_EPOCH)' epoch)
		umask 077
		for file in *; do case $file in bin | dist) ;; *) cp -R "$file" "$1" ;; esac; done
		TZ=Asia/Tokyo make -C "$1" deb-host VERSION="$2" SOURCE_DATE_EPOCH="$epoch"`, elsewhere, version)
	a, errA := os.ReadFile(first)
	b, errB := os.ReadFile(filepath.Join(elsewhere, "dist", filepath.Base(first)))
	if errA != nil || errB != nil || !bytes.Equal(a, b) {
		t.Errorf("two builds differ (%v, %v)", errA, errB)
	}
}

func TestPackageHolds(t *testing.T) {
	t.Parallel()
	root := unpack(t, deb(t))
	files := testkit.ReadTree(t, root)
	for _, name := range []string{
		"lib/systemd/system/holdfast.service", "usr/lib/holdfast/launcher", "usr/lib/holdfast/rollback.sh", "usr/sbin/holdfast-rollback",
		"usr/share/man/man1/holdfast.1.gz", "usr/share/man/man1/holdfast-service-install.1.gz", "usr/share/man/man8/holdfast-rollback.8.gz",
		"usr/share/bash-completion/completions/holdfast", "usr/share/zsh/vendor-completions/_holdfast", "usr/share/fish/vendor_completions.d/holdfast.fish",
		"usr/share/doc/holdfast/tutorial.md", "usr/share/doc/holdfast/examples/nginx/manifest.yaml",
	} {
		if files[name] == "" {
			t.Errorf("%s is missing or empty", name)
		}
	}
	if _, err := os.Stat(filepath.Join(root, "usr/lib/holdfast/versions")); err == nil {
		t.Error("dpkg owns versions/, and would delete from it")
	}
	if got := sh(t, `"$1/usr/bin/holdfast" version`, root); got != "holdfast "+version {
		t.Errorf("the program calls itself %q", got)
	}
	if modules := sh(t, `go version -m "$1/usr/bin/holdfast"`, root); strings.Contains(modules, "md2man") || !strings.Contains(modules, "CGO_ENABLED=0") {
		t.Errorf("the program must be static, and without the man page generator:\n%s", modules)
	}
}

func TestTarballInstallsWhatThePackageHolds(t *testing.T) {
	t.Parallel()
	want, dir := testkit.ReadTree(t, unpack(t, deb(t))), t.TempDir()
	sh(t, `make tarball VERSION="$2" DIST="$1"; cd "$1"; tar -xzf ./*.tar.gz; ./holdfast_*/holdfast --root root service install`, dir, version)
	root := filepath.Join(dir, "root")
	got := testkit.ReadTree(t, root)

	want["etc/systemd/system/holdfast.service"] = want["lib/systemd/system/holdfast.service"]
	debians := []string{"lib/systemd/system/holdfast.service", "usr/share/doc/holdfast/changelog.gz", "usr/share/doc/holdfast/copyright", "usr/share/lintian/overrides/holdfast"}
	for name, content := range want {
		if got[name] != content && !slices.Contains(debians, name) {
			t.Errorf("%s differs from the package's, or is missing", name)
		}
	}

	sh(t, `"$1/usr/bin/holdfast" --root "$1" service uninstall`, root)
	left := testkit.ReadTree(t, root)
	for name := range maps.Keys(got) {
		_, packaged := want[name]
		if _, there := left[name]; there == packaged {
			t.Errorf("after uninstall, %s: there is %t, in the package is %t", name, there, packaged)
		}
	}
}
