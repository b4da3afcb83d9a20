package testkit

import (
	"path/filepath"
	"testing"
)

// firstFleetCommit is the release that had the first fleet server, and wrote the first form of its database.
const firstFleetCommit = "c977a3c"

// FirstFleet returns a program of that release: "holdfast" or "holdfast-fleet".
func FirstFleet(t testing.TB, name string) string {
	t.Helper()
	needCommit(t, firstFleetCommit)
	dir := cached(t, "programs-"+firstFleetCommit, `
		git archive --prefix=source/ "$2" | tar -x -C "$1"
		go build -C "$1/source" -trimpath -buildvcs=false -o "$1/holdfast" ./supervisor
		go build -C "$1/source" -trimpath -buildvcs=false -o "$1/holdfast-fleet" ./fleet
		rm -rf "$1/source"`, firstFleetCommit)
	return filepath.Join(dir, name)
}

// FirstFleetVersion is the version of the package that FirstFleetDeb returns.
const FirstFleetVersion = "0.9.5"

// FirstFleetDeb returns the host's package of that release, built for this machine.
func FirstFleetDeb(t testing.TB) string {
	t.Helper()
	Need(t, "make")
	needCommit(t, firstFleetCommit)
	dir := cached(t, "package-"+firstFleetCommit, `
		git archive --prefix=source/ "$2" | tar -x -C "$1"
		make -C "$1/source" deb-host VERSION="$3" DIST="$1/dist"
		mv "$1"/dist/holdfast_*.deb "$1/holdfast.deb"
		rm -rf "$1/source" "$1/dist"`, firstFleetCommit, FirstFleetVersion)
	return filepath.Join(dir, "holdfast.deb")
}
