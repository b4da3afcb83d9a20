package testkit

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// ReleasedVersion is the version of the package that ReleasedDeb returns.
const ReleasedVersion = "0.9.0"

// releasedCommit is the release that wrote version 1 of every stored format.
const releasedCommit = "685b737"

// Released returns a file of the released commit's package, such as "usr/bin/holdfast".
func Released(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(released(t), "root", name)
}

// ReleasedDeb returns the package of the released commit, built for this machine.
func ReleasedDeb(t testing.TB) string {
	t.Helper()
	return filepath.Join(released(t), "holdfast.deb")
}

func released(t testing.TB) string {
	t.Helper()
	Need(t, "make")
	needCommit(t, releasedCommit)
	return cached(t, "released-"+releasedCommit, `
		git archive --prefix=source/ "$2" | tar -x -C "$1"
		make -C "$1/source" build install deb VERSION="$3" DESTDIR="$1/root" DIST="$1/dist"
		mv "$1"/dist/*.deb "$1/holdfast.deb"
		rm -rf "$1/source" "$1/dist"`, releasedCommit, ReleasedVersion)
}

// Conda returns a file of a conda-forge package, such as "bin/minio" of "minio-server".
func Conda(t testing.TB, pkg, name string) string {
	t.Helper()
	Need(t, "micromamba")
	const create = `micromamba create -q -y -p "$1/env" -c conda-forge "$2"`
	dir := cached(t, "conda-"+strings.ReplaceAll(pkg, "=", "-"), create, pkg)
	return filepath.Join(dir, "env", name)
}

// DebianPackages returns a directory with the .deb of each package, from this machine's own mirror.
func DebianPackages(t testing.TB, names ...string) string {
	t.Helper()
	Need(t, "apt-get")
	return cached(t, "debs-"+strings.Join(names, "_"), `cd "$1"; shift; apt-get -qq download "$@"; set -- .`, names...)
}

// cached returns a directory that a script fills once for each user of this
// machine. The script gets the directory as $1, and args after it.
func cached(t testing.TB, name, script string, args ...string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	Check(t, err)
	dir := filepath.Join(cache, "holdfast-tools", name)
	once, _ := built.LoadOrStore(dir, sync.OnceValue(func() error {
		script := `[ ! -e "$1/complete" ] || exit 0; rm -rf "$1"; mkdir "$1"; ` + script + `; touch "$1/complete"`
		return locked(dir, append([]string{"sh", "-ec", script, "sh", dir}, args...)...)
	}))
	Check(t, once.(func() error)())
	return dir
}
