//go:build integration

package integration

import (
	"fmt"
	"testing"
)

// rot changes a few bytes amid the compressed files of a .deb, which keeps its size and its headers.
const rot = `printf XXXX | dd bs=1 seek=20000 conv=notrunc status=none of=`

// compressedDeb is deb for a package whose damage its decompression notices.
func (h aptHost) compressedDeb(name, version string) {
	h.t.Helper()
	h.deb(name, version, `head -c 30000 /dev/urandom >"usr/share/$1/blob"`)
	h.Must(`cd "$(mktemp -d)"; dpkg-deb -R "$1" tree; dpkg-deb -Zgzip --build tree "$1"`,
		"/srv/debs/"+name+"_"+version+".deb")
}

func TestADamagedDebInTheCacheDoesNotStopTheWayBack(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.compressedDeb("app", "1")
	h.compressedDeb("app", "2")
	const version = `cat /usr/share/app/version`
	const cached = "/var/lib/holdfast/packages/debs/app_1_all.deb"

	// A release whose .deb is damaged leaves that in the cache, and then a person installs a sound one.
	h.ships("damaged", "app_1")
	h.Must(rot + "/root/damaged/app_1.deb")
	h.isUndone("damaged")
	h.Must(`dpkg -i /srv/debs/app_1.deb; test -e ` + cached)
	h.ships("failing", "app_2", failingCheck)
	h.isUndone("failing")
	h.Want("1", version)

	// The damage comes only after the upgrade, and the old release still has the file.
	h.ships("A", "app_1")
	h.reaches("A")
	h.ships("B", "app_2")
	h.reaches("B")
	h.Must(rot + cached)
	h.reaches("A")
	h.Want("1", version)
}

func TestADamagedDebThatIsNowhereElseKeepsNoOtherPackageFromGoingBack(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	for _, version := range []string{"1", "2"} {
		h.compressedDeb("app", version)
		h.deb("other", version, "")
	}
	h.ships("A", "app_1 other_1")
	h.reaches("A")
	h.Must(`rm /root/A/app_1.deb`)
	const damage = rot + "/var/lib/holdfast/packages/debs/app_1_all.deb"
	h.ships("B", "app_2 other_2", "health: {timeout: 100ms, checks: [{id: no, command: '"+damage+"; false'}]}")
	o := h.holdfast("converge", "B")
	wantText(t, fmt.Sprint(o.Undone, o.Error), "false", "could not put back app")
	h.Want("2\n1", `cat /usr/share/app/version /usr/share/other/version; dpkg --audit`)

	// The next converge finishes the undo without it.
	h.ships("C", "other_1")
	wantText(t, fmt.Sprint(h.holdfast("converge", "C").Findings), "app 1 is in no cache")
	h.Want("1", `cat /usr/share/other/version; dpkg --audit; ls /var/lib/holdfast/journal`)
}

func TestAnUndoPutsBackTheBuildThatWasInstalled(t *testing.T) {
	t.Parallel()
	h := bootApt(t)
	h.deb("app", "1", `put /usr/share/app/program patched`)
	h.Must(`dpkg -i /srv/debs/app_1.deb`)
	h.deb("app", "1", `put /usr/share/app/program stock`)
	h.deb("app", "2", "")
	h.Must(`aptrepo publish app_; apt-get -qq update`)
	h.release("src", "- {id: p, kind: package, packages: [app=2]}", failingCheck)
	h.isUndone("src")
	h.Want("patched", `cat /usr/share/app/program`)

	// Now it is the cache that has another build.
	h.deb("app", "1", `put /usr/share/app/program again`)
	h.Must(`dpkg -i /srv/debs/app_1.deb; aptrepo publish app_2; apt-get -qq update`)
	h.isUndone("src")
	h.Want("again", `cat /usr/share/app/program`)
}

func TestOnlyThePackageThatALocalRepositoryListsIsInstalled(t *testing.T) {
	t.Parallel()
	h := aptHost{bootBare(t)}
	h.Must(makeDeb + `deb '/srv/our repo' honest 1 ''; deb '/srv/our repo' other 1 ''; cd '/srv/our repo'
		apt-ftparchive packages . | sed 's/^Package: other/Package: wanted/' >Packages
		echo 'deb [trusted=yes] file:/srv/our%20repo ./' >/etc/apt/sources.list; apt-get -qq update`)
	h.release("src", "- {id: p, kind: package, packages: [honest]}")
	h.reaches("src")
	h.release("src", "- {id: p, kind: package, packages: [honest, wanted]}")
	wantText(t, h.holdfast("converge", "src").Error, "lists another package under that name, other_1_all.deb")
	h.Want("honest", `dpkg-query -W -f '${Package}\n' | grep -xE 'honest|other|wanted'`)
}
